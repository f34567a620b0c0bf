package seller

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// This file has what batch-settlement asks of a seller beyond /verify and /settle.

// cancelTimeout is short because a buyer waits, and a reservation that is not cancelled lapses by itself.
const cancelTimeout = 5 * time.Second

// channelClosed is the answer to a buyer who closes its payment channel. The handler does not run.
const channelClosed = "The payment channel is closed."

func answerClosed(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("Cache-Control", "no-store")
	_, _ = io.WriteString(w, channelClosed)
}

func readVoucher(payload x402.Payload) (authorization, error) {
	voucher, err := channel.ParsePayload(payload.Payload)
	if err != nil {
		return authorization{}, fmt.Errorf("not valid: %w", err)
	}
	if voucher.PendingID != "" || voucher.Cancel {
		return authorization{}, errors.New("not valid: only a seller sets pendingId or cancel")
	}
	return authorization{spends: []string{voucher.Voucher.ChannelID.String() + "/" + voucher.Voucher.CallID.String()}, voucher: &voucher}, nil
}

// channelExtra turns what the facilitator supports into the extra of a seller's terms.
func channelExtra(kind x402.Kind, asset string, payTo stellar.Address, ceiling *big.Int) (jsontext.Value, error) {
	if payTo != payTo.Base() {
		return nil, errors.New("batch-settlement cannot pay an M address")
	}
	var supported channel.Supported
	_ = json.Unmarshal(kind.Extra, &supported, x402.Lenient) // ParseExtra says what is missing.
	extra := supported.Extra(asset, channel.NewAmount(ceiling)).JSON()
	if _, err := channel.ParseExtra(extra); err != nil {
		return nil, fmt.Errorf("the facilitator's terms for batch-settlement: %w", err)
	}
	return extra, nil
}

// closes reports whether the payment asks to close its channel, and so buys nothing.
func (a authorization) closes() bool { return a.voucher != nil && a.voucher.Type == channel.TypeRefund }

// reserve notes that the facilitator holds the voucher's ceiling for this sale.
func (p *progress) reserve(voucher channel.Payload, pendingID string) {
	voucher.PendingID = pendingID
	p.reserved, p.request.Payload.Payload = &voucher, voucher.JSON()
}

// cancel frees the ceiling of a voucher that will not be charged. It returns the facilitator's receipt, if there is one.
func (s *Sale) cancel() *x402.SettleResponse {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.claim.progress
	if p.reserved == nil || p.sent {
		return nil
	}
	voucher, request := *p.reserved, p.request
	p.reserved, voucher.Cancel = nil, true
	request.Payload.Payload, request.Requirements.Amount = voucher.JSON(), "0"

	ctx, stop := context.WithTimeout(context.WithoutCancel(s.buyer), cancelTimeout)
	defer stop()
	answer, _, err := s.seller.config.Facilitator.Settle(ctx, request, p.key)
	if err != nil || !answer.Success {
		s.seller.config.Logger.WarnContext(ctx, "a failed call's voucher stays reserved until it times out", "payer", p.payer, "code", answer.ErrorReason, "error", err)
		return nil
	}
	return &answer
}

// corrected returns the option that a buyer chose, with the facilitator's account of its channel, or nil if the refusal has none.
func corrected(option x402.Requirements, refusalExtra jsontext.Value) *x402.Requirements {
	var correction channel.Correction
	if json.Unmarshal(refusalExtra, &correction, x402.Lenient) != nil || correction.State == nil {
		return nil
	}
	extra := object{"channelState": correction.State}
	if correction.Voucher != nil {
		extra["voucherState"] = correction.Voucher
	}
	option.Extra, _ = overlay(option.Extra, extra) // The channel's types always encode.
	return &option
}
