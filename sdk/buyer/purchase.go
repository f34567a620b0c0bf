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

// A Purchase is the result of a request.
type Purchase struct {
	Response *Response // nil if the paid request got no answer
	Offer    Offer
	Payment  *Payment // nil if none was asked for
	Outcome  landing.Outcome
	// Channel is set if the payment is a voucher. Outcome is then that of the deposit that it carried, if any.
	Channel *ChannelCall

	claim   x402.SettleResponse // the seller's last that names a transaction
	sendErr error               // of the last request
	// withheld is set if a resumed payment was not sent, since the seller did not ask for one.
	withheld bool
	// delivered is set if the seller may have the payment, and mayLand if it may have settled it without saying so.
	delivered, mayLand bool
}

// Paid reports whether the transfer was found on chain, or a payment channel was charged.
func (p *Purchase) Paid() bool {
	if p.Channel != nil {
		return p.Channel.Charge != nil && p.Channel.Charge.Sign() > 0
	}
	return p.Outcome.Status == landing.Landed
}

// Charged returns what was paid as people read it, such as "0.012 USDC", or "" unless it was.
func (p *Purchase) Charged() string {
	switch {
	case !p.Paid():
		return ""
	case p.Channel != nil:
		return p.Offer.spend.Asset.Format(p.Channel.Charge)
	case p.Outcome.Amount != nil:
		return p.Offer.spend.Asset.Format(p.Outcome.Amount)
	}
	return p.Offer.Price
}

// Waived reports whether the seller says that it charged nothing of a ceiling, and the chain does not say otherwise.
// That is only its word: it can collect until the authorization expires.
func (p *Purchase) Waived() bool {
	if p.Channel != nil {
		return p.claim.Success && p.Channel.Charge != nil && !p.Paid()
	}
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
	case p.Channel != nil && p.Channel.Charge != nil:
		return false
	case p.Paid() || p.Channel != nil:
		return r == nil || p.withheld || r.pending() || r.outage() || r.lostSettlement()
	}
	return p.Outcome.Status == landing.Pending
}

// Summary says in words what became of the money.
func (p *Purchase) Summary() string {
	switch {
	case p.Channel != nil:
		return p.channelSummary()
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
		p.Response, p.sendErr = b.Send(ctx, request, p.Payment)
		notSent := httpclient.NotSent(p.sendErr)
		if p.delivered = p.delivered || !notSent; giveUp.IsZero() {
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
	case p.Response.Status == http.StatusPaymentRequired && p.Channel != nil && p.Channel.problem != nil:
		return fmt.Errorf("the seller refused the payment (%.200s), and no other was sent: %w; %s", p.Response.Refusal(), p.Channel.problem, p.Summary())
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
