package landing

import (
	"math/big"
	"slices"

	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/upto"
)

// JudgeUpto is the [Judge] of a facilitator under the upto scheme: a's amount is the charge,
// and only a transfer event of that amount proves it.
func (tx *Transaction) JudgeUpto(a Authorization) (Outcome, error) {
	return tx.judge(a, func(entry stellar.AuthEntry) bool {
		terms, err := upto.TermsOf(entry)
		return err == nil && terms.Asset == a.Asset && terms.To == a.To && terms.Ceiling.Cmp(a.Amount) >= 0
	})
}

// JudgeCeiling is the [Judge] of a buyer under the upto scheme: a's amount is the ceiling, and the
// outcome's is the charge. A facilitator may settle several authorizations in one transaction, and
// nothing says which event is whose. So it takes the largest that fits, and never understates.
func (tx *Transaction) JudgeCeiling(a Authorization) (Outcome, error) {
	if tx.Spends(a) && tx.eventsWithheld {
		return Outcome{}, errEventsWithheld
	}
	ceiling := a.Amount
	a.Amount = big.NewInt(1) // The contract settles no less, and anyone can have a transfer of nothing reported.
	for _, made := range tx.transfers {
		if made.Asset == a.Asset && made.From == a.From && made.To == a.To && made.Amount.Cmp(ceiling) <= 0 && made.Amount.Cmp(a.Amount) > 0 {
			a.Amount = made.Amount
		}
	}
	outcome, err := tx.judge(a, func(entry stellar.AuthEntry) bool { return entry.Nonce == a.Nonce })
	if outcome.Status == Landed {
		outcome.Amount = a.Amount
	}
	return outcome, err
}

// relayedTo returns the recipient, if the transfer in event i is the first of an upto payment's two.
func (tx *Transaction) relayedTo(i int, first stellar.Transfer) (stellar.Address, bool) {
	if !first.To.IsContract() || i+1 == len(tx.events) {
		return stellar.Address{}, false
	}
	second, ok := TransferIn(tx.events[i+1])
	return second.To, ok && slices.ContainsFunc(tx.auth, func(entry stellar.AuthEntry) bool {
		terms, err := upto.TermsOf(entry)
		return err == nil && slices.EqualFunc(terms.Transfers(first.Amount), []stellar.Transfer{first, second}, SameTransfer)
	})
}
