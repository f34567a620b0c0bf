package seller

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math/big"
	"regexp"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// A Sale is a request whose payment has been verified. Its methods are safe for concurrent use.
type Sale struct {
	Payer string
	Terms x402.Requirements // the option that the buyer chose

	seller *Seller
	claim  *claim
	buyer  context.Context // ends when the buyer hangs up
	cutAt  time.Time       // when a metered stream must end
	closes bool            // the payment closes its channel, and buys nothing

	mu      sync.Mutex
	charge  *big.Int // nil for the full price
	stream  bool
	asked   bool     // this request has asked for its settlement
	refusal *Refusal // of the settlement
}

type saleKey struct{}

// From returns the sale in a paid handler's context, and nil for any other context.
func From(ctx context.Context) *Sale {
	sale, _ := ctx.Value(saleKey{}).(*Sale)
	return sale
}

// Metered reports whether the buyer authorized a ceiling, so that [Sale.Charge] has an effect.
func (s *Sale) Metered() bool { return s.Terms.Scheme != x402.SchemeExact }

// isCharge accepts a float as any language prints it, since a charge is computed, and one that is refused costs the buyer its ceiling.
var isCharge = regexp.MustCompile(`^([0-9]{1,400}(\.[0-9]{0,400})?|\.[0-9]{1,400})([eE][+-]?[0-9]{1,3})?$`).MatchString

// Charge sets what a metered sale costs, in the asset's units, such as "0.002" or "4e-05". It is rounded up to a base unit.
// The last call before settlement counts. With none, or with more than the ceiling, the sale costs the ceiling.
func (s *Sale) Charge(amount string) error {
	if !isCharge(amount) {
		return fmt.Errorf("the charge %q is not an amount such as 0.01", amount)
	}
	units, _ := new(big.Rat).SetString(amount)
	scaled := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(s.seller.config.Asset.Decimals)), nil)
	charge, rest := new(big.Int).QuoRem(scaled.Mul(scaled, units.Num()), units.Denom(), new(big.Int))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.charge = charge.Add(charge, big.NewInt(int64(rest.Sign())))
	return nil
}

// Stream puts off a metered HTTP answer's settlement until its handler returns. Call it before the first write.
func (s *Sale) Stream() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stream = true
}

// Settle takes the payment now, for a handler that must be paid before it acts or that needs
// the receipt. After an error, which is a [*Refusal], the buyer is told that and nothing else.
// A metered sale costs what was given to [Sale.Charge], since [HeaderCharge] is read only when the handler writes.
func (s *Sale) Settle() (x402.SettleResponse, error) {
	receipt, refusal := s.settle(s.buyer)
	if refusal != nil {
		return *cmp.Or(refusal.settlement, new(x402.SettleResponse)), refusal
	}
	return *receipt, nil
}

// settleForBuyer is the last step before an answer leaves.
func (s *Sale) settleForBuyer() (*x402.SettleResponse, *Refusal) {
	receipt, refusal := s.settle(s.buyer)
	if refusal == nil && s.buyer.Err() != nil {
		return nil, errUnknown // Nobody is left to serve, so the answer stays owed.
	}
	return receipt, refusal
}

// settle asks for settlement once, however often it is called. It stops repeating that when wanted ends.
func (s *Sale) settle(wanted context.Context) (*x402.SettleResponse, *Refusal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.refusal != nil {
		return nil, s.refusal
	}
	p := s.claim.progress
	if s.asked {
		return p.receipt, nil // A later charge counts for nothing.
	}
	if s.asked = true; p.receipt == nil {
		p.request.Requirements.Amount = s.cost().String()
		s.refusal = s.seller.settle(context.WithValue(wanted, saleKey{}, s), p)
	}
	// Or a buyer could abandon a cheap answer, and come back for a dear one.
	if paid, _ := new(big.Int).SetString(p.request.Requirements.Amount, 10); s.refusal == nil && s.cost().Cmp(paid) > 0 {
		s.refusal = errUnderpaid
	}
	return p.receipt, s.refusal
}

func (s *Sale) cost() *big.Int {
	price, _ := stellar.ParseAmount(s.Terms.Amount) // The offer wrote it.
	charge, least := s.charge, s.seller.config.Asset.Min
	if s.Terms.Scheme == x402.SchemeUpto && charge != nil && charge.Sign() > 0 && least != nil && charge.Cmp(least) < 0 {
		charge = least // The facilitator would refuse so small a transfer, and a stream would have been free.
	}
	if s.Metered() && charge != nil && charge.Cmp(price) < 0 {
		return charge
	}
	return price
}

func (s *Sale) refused() *Refusal {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refusal
}

// end must be called once for each sale. A buyer is served as soon as any of the answer has left.
func (s *Sale) end(served bool) {
	if !served {
		s.cancel()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusal = cmp.Or(s.refusal, errServed) // A goroutine that outlives its handler must not settle.
	// A repeat whose handler failed got nothing, so a short outage must not use up what the buyer is owed.
	if p := s.claim.progress; p.receipt != nil && (s.asked || s.buyer.Err() != nil) {
		p.undelivered++
	}
	s.seller.claims.release(s.claim, served, time.Now())
}

// begin verifies a payment, or takes up the sale that an earlier copy of the request left unfinished.
// The payment is JSON, and input is whatever beside the URL a copy must repeat.
func (o *offer) begin(ctx context.Context, payment []byte, served x402.Served, input string) (*Sale, *Refusal) {
	var payload x402.Payload
	if json.Unmarshal(payment, &payload) != nil || payload.Version != x402.Version {
		return nil, errUnreadable
	}
	read, ok := schemes[payload.Accepted.Scheme]
	if !ok {
		return nil, errMismatch
	}
	authorized, err := read(payload)
	if err != nil {
		return nil, refuse(x402.CodeInvalidPayload, fmt.Sprintf("The payment is %v.", err))
	}
	digest := sha256.Sum256(append(fmt.Appendf(nil, "%q %q %q %q ", served.Method, served.URL, served.Tool, input), payment...))
	claim, refusal := o.seller.claims.hold(authorized.spends, digest, time.Now())
	if refusal != nil {
		return nil, refusal
	}

	sale, p := &Sale{seller: o.seller, claim: claim, buyer: ctx, closes: authorized.closes()}, claim.progress
	if !p.sent {
		refusal = o.verify(sale, payload, authorized, served)
	}
	sale.Payer, sale.Terms = p.payer, p.request.Payload.Accepted
	// A payment that has been sent no longer verifies. Its outcome comes first, so that the handler does not run in vain.
	if p.sent && p.receipt == nil {
		refusal = o.seller.settle(context.WithValue(ctx, saleKey{}, sale), p)
	}
	if refusal != nil {
		sale.end(false)
		return nil, refusal
	}
	return sale, nil
}

func (o *offer) verify(sale *Sale, payload x402.Payload, authorized authorization, served x402.Served) *Refusal {
	terms := o.terms()
	i := terms.find(payload.Accepted, sale.closes) // A channel can be closed at any of its seller's routes.
	if i < 0 {
		return errMismatch
	}
	requirements := terms.accepts[i]
	// The facilitator hears our description of the resource, whatever the buyer echoed.
	payload.Accepted, payload.Resource, payload.Extensions = requirements, o.resourceAt(served.URL), o.extensions
	p := sale.claim.progress
	p.request = x402.Request{Version: x402.Version, Payload: payload, Requirements: requirements, Served: served.Header()}
	p.key = o.seller.idempotencyKey(sale.claim.digest)

	ctx, asked := sale.buyer, time.Now()
	if authorized.voucher != nil {
		// Even if the buyer leaves, we must learn of a reservation in order to cancel it.
		var stop context.CancelFunc
		ctx, stop = context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
		defer stop()
	}
	verdict, refusal := o.seller.verify(ctx, p)
	p.payer = verdict.Payer
	if refusal != nil || requirements.Scheme == x402.SchemeExact || sale.closes {
		return refusal
	}
	var extra struct {
		Seconds   uint32 `json:"expiresInSeconds"`
		Repeat    bool   `json:"repeat"`
		Charged   string `json:"chargedAmount"`
		PendingID string `json:"pendingId"`
	}
	_ = json.Unmarshal(verdict.Extra, &extra) // With none, nothing leaves before it is settled.
	sale.cutAt = asked.Add(cutAfter(time.Duration(extra.Seconds) * time.Second))
	if _, err := stellar.ParseAmount(extra.Charged); err == nil {
		// Another process settled it, and was never told.
		p.sent, p.request.Requirements.Amount = true, extra.Charged
	} else if o.seller.config.Secret != "" {
		if extra.Repeat && !p.verifiedFirst {
			return errClaimed // Another replica may be streaming for it.
		}
		p.verifiedFirst = requirements.Scheme == x402.SchemeUpto // A voucher is cancelled if its call fails.
	}
	if authorized.voucher != nil {
		p.reserve(*authorized.voucher, extra.PendingID)
	}
	return nil
}

// idempotencyKey is the same for every copy of a request, and cannot be worked out by its buyer.
func (s *Seller) idempotencyKey(digest [32]byte) string {
	mac := hmac.New(sha256.New, s.secret)
	mac.Write(digest[:])
	return hex.EncodeToString(mac.Sum(nil))
}
