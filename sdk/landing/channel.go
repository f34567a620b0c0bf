package landing

import "github.com/souk402/souk/sdk/stellar"

// JudgeChannel is the [Judge] of a call of the payment channel contract. A deposit's authorization
// is the payer's, of its transfer to the contract. A payout's is the facilitator's, so a.From is
// not who pays: the transfer to a.To comes from the contract that the authorization names.
// Set a.Deposit for a deposit, or its payer could spend the nonce on a payout from a contract of its own.
func (tx *Transaction) JudgeChannel(a Authorization) (Outcome, error) {
	if !tx.Spends(a) {
		return Outcome{}, nil
	}
	if tx.eventsWithheld {
		return Outcome{}, errEventsWithheld
	}
	outcome := Outcome{Status: Superseded, Hash: tx.Hash, Ledger: tx.Ledger}
	for _, entry := range tx.auth {
		call := entry.XDR.RootInvocation.Function.ContractFn
		if entry.Signer != a.From || entry.Nonce != a.Nonce || call == nil {
			continue
		}
		contract, _ := stellar.AddressOf(call.ContractAddress)
		for i, made := range tx.transfers {
			isPayout := !a.Deposit && made.Asset == a.Asset && made.From == contract && made.To == a.To
			if isPayout || contract == a.To && SameTransfer(made, a.Transfer) {
				outcome.Status, outcome.Transfers = Landed, append(outcome.Transfers, i)
			}
		}
	}
	return outcome, nil
}
