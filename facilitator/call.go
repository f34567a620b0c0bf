package facilitator

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/fair"
	"github.com/souk402/souk/sdk/x402"
)

// A settleCall is one call to Settle, or the one that would follow a call to Verify. Many calls may ask for the same payment, and only one gets its success.
type settleCall struct {
	caller            access.Caller
	payment           *scheme.Payment
	digest            []byte
	hasIdempotencyKey bool
	secret            []byte    // nil if it has neither that nor an API key
	token             []byte    // under which it collects the success
	deadline          time.Time // after which it is told that the payment is pending

	sent *sponsor.Submission // set if this very call sent the payment
}

func newSettleCall(p *scheme.Payment, caller access.Caller, idempotencyKey string, deadline time.Time) *settleCall {
	// With no key, a secret for this call alone lets it retry a commit whose answer was lost.
	token := caller.Secret(cmp.Or(idempotencyKey, rand.Text()))
	return &settleCall{
		caller: caller, payment: p, digest: digestOf(p), hasIdempotencyKey: idempotencyKey != "",
		secret: caller.Secret(idempotencyKey), token: token, deadline: deadline,
	}
}

// digestOf adds a request's payment identifier, if it has one, to its scheme's digest. The
// identifier is all that a stock buyer sends which cannot be worked out from the chain.
func digestOf(p *scheme.Payment) []byte {
	var extensions struct {
		Identifier struct {
			Info struct {
				ID string `json:"id"`
			} `json:"info"`
		} `json:"payment-identifier"`
	}
	_ = json.Unmarshal(p.Request.Payload.Extensions, &extensions, x402.Lenient) // Metadata of any other shape holds none.
	digest := sha256.Sum256(slices.Concat(p.Digest, []byte(extensions.Identifier.Info.ID)))
	return digest[:]
}

// shareOf says whose fair share of channel accounts, fees and RPC calls a payment uses.
func shareOf(caller access.Caller, p *scheme.Payment) fair.Share {
	return caller.Share(p.To.Base().String())
}

func (c *settleCall) share() fair.Share { return shareOf(c.caller, c.payment) }

// client returns what tells one caller with no API key from another. A self-service key
// is free to make, so catalog quotas count it as its address too.
func (c *settleCall) client() string {
	if c.caller.Subject != access.Public && c.caller.Owner == "" {
		return ""
	}
	return c.caller.Address
}

// record returns the row that claims the payment for this call, once it has been simulated. The queue gives it an id.
func (c *settleCall) record() *store.Payment {
	p := c.payment
	terms, payload := &p.Request.Requirements, &p.Request.Payload
	record := &store.Payment{
		Network: p.Network.ID, Scheme: terms.Scheme, Digest: c.digest, State: store.Pending,
		Payer: p.Payer, PayTo: terms.PayTo, Asset: terms.Asset, Amount: p.Amount.String(), AuthorizedAmount: p.AuthorizedAmount.String(),
		Nonce: p.Nonce, SimulatedLedger: p.Since, ExpirationLedger: p.Expiration,
		Subject: c.caller.Subject, SubjectBudget: c.caller.HourlyFeeBudget, Client: c.client(),
		MaxTimeoutSeconds: terms.MaxTimeoutSeconds, Extra: terms.Extra, Resource: payload.Resource, Extensions: payload.Extensions,
	}
	record.Served = p.Request.KeptServed()
	if c.hasIdempotencyKey {
		record.Collector = c.token // No other token will be able to collect.
	}
	return record
}

// A precedence orders the calls that want one success. A request is no secret, since most can be rebuilt
// from what the network has seen, so a call that is less likely to be the real seller's must let the
// others go first. The value is how many times HeadStart it waits after the payment has settled.
type precedence int

const (
	sender      precedence = 0  // the call that sent the payment, or one with its idempotency key
	sameCaller  precedence = 1  // another call with its API key or, if it had none, from its address
	otherCaller precedence = 3  // a seller with no API key may call from several addresses
	never       precedence = -1 // it may hear the outcome, and never gets the success
)

var errConflict = scheme.Refuse(x402.CodeIdempotencyConflict,
	"This payer and nonce were sent in another request, or with another API key. Repeat that request exactly.")

// precedenceFor returns errConflict if the call is not a repeat of the one that sent the payment.
func (c *settleCall) precedenceFor(record *store.Payment) (precedence, error) {
	switch {
	case !bytes.Equal(record.Digest, c.digest), record.Subject != access.Public && record.Subject != c.caller.Subject:
		return 0, errConflict
	case c.sent != nil, bytes.Equal(record.Collector, c.token):
		return sender, nil
	case record.Collector != nil && !record.Collected:
		return never, nil // It is reserved for another idempotency key.
	case record.Subject == c.caller.Subject && record.Client == c.client():
		return sameCaller, nil
	case record.Resource == nil || bytes.Equal(record.Resource, c.payment.Request.Payload.Resource):
		// The chain does not show the resource, and whoever knows it could as well ask through the seller.
		return otherCaller, nil
	case record.Collected:
		return never, nil // It may learn that the payment settled, but must not collect if Uncollect frees the success.
	}
	return 0, errConflict
}
