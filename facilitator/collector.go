package facilitator

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"time"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/rules"
)

// A collector is one call to Settle, which hopes for the payment's one success.
type collector struct {
	access.Caller
	keyed    bool      // it came with an idempotency key
	token    []byte    // what it takes the success under
	deadline time.Time // for the wait
}

func newCollector(caller access.Caller, idempotencyKey string, deadline time.Time) collector {
	// With no key, a secret for this call alone lets it retry a lost commit.
	token := sha256.Sum256([]byte(caller.Subject + "\n" + cmp.Or(idempotencyKey, rand.Text())))
	return collector{caller, idempotencyKey != "", token[:], deadline}
}

// reservation returns the only token that may collect a payment which this call sends, or nil for any.
func (c collector) reservation() []byte {
	if c.keyed {
		return c.token
	}
	return nil
}

// client returns what tells one caller with no API key from another.
func (c collector) client() string {
	if c.Subject != access.Public {
		return ""
	}
	return c.Address
}

// A rank is how many head starts a caller gives away before it may collect. An
// envelope is no secret, since most can be rebuilt from what the network has seen.
type rank int

const (
	sender    rank = 0  // the very call that sent the payment
	sameParty rank = 1  // another call with its API key or, if it had none, from its address
	elsewhere rank = 3  // a seller with no API key may call from several addresses
	barred    rank = -1 // it may hear the outcome, and never collects
)

var errConflict = rules.Refuse(CodeIdempotencyConflict,
	"This payer and nonce were sent in another request, or with another API key. Repeat that request exactly.")

// rankOf returns errConflict for a call that is no repeat of the one that sent r.
func (r *record) rankOf(p *rules.Payment, c collector) (rank, error) {
	switch {
	case !r.isCopy(p), r.subject != access.Public && r.subject != c.Subject:
		return 0, errConflict
	case r.justSent, bytes.Equal(r.collector, c.token):
		return sender, nil
	case r.collector != nil && !r.collected:
		return barred, nil // It is reserved for another idempotency key.
	case r.subject == c.Subject && r.client == c.client():
		return sameParty, nil
	case r.sale.Resource == nil || bytes.Equal(r.sale.Resource, p.Sale().Resource):
		// The chain does not show the resource, and whoever knows it could as well ask through the seller.
		return elsewhere, nil
	case r.collected:
		return barred, nil // Should it be put back, it is still not this caller's.
	}
	return 0, errConflict
}
