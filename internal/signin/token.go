package signin

import (
	"cmp"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/golang-jwt/jwt/v5"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/sdk/x402"
)

// A Scope says what a token allows.
type Scope string

// The scopes of a seller.
const (
	Read   Scope = "read"   // its books
	Manage Scope = "manage" // that, and closing sales, webhooks and API keys
)

// An Identity is whom a credential stands for, on one network: an account can have other signers on another.
type Identity struct {
	Network string
	// One of these is set.
	Account string // a G address
	Key     string // an API key's subject, as in access.Caller

	Scope     Scope
	ExpiresAt time.Time // zero for an API key itself
}

// Subject returns the account, or else the API key's subject.
func (i Identity) Subject() string { return cmp.Or(i.Account, i.Key) }

// A Session is a token and its expiry.
type Session struct {
	Token     string    `json:"token"`
	ExpiresAt time.Time `json:"expires_at"`
}

type claims struct {
	jwt.RegisteredClaims
	Network string `json:"network"`
	Scope   Scope  `json:"scope"`
}

// Issue returns a token for an identity.
func (s *Service) Issue(identity Identity, now time.Time) (Session, error) {
	registered := jwt.RegisteredClaims{
		Issuer: s.issuer(), Subject: identity.Subject(), IssuedAt: jwt.NewNumericDate(now), ExpiresAt: jwt.NewNumericDate(identity.ExpiresAt),
	}
	token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims{registered, identity.Network, identity.Scope}).SignedString(s.config.TokenKey[:])
	return Session{Token: token, ExpiresAt: registered.ExpiresAt.UTC()}, err
}

func (s *Service) issuer() string { return cmp.Or(s.config.PublicURL, "http://localhost") }

// Holder returns whom a token stands for. It reports false for one that has expired or is not this service's.
func (s *Service) Holder(token string) (Identity, bool) {
	var held claims
	_, err := jwt.ParseWithClaims(token, &held, func(*jwt.Token) (any, error) { return s.config.TokenKey[:], nil },
		jwt.WithValidMethods([]string{jwt.SigningMethodHS256.Name}), jwt.WithIssuer(s.issuer()), jwt.WithExpirationRequired())
	if err != nil {
		return Identity{}, false
	}
	identity := Identity{Network: held.Network, Account: held.Subject, Scope: held.Scope, ExpiresAt: held.ExpiresAt.Time}
	if x402.Sender(held.Subject).Keyed() {
		identity.Account, identity.Key = "", held.Subject
	}
	return identity, true
}

// Seller returns who sent a request, by its bearer token or its API key, provided that this allows a scope.
// An API key has every scope, over the payments that were sent with it. The route must be behind access.Gate.
// Its errors are fit for httpapi.Fail.
func (s *Service) Seller(c *gin.Context, needed Scope) (Identity, error) {
	c.Header("Cache-Control", "no-store")
	identity, ok := s.Holder(httpapi.BearerToken(c.Request))
	switch caller := access.CallerOf(c); {
	case caller.Keyed():
		return Identity{Network: caller.Network, Key: caller.Subject, Scope: Manage}, nil
	case !ok:
		c.Header("WWW-Authenticate", "Bearer")
		return Identity{}, unauthorized("Send Authorization: Bearer with an unexpired token from signing in at %s, or with an API key.", Path)
	case identity.Scope != needed && identity.Scope != Manage:
		return Identity{}, httpapi.Forbidden("This token can only read. Sign in with scope=" + string(needed) + ".")
	}
	return identity, nil
}

// Account is Seller for what an API key may not do, such as make another.
func (s *Service) Account(c *gin.Context, needed Scope) (Identity, error) {
	identity, err := s.Seller(c, needed)
	if err == nil && identity.Account == "" {
		return Identity{}, httpapi.Forbidden("An API key cannot do this. Sign in at " + Path + " with the account's own key.")
	}
	return identity, err
}
