package buyer

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"github.com/souk402/souk/sdk/httpclient"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

const (
	// ConfirmTimeout lets an RPC that lags the facilitator's catch up.
	ConfirmTimeout = 45 * time.Second
	// maxLostAnswers is how many answers may go missing from a seller who has not said
	// that the payment is pending. A 502 may be the seller's own error, and each retry repeats its work.
	maxLostAnswers = 3
	// finalCheckTimeout bounds the check of the chain that follows an interruption.
	finalCheckTimeout = 5 * time.Second
)

// Accept signs the payment that the answer to a request asks for, if the buyer's rules allow it.
// If an option's contract is unknown, it takes one of another scheme. It uses no payment channel.
func (b *Buyer) Accept(ctx context.Context, request Request, challenge x402.PaymentRequired) (*Payment, Offer, error) {
	offer, err := b.chooseSingle(request, challenge.Accepts)
	if err == nil {
		err = checkSecure(offer)
	}
	if err != nil {
		return nil, offer, err
	}
	payment, err := b.Sign(ctx, offer)
	if errors.Is(err, ErrContract) {
		challenge.Accepts = slices.DeleteFunc(slices.Clone(challenge.Accepts), func(o x402.Requirements) bool { return o.Scheme == offer.Requirements.Scheme })
		if _, refusal := b.chooseSingle(request, challenge.Accepts); refusal == nil {
			return b.Accept(ctx, request, challenge)
		}
	}
	if err != nil {
		return nil, offer, err
	}
	return payment, offer, payment.echo(challenge)
}

func checkSecure(offer Offer) error {
	request := offer.spend.Request
	if u, err := url.Parse(request.URL); offer.spend.Chain.Network == stellar.Pubnet && (err != nil || !httpclient.IsSecure(u) || request.redirectedInClear) {
		return errors.New("a pubnet payment needs an https URL, since anyone on the way could change who is paid")
	}
	return nil
}

// Pay makes a request, and pays once if it is answered with a 402. The error is
// nil only for a 2xx response. Once a payment has been sent the purchase is
// never nil, and an error says what became of the money.
func (b *Buyer) Pay(ctx context.Context, request Request) (*Purchase, error) {
	purchase, err := b.exchange(ctx, request)
	if err != nil {
		return nil, err
	}
	if purchase.Payment == nil || purchase.Channel != nil {
		return purchase, purchase.fault()
	}
	var timeout time.Duration
	if ctx.Err() != nil {
		// Interrupting is how an endless stream is ended, and its buyer still needs to know what was paid.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), finalCheckTimeout)
		defer cancel()
	} else if purchase.claim.Success && !purchase.Waived() || purchase.claim.Transaction != "" {
		timeout = ConfirmTimeout
	}
	var unconfirmed error
	purchase.Outcome, unconfirmed = b.Confirm(ctx, purchase.Payment, purchase.claim.Transaction, timeout)
	if err := purchase.fault(); err != nil || unconfirmed == nil {
		return purchase, err
	}
	return purchase, fmt.Errorf("%s (the chain cannot be read: %w)", purchase.Summary(), unconfirmed)
}

// An unpayableError is a 402 that holds no x402 demand.
type unpayableError struct {
	error
	response *Response
}

// exchange is Pay without the proof on the chain. It returns an error only if no payment was sent.
func (b *Buyer) exchange(ctx context.Context, request Request) (*Purchase, error) {
	response, err := b.Send(ctx, request, nil)
	purchase := &Purchase{Response: response, Payment: request.Resume, sendErr: err, delivered: request.Resume != nil}
	switch {
	case request.Resume != nil:
		purchase.Offer, purchase.Channel = b.OfferOf(request.Resume), ChannelCallOf(request.Resume, nil)
	case response == nil:
		return nil, fmt.Errorf("the seller gave no answer (%w); nothing was paid", err)
	case response.Status == http.StatusPaymentRequired:
		if err := b.acceptResponse(ctx, request, purchase); err != nil {
			return nil, err
		}
	}
	if response == nil || response.Status != http.StatusPaymentRequired {
		purchase.withheld = request.Resume != nil
		return purchase, nil
	}
	if purchase.Channel != nil {
		b.presentVouchers(ctx, request.answering(response), purchase)
	} else {
		b.present(ctx, request.answering(response), purchase)
	}
	return purchase, nil
}

// acceptResponse gives a purchase the payment that its response asks for.
func (b *Buyer) acceptResponse(ctx context.Context, request Request, p *Purchase) error {
	challenge, err := p.Response.Challenge()
	if err != nil {
		if reason := p.Response.Refusal(); reason != "" {
			err = fmt.Errorf("%w; the seller says: %.200s", err, reason)
		}
		return unpayableError{err, p.Response}
	}
	if slices.ContainsFunc(challenge.Accepts, func(o x402.Requirements) bool { return o.Scheme == x402.SchemeBatch }) || request.opening != "" {
		if p.Offer, err = b.Choose(request, challenge.Accepts); err != nil {
			return err
		}
	}
	if p.Offer.spend.Channel != nil {
		err := b.acceptVoucher(ctx, challenge, p)
		if err == nil || request.opening != "" {
			return err
		}
		// The seller has had no voucher, so another option cannot pay twice.
		if _, refusal := b.chooseSingle(request, challenge.Accepts); refusal != nil {
			return err
		}
	}
	if p.Payment, p.Offer, err = b.Accept(ctx, request, challenge); err != nil {
		return err
	}
	return request.save(p.Payment)
}

// OfferOf returns the terms and the price of a payment that was signed earlier. It cannot be signed again.
func (b *Buyer) OfferOf(payment *Payment) Offer {
	terms := payment.Payload.Accepted
	offer := Offer{Requirements: terms, Price: terms.Amount + " base units of " + terms.Asset}
	authorization, err := payment.Authorization()
	if call := ChannelCallOf(payment, nil); call != nil {
		authorization, err = landing.Authorization{Transfer: stellar.Transfer{Amount: call.payload.Voucher.CallID.Ceiling().Int()}}, nil
	}
	if err != nil {
		return offer
	}
	offer.spend = Spend{Asset: b.AssetOf(terms), Authorization: authorization}
	offer.Price = offer.spend.Price()
	return offer
}

// AssetOf returns an option's asset. If the buyer does not pay in it, it is one that words amounts in base units.
func (b *Buyer) AssetOf(option x402.Requirements) stellar.Asset {
	chain, _ := b.chain(option.Network)
	if asset, ok := stellar.FindAsset(chain.Assets, option.Asset); ok {
		return asset
	}
	return stellar.Asset{Symbol: "base units of " + option.Asset}
}

// present sends a payment until the seller decides on it. The payment can be spent only once,
// and one that is pending may yet land, after which the seller serves whoever sends it again.
func (b *Buyer) present(ctx context.Context, request Request, p *Purchase) {
	var giveUp time.Time
	wasPending := false
	p.claim, p.mayLand = x402.SettleResponse{}, request.Resume != nil
	for lost, pause := 0, 250*time.Millisecond; ; pause = min(2*pause, 4*time.Second) {
		notSent := b.sendPayment(ctx, request, p)
		if giveUp.IsZero() {
			// Counted from the first answer, which a settlement can delay past a short life.
			giveUp = time.Now().Add(validity(p.Offer.Requirements.MaxTimeoutSeconds) + ConfirmTimeout)
		}
		if p.Response != nil {
			if latest := p.Response.Settlement(); latest.Success || latest.Transaction != "" {
				p.claim = latest
			}
		}
		switch {
		case p.sendErr != nil && p.Response != nil: // Part of it has been passed on, and must not be repeated.
			return
		case p.sendErr == nil && p.Response.OK() && p.claim.Success:
			return
		case p.mayLand && notSent: // The seller may be restarting.
		case p.sendErr != nil || p.Response.lostSettlement():
			lost++
			p.mayLand = p.mayLand || !notSent
		case p.Response.pending():
			wasPending, p.mayLand = true, true
		case !p.mayLand || !p.Response.outage():
			return
		}
		if lost == maxLostAnswers && !wasPending || time.Now().After(giveUp) || sleep(ctx, pause) != nil {
			return
		}
	}
}

// sendPayment makes one paid request, and reports whether it failed before the seller could have seen it.
func (b *Buyer) sendPayment(ctx context.Context, request Request, p *Purchase) (notSent bool) {
	var connections atomic.Int32
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connections.Add(1) }})
	p.Response, p.sendErr = b.Send(ctx, request, p.Payment)
	// net/http silently repeats a GET whose connection dropped, and reports only how the repeat ended.
	repeated := request.Tool == nil && connections.Load() > 1
	notSent = connections.Load() == 0 && httpclient.NotSent(p.sendErr)
	p.delivered, p.mayLand = p.delivered || !notSent, p.mayLand || repeated
	return notSent
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
