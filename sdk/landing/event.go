package landing

import (
	"math/big"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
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

// A TransferEvent is a token's transfer event as it was emitted. Classic operations emit
// these too, so a party may be a liquidity pool, and MuxedID may be a text or hash memo.
type TransferEvent struct {
	Asset    stellar.Address // the emitter: any contract can emit such an event
	From, To xdr.ScAddress
	Amount   *big.Int
	MuxedID  *xdr.ScVal // nil if the event has none
}

// ParseTransferEvent reads an event as a SEP-41 transfer.
func ParseTransferEvent(event xdr.ContractEvent) (TransferEvent, bool) {
	if event.Type != xdr.ContractEventTypeContract || event.ContractId == nil || EventName(event) != "transfer" {
		return TransferEvent{}, false
	}
	topics, data := event.Body.V0.Topics, event.Body.V0.Data
	if len(topics) < 3 || topics[1].Address == nil || topics[2].Address == nil {
		return TransferEvent{}, false
	}
	parsed := TransferEvent{Asset: stellar.ContractAddress(*event.ContractId), From: *topics[1].Address, To: *topics[2].Address}
	if id, ok := stellar.Field(data, "to_muxed_id"); ok && id.Type != xdr.ScValTypeScvVoid {
		parsed.MuxedID = &id
	}
	if amount, ok := stellar.Field(data, "amount"); ok {
		data = amount
	}
	var ok bool
	parsed.Amount, ok = stellar.AmountIn(data)
	return parsed, ok
}

// TransferIn returns the transfer that an event reports, if a payment could have made it.
func TransferIn(event xdr.ContractEvent) (stellar.Transfer, bool) {
	parsed, ok := ParseTransferEvent(event)
	if !ok {
		return stellar.Transfer{}, false
	}
	from, fromOK := stellar.AddressOf(parsed.From)
	to, toOK := stellar.AddressOf(parsed.To)
	// For a muxed recipient, the topic has the base account and the data has the id.
	if id := parsed.MuxedID; id != nil {
		if id.U64 == nil || !to.IsAccount() {
			return stellar.Transfer{}, false
		}
		to = stellar.MuxedAddress(to.Key(), uint64(*id.U64))
	}
	return stellar.Transfer{Asset: parsed.Asset, From: from, To: to, Amount: parsed.Amount}, fromOK && toOK
}

// DecodeEvent converts an event as getEvents lists it. What cannot be decoded becomes an event with no name.
func DecodeEvent(info protocol.EventInfo) xdr.ContractEvent {
	contract, addressErr := stellar.ParseAddress(info.ContractID)
	values, err := stellar.DecodeAll[xdr.ScVal](append([]string{info.ValueXDR}, info.TopicXDR...))
	if addressErr != nil || err != nil || info.EventType != protocol.EventTypeContract {
		return xdr.ContractEvent{}
	}
	return xdr.ContractEvent{
		Type: xdr.ContractEventTypeContract, ContractId: new(xdr.ContractId(contract.Key())),
		Body: xdr.ContractEventBody{V0: &xdr.ContractEventV0{Data: values[0], Topics: values[1:]}},
	}
}

// SameTransfer reports whether two transfers agree in every term.
func SameTransfer(a, b stellar.Transfer) bool {
	return a.Asset == b.Asset && a.From == b.From && a.To == b.To && a.Amount.Cmp(b.Amount) == 0
}

// Transfers returns every transfer that the transaction's events report. An upto payment that
// passes through its contract is also given as one transfer, from the payer to the recipient.
func (tx *Transaction) Transfers() []stellar.Transfer {
	var transfers []stellar.Transfer
	for _, transfer := range tx.transfers {
		transfers = append(transfers, transfer)
	}
	return transfers
}

// transfers yields those of [Transaction.Transfers], each with the place of the event that pays its recipient.
func (tx *Transaction) transfers(yield func(int, stellar.Transfer) bool) {
	for i, event := range tx.events {
		transfer, ok := TransferIn(event)
		if !ok {
			continue
		}
		if !yield(i, transfer) {
			return
		}
		if transfer.To, ok = tx.relayedTo(i, transfer); ok && !yield(i+1, transfer) {
			return
		}
	}
}
