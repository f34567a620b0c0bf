package batch

import (
	"math/big"
	"slices"

	"github.com/go-json-experiment/json"
	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/batch/contract"
	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// Scheme implements scheme.Deferred.
type Scheme struct{}

// Name returns "batch-settlement".
func (Scheme) Name() string { return x402.SchemeBatch }

// Wasm returns the contract that holds the channels.
func (Scheme) Wasm() []byte { return contract.Wasm }

// A request is a payload whose voucher is signed, and fits the seller's terms.
type request struct {
	channel.Payload
	channel channel.Channel
	charge  channel.Amount // the ceiling, at /verify
}

// IsVoucher reports whether the payload's type is voucher.
func (Scheme) IsVoucher(payload x402.Payload) bool {
	var typed struct {
		Type string `json:"type"`
	}
	return json.Unmarshal(payload.Payload, &typed, x402.Lenient) == nil && typed.Type == channel.TypeVoucher
}

// CheckTerms refuses terms on which no channel can be opened.
func (Scheme) CheckTerms(terms x402.Requirements) error {
	_, err := readExtra(terms)
	return err
}

func readExtra(terms x402.Requirements) (channel.Extra, error) {
	extra, err := channel.ParseExtra(terms.Extra)
	if err != nil {
		return extra, scheme.Refuse(x402.CodeInvalidRequirements, "The terms' %v.", err)
	}
	if payTo, _ := stellar.ParseAddress(terms.PayTo); payTo != payTo.Base() || payTo == extra.Contract {
		return extra, scheme.Refuse(x402.CodeInvalidPayTo, "A payment channel cannot pay an M address, or its own contract.")
	}
	return extra, nil
}

// CheckRequest demands a signed voucher for a channel on the seller's terms.
func (Scheme) CheckRequest(p *scheme.Payment, isOurs func(stellar.Address) bool) error {
	extra, err := readExtra(p.Request.Requirements)
	if err != nil {
		return err
	}
	payload, err := channel.ParsePayload(p.Request.Payload.Payload)
	if err != nil {
		return scheme.Refuse(x402.CodeVoucherPayload, "The payload is not valid: %v.", err)
	}
	if err := p.SetPayer(payload.Config.Payer, isOurs); err != nil {
		return err
	}
	r := &request{Payload: payload, channel: channel.New(p.Network, extra.Contract, payload.Config)}
	if err := r.checkTerms(p, extra); err != nil {
		return err
	}
	if r.Type != channel.TypeRefund {
		if r.charge, err = channel.ParseAmount(p.Request.Requirements.Amount); err != nil {
			return scheme.Refuse(x402.CodeInvalidAmount, "The amount must be a string of digits with no leading zero, in base units.")
		}
	}
	switch {
	case r.charge.Exceeds(r.Voucher.CallID.Ceiling()):
		return scheme.Refuse(x402.CodeChargeTooHigh, "The amount is more than the %s that the buyer accepted.", p.AuthorizedAmount)
	case r.Cancel && !r.charge.IsZero():
		return scheme.Refuse(x402.CodeUnexpectedCancel, `Only a seller cancels, at /settle, with an amount of "0".`)
	case !r.channel.Signed(r.Voucher):
		return scheme.Refuse(x402.CodeVoucherSignature, "The voucher is not signed by the channel's payerAuthorizer.")
	}
	p.Amount, p.Contract, p.Settler, p.Parsed = r.charge.Int(), extra.Contract, r.Config.ReceiverAuthorizer, r
	return nil
}

func (r *request) checkTerms(p *scheme.Payment, extra channel.Extra) error {
	// A channel can be closed after the seller has moved on to another authorizer or delay.
	paying := r.Type != channel.TypeRefund
	switch config := r.Config; {
	case config.Token != p.Asset:
		return scheme.Refuse(x402.CodeTokenMismatch, "The channel holds %s, not the required asset.", config.Token)
	case config.Receiver != p.To:
		return scheme.Refuse(x402.CodeReceiverMismatch, "The channel pays %s, not payTo.", config.Receiver)
	case paying && config.ReceiverAuthorizer != extra.ReceiverAuthorizer:
		return scheme.Refuse(x402.CodeAuthorizerMismatch, "The channel's receiverAuthorizer is not that of the terms.")
	case paying && config.WithdrawDelay != extra.WithdrawDelay:
		return scheme.Refuse(x402.CodeDelayMismatch, "The channel's withdrawDelay is not that of the terms.")
	case r.Voucher.ChannelID != r.channel.ID:
		return scheme.Refuse(x402.CodeChannelIDMismatch, "On this network and contract, the config's channel id is %s.", r.channel.ID)
	case paying && r.Voucher.CallID.Ceiling().Int().Cmp(p.AuthorizedAmount) != 0:
		return scheme.Refuse(x402.CodeVoucherPayload, "The ceiling in voucher.callId is not the %s that the buyer accepted.", p.AuthorizedAmount)
	}
	return nil
}

// CheckEffects demands that a deposit makes its transfer and no other. A payout is a call that we built ourselves.
func (Scheme) CheckEffects(p *scheme.Payment, simulation *protocol.SimulateTransactionResponse, resources xdr.SorobanTransactionData) (*big.Int, error) {
	if p.From == p.Settler {
		return nil, nil
	}
	return scheme.OneTransfer(p.Transfer).CheckPayment(p, simulation, resources)
}

// Judge finds the transfer of a deposit or a payout.
func (Scheme) Judge(tx *landing.Transaction, a landing.Authorization) (landing.Outcome, error) {
	return tx.JudgeChannel(a)
}

// checkOurs refuses a channel that this facilitator could not redeem.
func (d *Desk) checkOurs(r *request) error {
	if r.channel.Contract != d.contract || !slices.Contains(d.settlers, r.Config.ReceiverAuthorizer) {
		return scheme.Refuse(x402.CodeAuthorizerMismatch, "settlementContract must be %s, and receiverAuthorizer %s, as GET /supported now says.", d.contract, d.settlers[0])
	}
	return nil
}

// checkDelay refuses a channel that this facilitator might not redeem in time.
func (d *Desk) checkDelay(r *request) error {
	if r.Config.Delay() < d.policy.delay {
		return scheme.Refuse(x402.CodeDelayMismatch, "withdrawDelay must be at least %.0f, as GET /supported now says.", d.policy.delay.Seconds())
	}
	return nil
}
