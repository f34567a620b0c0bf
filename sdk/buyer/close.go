package buyer

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/x402"
)

// ErrNotClosed means that neither the seller nor the facilitator closed a channel. [Buyer.Withdraw] needs neither.
var ErrNotClosed = errors.New("the payment channel was not closed")

// A Closing says how to reach those who can close a channel.
type Closing struct {
	// Request is for one of the seller's resources. By default it is the one that opened the channel, with no headers or body.
	Request *Request
	// Facilitator, if set, is asked if the seller does not close the channel.
	Facilitator *x402.Client
}

// Closed is what the chain shows of a channel after an attempt to close it.
type Closed struct {
	Refunded channel.Amount
	// WithdrawAt is zero once the channel has closed. Otherwise, it is when [Buyer.Withdraw] can finish.
	WithdrawAt time.Time
}

// CloseChannel asks for the one transaction that pays the seller what it is owed and refunds the rest. The
// facilitator pays its fee. Whatever the result, no call uses the channel until it is opened again.
func (b *Buyer) CloseChannel(ctx context.Context, id channel.ID, closing Closing) (Closed, error) {
	if b.Channels == nil || b.Channels.Key.IsZero() {
		return Closed{}, errNoSessionKey
	}
	record, c, chain, err := b.retire(ctx, id)
	before := record.Account.OnChain
	if err == nil && before.Escrow().IsZero() {
		err = b.checkNoDepositPending(ctx, record.Account.Deposit)
	}
	if err != nil || before.Escrow().IsZero() {
		// A withdrawal whose escrow the seller has redeemed must still be finished before the channel can be used again.
		return Closed{WithdrawAt: c.WithdrawAt(before)}, err
	}
	r := refund{Buyer: b, Channel: c, chain: chain, terms: record.Terms.Accepted, tally: record.Account.Tally}
	r.tally.Charged, r.tally.InFlight = r.tally.Charged.Max(before.TotalClaimed), channel.Amount{}
	request := cmp.Or(closing.Request, &Request{Method: record.Terms.Method, URL: record.Terms.URL, Tool: record.Terms.Tool, Body: []byte(record.Terms.Arguments)})
	refusal := r.throughSeller(ctx, *request)
	if refusal != nil && closing.Facilitator != nil {
		if err := r.throughFacilitator(ctx, closing.Facilitator); err != nil {
			refusal = fmt.Errorf("%w; and at the facilitator, %w", refusal, err)
		} else {
			refusal = nil
		}
	}

	// Only the chain proves it, whatever was answered.
	for deadline := time.Now().Add(ConfirmTimeout); ; {
		record, err := b.refresh(ctx, chain, c, 0)
		if after := record.Account.OnChain; err == nil && after.RefundNonce > before.RefundNonce {
			return closedSince(before, after), nil
		}
		if refusal != nil || time.Now().After(deadline) || sleep(ctx, channelPause) != nil {
			return Closed{}, fmt.Errorf("%w: %w", ErrNotClosed, cmp.Or(refusal, err, errors.New("the refund is not on chain")))
		}
	}
}

func (b *Buyer) checkNoDepositPending(ctx context.Context, deposit *Payment) error {
	if deposit == nil {
		return nil
	}
	// One whose fate no node can tell has long expired, since the channel has just been read.
	if outcome, err := b.Confirm(ctx, deposit, "", 0); err == nil && outcome.Status == landing.Pending {
		authorization, _ := deposit.Authorization() // Confirm has read it.
		return fmt.Errorf("the payment channel is empty, but a deposit can land until ledger %d; close it again after that", authorization.Expiration)
	}
	return nil
}

func closedSince(before, after channel.State) Closed {
	return Closed{Refunded: before.Balance.Sub(after.Balance).Max(channel.Amount{})}
}

// retire stops calls from using a channel, and reads it from the chain.
func (b *Buyer) retire(ctx context.Context, id channel.ID) (record ChannelRecord, c channel.Channel, chain Chain, err error) {
	if c, chain, err = b.knownChannel(id); err != nil {
		return record, c, chain, err
	}
	err = b.Channels.store().UpdateChannel(id, func(r *ChannelRecord) error {
		r.Terms.TopUp = channel.Amount{}
		return nil
	})
	if err == nil {
		record, err = b.refresh(ctx, chain, c, 0)
	}
	return record, c, chain, err
}

// A refund is a request to close a channel. It has its own copy of the tally, which a
// correction may raise to any voucher of the buyer's: the seller could claim as much anyway.
type refund struct {
	*Buyer
	channel.Channel
	chain Chain
	terms x402.Requirements
	tally channel.Tally
}

// A refundAnswer is a verdict on a refund. Its reason is empty for a success.
type refundAnswer struct {
	reason     string
	correction channel.Correction
}

// ask signs refund vouchers, and sends them until one is taken or there is no point in another.
func (r *refund) ask(ctx context.Context, terms x402.Requirements, send func(*Payment) (refundAnswer, error)) error {
	for corrections, deadline := 0, time.Now().Add(ConfirmTimeout); ; {
		voucher := channel.Voucher{ChannelID: r.ID, RefundNonce: r.tally.RefundNonce, MaxClaimable: r.tally.Charged, CallID: channel.NewCallID(time.Now(), channel.Amount{})}
		answer, err := send(newPayment(terms, Spend{}, r.Payload(r.Channels.Key.Sign(voucher)).JSON()))
		switch class := x402.ClassOf(answer.reason); {
		case err != nil || answer.reason == "" || class == x402.ClassPending:
			return err
		case answer.reason == x402.CodeCumulativeMismatch && corrections < maxVouchers-1:
			corrections++
			latest, err := read(ctx, r.chain, r.Channel, 0)
			if err == nil {
				err = r.tally.Correct(r.Channel, latest.State, answer.correction)
			}
			if err != nil {
				return err
			}
		case class != x402.ClassRetryLater || time.Now().After(deadline) || sleep(ctx, 5*channelPause) != nil:
			return fmt.Errorf("the refund was refused (%.200s)", answer.reason)
		}
	}
}

// throughSeller sends the refund on the resource's present terms, since its price may have changed.
func (r *refund) throughSeller(ctx context.Context, request Request) error {
	options, demand, err := r.channelOptions(ctx, request)
	if err != nil {
		return err
	}
	terms, ok := options[r.ID]
	if !ok {
		return errors.New("the seller no longer offers the channel's terms")
	}
	challenge, _ := demand.Challenge() // channelOptions has read it.
	request = request.answering(demand)
	request.Output = nil
	return r.ask(ctx, terms, func(payment *Payment) (refundAnswer, error) {
		if err := payment.echo(challenge); err != nil {
			return refundAnswer{}, err
		}
		p := &Purchase{Payment: payment, Offer: Offer{Requirements: terms}}
		switch r.present(ctx, request, p); {
		case p.claim.Success:
			return refundAnswer{}, nil
		case p.sendErr != nil:
			return refundAnswer{}, fmt.Errorf("the seller gave no answer (%w)", p.sendErr)
		case p.Response.Status != http.StatusPaymentRequired:
			return refundAnswer{}, fmt.Errorf("the seller answered HTTP %d, with no receipt", p.Response.Status)
		}
		return refundAnswer{cmp.Or(p.Response.Refusal(), "no reason given"), correctionIn(p.Response, r.ID)}, nil
	})
}

func (r *refund) throughFacilitator(ctx context.Context, facilitator *x402.Client) error {
	return r.ask(ctx, r.terms, func(payment *Payment) (answer refundAnswer, _ error) {
		verdict, _, err := facilitator.Settle(ctx, x402.Request{Version: x402.Version, Payload: payment.Payload, Requirements: r.terms}, rand.Text())
		if err == nil && !verdict.Success {
			answer.reason = cmp.Or(verdict.ErrorReason, "no reason given")
			_ = json.Unmarshal(verdict.Extra, &answer.correction, x402.Lenient) // Most refusals have none.
		}
		return answer, err
	})
}
