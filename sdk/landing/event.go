package landing

import (
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/stellar"
)

// EventName returns an event's first topic, if that is a symbol.
func EventName(event xdr.ContractEvent) string {
	if event.Body.V0 == nil || len(event.Body.V0.Topics) == 0 {
		return ""
	}
	name, _ := event.Body.V0.Topics[0].GetSym()
	return string(name)
}

// TransferIn reads a token's transfer event. Any contract can emit one, so the
// result's Asset is the emitter.
func TransferIn(event xdr.ContractEvent) (stellar.Transfer, bool) {
	if event.Type != xdr.ContractEventTypeContract || event.ContractId == nil || EventName(event) != "transfer" {
		return stellar.Transfer{}, false
	}
	topics, data := event.Body.V0.Topics, event.Body.V0.Data
	if len(topics) < 3 {
		return stellar.Transfer{}, false
	}
	from, fromOK := stellar.AddressIn(topics[1])
	to, toOK := stellar.AddressIn(topics[2])
	// A muxed recipient is its base account in the topic and its id in the data.
	if id, ok := stellar.Field(data, "to_muxed_id"); ok && id.Type != xdr.ScValTypeScvVoid {
		if id.U64 == nil || !to.IsAccount() {
			return stellar.Transfer{}, false
		}
		to = stellar.MuxedAddress(to.Key(), uint64(*id.U64))
	}
	if amount, ok := stellar.Field(data, "amount"); ok {
		data = amount
	}
	amount, amountOK := stellar.AmountIn(data)
	transfer := stellar.Transfer{Asset: stellar.ContractAddress(*event.ContractId), From: from, To: to, Amount: amount}
	return transfer, fromOK && toOK && amountOK
}

// SameTransfer reports whether two transfers agree in every term.
func SameTransfer(a, b stellar.Transfer) bool {
	return a.Asset == b.Asset && a.From == b.From && a.To == b.To && a.Amount.Cmp(b.Amount) == 0
}

// Transfers returns every transfer that the transaction's events report.
func (tx *Transaction) Transfers() []stellar.Transfer {
	var transfers []stellar.Transfer
	for _, event := range tx.events {
		if transfer, ok := TransferIn(event); ok {
			transfers = append(transfers, transfer)
		}
	}
	return transfers
}
