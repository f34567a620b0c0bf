package buyer

import (
	"cmp"
	"fmt"
	"net/http"

	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/x402"
)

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
