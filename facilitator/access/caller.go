// Package access says who is calling and how much they may ask: API keys, rate
// limits, and the meter behind GET /usage.
package access

import (
	"crypto/sha256"

	"github.com/gin-gonic/gin"

	"github.com/souk402/souk/internal/platform/fair"
	"github.com/souk402/souk/internal/platform/httpapi"
)

// Public is the subject of every caller who has no valid key.
const Public = "public"

// A Caller is whoever sent a request.
type Caller struct {
	Subject string // Public, or "key:" and 16 hex digits of the key's digest
	Address string // the client's IP address, or its /64 for IPv6; for a self-service key, the one that made the key
	Account string // for a subject that pays on behalf of many accounts, the one that this payment is for
	// IsPayer marks a part of Souk that pays from the operator's own account. That account is never locked
	// out for failures, such as those that a change of its key causes, since all of its users would be.
	IsPayer bool

	// Set for a key alone.
	Network         string // the only network that the key pays on
	HourlyFeeBudget int64  // stroops; 0 when the key has no budget of its own
	Owner           string // the account that made a self-service key
}

type callerKey struct{}

// CallerOf returns who sent the request.
func CallerOf(c *gin.Context) Caller {
	if value, ok := c.Get(callerKey{}); ok {
		return value.(Caller)
	}
	return Caller{Subject: Public, Address: httpapi.ClientAddress(c.Request, 0)}
}

// SetCaller records who sent the request.
func SetCaller(c *gin.Context, caller Caller) { c.Set(callerKey{}, caller) }

// Keyed reports whether the caller showed a valid key.
func (c Caller) Keyed() bool { return c.Network != "" }

// Secret returns a digest of what only this caller knows: its API key, with its
// idempotency key if it sent one. It is nil for a caller with neither.
func (c Caller) Secret(idempotencyKey string) []byte {
	if c.Subject == Public && idempotencyKey == "" {
		return nil
	}
	digest := sha256.Sum256([]byte(c.Subject + "\n" + idempotencyKey))
	return digest[:]
}

// Share says whose turn a payment takes at whatever is scarce. All callers with no key
// are one group, which their addresses divide. A recipient only divides an address's
// turns further, since anyone can make or name one. Self-service keys are as free to make, so they are one group too.
func (c Caller) Share(recipient string) fair.Share {
	if c.Subject == Public {
		return fair.Share{Public, c.Address, recipient}
	}
	if c.Owner != "" {
		return fair.Share{SelfService, c.Address, c.Subject}
	}
	return fair.Share{c.Subject, c.Account}
}

var errNoKey = httpapi.Unauthorized("Send a valid API key as Authorization: Bearer KEY, or as X-API-Key. Ask the operator for one, or try `souk apikey create`.")

// Admit says whether the caller may pay on a network. Its errors are fit for httpapi.Fail.
func (c Caller) Admit(network string, keyRequired bool) error {
	switch {
	case c.Keyed() && c.Network != network:
		return httpapi.Forbidden("This API key is for " + c.Network + ".")
	case keyRequired && !c.Keyed():
		return errNoKey
	}
	return nil
}
