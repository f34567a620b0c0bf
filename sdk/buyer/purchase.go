package buyer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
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

// Accept signs the payment that the answer to a request asks for, if the buyer's rules allow it.
// If an option's contract is unknown, it takes one of another scheme.
func (b *Buyer) Accept(ctx context.Context, request Request, challenge x402.PaymentRequired) (*Payment, Offer, error) {
	offer, err := b.Choose(request, challenge.Accepts)
	if err != nil {
		return nil, offer, err
	}
	if u, err := url.Parse(request.URL); offer.spend.Chain.Network == stellar.Pubnet && (err != nil || !httpclient.IsSecure(u) || request.redirectedInClear) {
		return nil, offer, errors.New("a pubnet payment needs an https URL, since anyone on the way could change who is paid")
	}
	payment, err := b.Sign(ctx, offer)
	if errors.Is(err, ErrContract) {
		challenge.Accepts = slices.DeleteFunc(slices.Clone(challenge.Accepts), func(o x402.Requirements) bool { return o.Scheme == offer.Requirements.Scheme })
		if _, refusal := b.Choose(request, challenge.Accepts); refusal == nil {
			return b.Accept(ctx, request, challenge)
		}
	}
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

	claim   x402.SettleResponse // the seller's last that names a transaction
	sendErr error               // of the last request
	// withheld is set if a resumed payment was not sent, since the seller did not ask for one.
	withheld bool
}

// Paid reports whether the transfer was found on chain.
func (p *Purchase) Paid() bool { return p.Outcome.Status == landing.Landed }

// Charged returns what was paid as people read it, such as "0.012 USDC", or "" if nothing was found on chain.
func (p *Purchase) Charged() string {
	switch {
	case !p.Paid():
		return ""
	case p.Outcome.Amount != nil:
		return p.Offer.spend.Asset.Format(p.Outcome.Amount)
	}
	return p.Offer.Price
}

// Waived reports whether the seller says that it charged nothing of a ceiling, and the chain does not say otherwise.
// That is only its word: it can collect until the authorization expires.
func (p *Purchase) Waived() bool {
	if !p.Offer.spend.UpTo || p.Response == nil || p.Outcome.Status != landing.Pending && p.Outcome.Status != landing.Expired {
		return false
	}
	claim := p.Response.Settlement()
	return claim.Success && claim.Amount == "0"
}

// IsUnfinished reports whether the seller has not served the request, and may yet if it gets the same payment again.
// A new payment could then pay twice, so keep this one and pass it as [Request.Resume].
func (p *Purchase) IsUnfinished() bool {
	switch r := p.Response; {
	case p.Payment == nil || p.sendErr == nil && r != nil && r.OK() || p.Waived():
		return false
	case p.Paid():
		return r == nil || p.withheld || r.pending() || r.outage() || r.lostSettlement()
	}
	return p.Outcome.Status == landing.Pending
}

// Summary says in words what became of the money.
func (p *Purchase) Summary() string {
	switch {
	case p.Paid() && p.Offer.spend.UpTo:
		return fmt.Sprintf("%s, of %s, was paid in transaction %s", p.Charged(), p.Offer.Price, p.Outcome.Hash)
	case p.Paid():
		return fmt.Sprintf("%s was paid in transaction %s", p.Offer.Price, p.Outcome.Hash)
	case p.Payment == nil || p.Outcome.Status == landing.Expired:
		return "nothing was paid"
	case p.Outcome.Status == landing.Superseded:
		return fmt.Sprintf("the authorization of %s was used, but no transfer to the seller shows", p.Offer.Price)
	}
	authorization, _ := p.Payment.Authorization()
	if p.Waived() {
		return fmt.Sprintf("the seller says that it charged nothing, though it can collect %s until ledger %d", p.Offer.Price, authorization.Expiration)
	}
	return fmt.Sprintf("no payment is confirmed, but the seller can collect %s until ledger %d", p.Offer.Price, authorization.Expiration)
}

// Pay makes a request, and pays once if it is answered with a 402. The error is
// nil only for a 2xx response. Once a payment has been sent the purchase is
// never nil, and an error says what became of the money.
func (b *Buyer) Pay(ctx context.Context, request Request) (*Purchase, error) {
	purchase, err := b.exchange(ctx, request)
	if err != nil {
		return nil, err
	}
	if purchase.Payment == nil {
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
	purchase := &Purchase{Response: response, Payment: request.Resume, sendErr: err}
	switch {
	case request.Resume != nil:
		purchase.Offer = b.OfferOf(request.Resume)
	case response == nil:
		return nil, fmt.Errorf("the seller gave no answer (%w); nothing was paid", err)
	case response.Status == http.StatusPaymentRequired:
		if purchase.Payment, purchase.Offer, err = b.acceptResponse(ctx, request, response); err != nil {
			return nil, err
		}
	}
	if response == nil || response.Status != http.StatusPaymentRequired {
		purchase.withheld = request.Resume != nil
		return purchase, nil
	}
	if request.Tool != nil {
		request.Tool = new(*request.Tool)
		request.Tool.payInHeader = !response.inResult
	}
	purchase.claim, purchase.sendErr = b.present(ctx, request, purchase)
	return purchase, nil
}

func (b *Buyer) acceptResponse(ctx context.Context, request Request, response *Response) (*Payment, Offer, error) {
	challenge, err := response.Challenge()
	if err != nil {
		if reason := response.Refusal(); reason != "" {
			err = fmt.Errorf("%w; the seller says: %.200s", err, reason)
		}
		return nil, Offer{}, unpayableError{err, response}
	}
	payment, offer, err := b.Accept(ctx, request, challenge)
	if err == nil && request.Save != nil {
		if err = request.Save(payment); err != nil {
			err = fmt.Errorf("cannot save the payment before sending it: %w", err)
		}
	}
	return payment, offer, err
}

// OfferOf returns the terms and the price of a payment that was signed earlier. It cannot be signed again.
func (b *Buyer) OfferOf(payment *Payment) Offer {
	terms := payment.Payload.Accepted
	offer := Offer{Requirements: terms, Price: terms.Amount + " base units of " + terms.Asset}
	authorization, err := payment.Authorization()
	if err != nil {
		return offer
	}
	offer.spend = Spend{Asset: stellar.Asset{Symbol: "base units of " + terms.Asset}, Authorization: authorization}
	chain, _ := b.chain(terms.Network)
	for _, asset := range chain.Assets {
		if asset.Contract == terms.Asset {
			offer.spend.Asset = asset
		}
	}
	offer.Price = offer.spend.Price()
	return offer
}

// present sends a payment until the seller decides on it, and returns the last
// claim that names a transaction. The payment can be spent only once, and one that
// is pending may yet land, after which the seller serves whoever sends it again.
func (b *Buyer) present(ctx context.Context, request Request, p *Purchase) (claim x402.SettleResponse, err error) {
	var giveUp time.Time
	wasPending, mayLand := false, request.Resume != nil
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

func (p *Purchase) fault() error {
	switch sendErr := p.sendErr; {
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
