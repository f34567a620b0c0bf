// Package signin proves control of a Stellar account by SEP-10, and issues tokens that each allow one scope.
//
// Sellers sign in at [Path]. Prepaid balances mount a Service of their own, with keys that derive from the treasury's,
// so that no token of one is a token of the other.
package signin

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/gin-gonic/gin"
	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/sdk/httpclient"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// Path is where sellers sign in.
const Path = "/auth"

// tomlPath is where SEP-1 has a wallet look for the sign-in's URL and signing key.
const tomlPath = "/.well-known/stellar.toml"

// maxDomainLength is what a challenge's 64-byte entry name leaves beside " auth".
const maxDomainLength = 59

// A Chain is a network whose accounts may sign in.
type Chain struct {
	stellar.Network
	RPC *stellarrpc.Client
}

// Config is what a Service needs. Replicas must agree on all of it.
type Config struct {
	// PublicURL is where users reach the service, with no trailing slash. Without it, only loopback URLs can sign in.
	PublicURL string
	// The first of each of these is the default.
	Chains []Chain
	Scopes []Scope

	ChallengeKey, TokenKey [32]byte
	// OnSignIn, if set, is called before a token is issued.
	OnSignIn func(context.Context, Identity) error
}

// A Service issues challenges and tokens. It stores nothing.
type Service struct {
	config Config
	signer *keypair.Full
}

// New returns a Service, or an error if the public URL does not fit a challenge.
func New(config Config) (*Service, error) {
	if config.PublicURL != "" {
		if _, err := Domain(config.PublicURL); err != nil {
			return nil, err
		}
	}
	signer, err := keypair.FromRawSeed(config.ChallengeKey)
	return &Service{config: config, signer: signer}, err
}

// SigningKey returns the address that signs challenges.
func (s *Service) SigningKey() string { return s.signer.Address() }

// Routes serves the sign-in at a path, behind a rate limit. SEP-10 lets a wallet
// on any site read every answer, so the limit comes after the cross-origin headers.
func (s *Service) Routes(r gin.IRouter, path string, limit gin.HandlerFunc) {
	r = r.Group(path, httpapi.AllowAnyOrigin, limit, func(c *gin.Context) { c.Header("Cache-Control", "no-store") })
	r.OPTIONS("")
	r.GET("", httpapi.Handle(http.StatusOK, s.challenge))
	r.POST("", httpapi.Handle(http.StatusOK, s.signIn))
}

// Announce serves the stellar.toml that leads a wallet to [Path].
func (s *Service) Announce(r gin.IRouter) {
	r.Match(httpapi.ReadMethods, tomlPath, httpapi.AllowAnyOrigin, func(c *gin.Context) {
		base, _, err := s.address(c.Request)
		if err != nil {
			httpapi.Fail(c, err)
			return
		}
		c.String(http.StatusOK, "NETWORK_PASSPHRASE = %q\nWEB_AUTH_ENDPOINT = %q\nSIGNING_KEY = %q\n", s.config.Chains[0].Passphrase, base+Path, s.SigningKey())
	})
}

var errNoPublicURL = httpapi.Forbidden("Nobody can sign in here until the operator sets PUBLIC_URL. An API key still reads the payments that were sent with it.")

// address returns the service's URL, and the domain that its challenges name. A request's Host is believed only
// if it is loopback: another site could otherwise have our challenges carry its name, and get its visitors to sign them.
func (s *Service) address(r *http.Request) (base, domain string, err error) {
	if base = s.config.PublicURL; base == "" {
		if base = "http://" + r.Host; !httpclient.IsSecure(&url.URL{Scheme: "http", Host: r.Host}) {
			return "", "", errNoPublicURL
		}
	}
	if domain, err = Domain(base); err != nil {
		return "", "", errNoPublicURL
	}
	return base, domain, nil
}

// Domain returns the home domain that a service's challenges name.
func Domain(publicURL string) (string, error) {
	parsed, err := url.Parse(publicURL)
	if err != nil || parsed.Host == "" || len(parsed.Host) > maxDomainLength {
		return "", fmt.Errorf("the URL needs a host of at most %d characters", maxDomainLength)
	}
	return strings.ToLower(parsed.Host), nil
}

func unauthorized(format string, args ...any) error {
	return httpapi.Unauthorized(fmt.Sprintf(format, args...))
}
