package buyer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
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

// Accept signs the payment that a challenge from a URL asks for, if the buyer's
// rules allow it.
func (b *Buyer) Accept(ctx context.Context, from string, challenge x402.PaymentRequired) (*Payment, Offer, error) {
	offer, err := b.Choose(challenge.Accepts)
	if err != nil {
		return nil, offer, err
	}
	if u, err := url.Parse(from); offer.chain.Network == stellar.Pubnet && (err != nil || !httpclient.IsSecure(u)) {
		return nil, offer, errors.New("a pubnet payment needs an https URL, since anyone on the way could change who is paid")
	}
	payment, err := b.Sign(ctx, offer)
	if err != nil {
		return nil, offer, err
	}
	return payment, offer, payment.echo(challenge)
}

// A Purchase is the result of a request.
type Purchase struct {
	Response *Response // nil if the paid request got no answer
	Offer    Offer
	Payment  *Payment // nil if none was asked for
	Outcome  landing.Outcome
}

// Paid reports whether the transfer was found on chain.
func (p *Purchase) Paid() bool { return p.Outcome.Status == landing.Landed }

// Summary says in words what became of the money.
func (p *Purchase) Summary() string {
	switch {
	case p.Paid():
		return fmt.Sprintf("%s was paid in transaction %s", p.Offer.Price, p.Outcome.Hash)
	case p.Payment == nil || p.Outcome.Status != landing.Pending:
		return "nothing was paid"
	}
	authorization, _ := p.Payment.Authorization()
	return fmt.Sprintf("no payment is confirmed, but the seller can collect %s until ledger %d", p.Offer.Price, authorization.Expiration)
}

// Pay makes a request, and pays once if it is answered with a 402. The error is
// nil only for a 2xx response. Once a payment has been sent the purchase is
// never nil, and an error says what became of the money.
func (b *Buyer) Pay(ctx context.Context, request Request) (*Purchase, error) {
	response, err := b.Send(ctx, request, nil)
	if response == nil {
		return nil, fmt.Errorf("the seller gave no answer (%w); nothing was paid", err)
	}
	purchase := &Purchase{Response: response}
	if response.Status != http.StatusPaymentRequired {
		return purchase, purchase.fault(err)
	}
	challenge, err := response.Challenge()
	if err != nil {
		if reason := response.Refusal(); reason != "" {
			err = fmt.Errorf("%w; the seller says: %.200s", err, reason)
		}
		return nil, err
	}
	if purchase.Payment, purchase.Offer, err = b.Accept(ctx, request.URL, challenge); err != nil {
		return nil, err
	}
	if request.Tool != nil {
		request.Tool = new(*request.Tool)
		request.Tool.payInHeader = !response.inResult
	}

	claim, err := b.present(ctx, request, purchase)
	var timeout time.Duration
	if ctx.Err() != nil {
		// Interrupting is how an endless stream is ended, and its buyer still needs to know what was paid.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), finalCheckTimeout)
		defer cancel()
	} else if claim.Success || claim.Transaction != "" {
		timeout = ConfirmTimeout
	}
	var unconfirmed error
	purchase.Outcome, unconfirmed = b.Confirm(ctx, purchase.Payment, claim.Transaction, timeout)
	if err := purchase.fault(err); err != nil || unconfirmed == nil {
		return purchase, err
	}
	return purchase, fmt.Errorf("%s (the chain cannot be read: %w)", purchase.Summary(), unconfirmed)
}

// present sends a payment until the seller decides on it, and returns the last
// claim that names a transaction. The payment can be spent only once, and one that
// is pending may yet land, after which the seller serves whoever sends it again.
func (b *Buyer) present(ctx context.Context, request Request, p *Purchase) (claim x402.SettleResponse, err error) {
	var giveUp time.Time
	var wasPending, mayLand bool
	for lost, pause := 0, 250*time.Millisecond; ; pause = min(2*pause, 4*time.Second) {
		p.Response, err = b.Send(ctx, request, p.Payment)
		if giveUp.IsZero() {
			// Counted from the first answer, which a settlement can delay past a short life.
			giveUp = time.Now().Add(validity(p.Offer.Requirements.MaxTimeoutSeconds) + ConfirmTimeout)
		}
		if p.Response != nil {
			if latest := p.Response.Settlement(); latest.Success || latest.Transaction != "" {
				claim = latest
			}
		}
		switch {
		case err != nil && p.Response != nil: // Part of it has been passed on, and must not be repeated.
			return claim, err
		case mayLand && httpclient.NotSent(err): // The seller may be restarting.
		case err != nil || p.Response.lostSettlement():
			lost++
			mayLand = mayLand || !httpclient.NotSent(err)
		case p.Response.pending():
			wasPending, mayLand = true, true
		case !mayLand || !p.Response.outage():
			return claim, nil
		}
		if lost == maxLostAnswers && !wasPending || time.Now().After(giveUp) {
			return claim, err
		}
		select {
		case <-ctx.Done():
			return claim, err
		case <-time.After(pause):
		}
	}
}

// pending reports whether the seller says that the payment has been sent and may yet land.
func (r *Response) pending() bool { return x402.ClassOf(r.Refusal()) == x402.ClassPending }

// outage reports whether the seller or its facilitator could not look at the payment.
func (r *Response) outage() bool {
	reason := r.Refusal()
	return r.Status == http.StatusTooManyRequests || r.Status == http.StatusServiceUnavailable ||
		x402.ClassOf(reason) == x402.ClassServerError || isFacilitatorLost(reason)
}

// lostSettlement reports whether the seller may have asked for a settlement and heard no verdict.
func (r *Response) lostSettlement() bool {
	return r.Status == http.StatusBadGateway || r.Status == http.StatusGatewayTimeout || isFacilitatorLost(r.Settlement().ErrorReason)
}

// isFacilitatorLost recognises the messages that @x402/core puts in a 402, in place of a
// code, when its call fails or is answered by something other than a facilitator.
func isFacilitatorLost(reason string) bool {
	return reason == "fetch failed" || reason == "terminated" || strings.HasPrefix(reason, "Facilitator ")
}

func (p *Purchase) fault(sendErr error) error {
	switch {
	case sendErr != nil && p.Response != nil:
		return fmt.Errorf("%w; %s", sendErr, p.Summary())
	case sendErr != nil:
		return fmt.Errorf("the paid request got no answer (%w); %s", sendErr, p.Summary())
	case p.Response.Status == http.StatusPaymentRequired:
		return fmt.Errorf("the seller refused the payment (%.200s); %s", cmp.Or(p.Response.Refusal(), "no reason given"), p.Summary())
	case p.Response.Status/100 == 3:
		// The address may be all that was bought, so none of it is cut.
		return fmt.Errorf("the seller redirects to %q, which is not followed; %s", p.Response.Header.Get("Location"), p.Summary())
	case p.Response.toolFailed:
		return fmt.Errorf("the tool failed; %s", p.Summary())
	case !p.Response.OK():
		return fmt.Errorf("the seller answered HTTP %d; %s", p.Response.Status, p.Summary())
	}
	return nil
}
