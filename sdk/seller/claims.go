package seller

import (
	"maps"
	"sync"
	"time"

	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/x402"
)

const (
	// maxUndelivered is how many paid answers may fail to reach their buyer. Each one runs the handler.
	maxUndelivered = 4
	// owedFor is how long a buyer who may have been charged has to come back.
	owedFor       = 24 * time.Hour
	sweepInterval = time.Minute
)

// A claim is what a seller remembers of one payment. Only the request that holds it may use it.
type claim struct {
	spends []string
	digest [32]byte // of the payment, and of the request that it came with

	held    bool
	expires time.Time
	// progress is nil once the buyer has been served.
	progress *progress
}

// progress is how far a sale has come.
type progress struct {
	request x402.Request // for /settle; its amount is fixed by the first call
	key     string
	payer   string
	// reserved is a voucher whose ceiling the facilitator holds until it is settled or cancelled.
	reserved *channel.Payload
	// verifiedFirst is set if no replica with the same secret verified this upto payment before. The others then refuse it, and only this one may try it again.
	verifiedFirst bool

	streamed     bool     // the buyer has its answer already
	sent         bool     // a transaction may be on its way
	lostAnswer   bool     // a call to /settle may have taken the success without our hearing of it
	transactions []string // all that the facilitator has named
	receipt      *x402.SettleResponse
	undelivered  int
}

// claims keep an authorization to one request at a time, and to one answer. Only a payment
// that has been verified outlives its request, so forgeries take up no memory.
type claims struct {
	mu      sync.Mutex
	bySpend map[string]*claim
	sweepAt time.Time
}

// hold returns a new claim, or the one that an earlier copy of this very request left unfinished.
func (c *claims) hold(spends []string, digest [32]byte, now time.Time) (*claim, *Refusal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if now.After(c.sweepAt) {
		c.sweepAt = now.Add(sweepInterval)
		maps.DeleteFunc(c.bySpend, func(_ string, old *claim) bool { return !old.held && now.After(old.expires) })
	}
	for _, spend := range spends {
		switch earlier := c.bySpend[spend]; {
		case earlier == nil:
		case earlier.held:
			return nil, errInProgress
		case earlier.progress == nil:
			return nil, errServed
		case earlier.digest != digest:
			return nil, errConflict
		default:
			earlier.held = true
			return earlier, nil
		}
	}
	if c.bySpend == nil {
		c.bySpend = map[string]*claim{}
	}
	fresh := &claim{spends: spends, digest: digest, held: true, progress: new(progress)}
	for _, spend := range spends {
		c.bySpend[spend] = fresh
	}
	return fresh, nil
}

// release ends a request's hold on a claim.
func (c *claims) release(held *claim, served bool, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	held.held = false
	p := held.progress
	// Once the authorization has expired, no facilitator calls it valid. Ledgers may close more slowly than its signer expected.
	expiry := now.Add(2 * time.Duration(p.request.Requirements.MaxTimeoutSeconds) * time.Second)
	switch over := served || p.undelivered == maxUndelivered; {
	case over && p.receipt != nil && p.request.Requirements.Scheme == x402.SchemeBatch:
		c.forget(held) // Vouchers are too many to remember, and one that is settled never verifies again.
	case over:
		held.progress, held.expires = nil, expiry
	case p.sent:
		held.expires = now.Add(owedFor)
	case p.verifiedFirst:
		// Nothing was sent, so the next attempt starts afresh. An old lostAnswer would let it take another replica's success.
		held.progress, held.expires = &progress{request: p.request, verifiedFirst: true}, expiry
	default:
		c.forget(held)
	}
}

func (c *claims) forget(old *claim) {
	for _, spend := range old.spends {
		delete(c.bySpend, spend)
	}
}
