// Package seller sells HTTP routes and MCP tools for x402 payments on Stellar, through any facilitator.
//
// A paid request is verified, its handler runs, and a successful answer is settled before its first
// byte leaves. A buyer who was charged and not answered is served when it sends the same request again.
package seller

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
	"github.com/souk402/souk/sdk/x402"
)

// MinSecretLength is the fewest characters in a [Config]'s Secret.
const MinSecretLength = 32

const (
	defaultRetryFor = 2 * time.Minute
	// refreshInterval is how soon offers follow a change at the facilitator, such as a rotated key.
	refreshInterval = time.Minute
)

// A Facilitator verifies and settles payments. *x402.Client is one.
type Facilitator interface {
	Supported(ctx context.Context) (x402.Supported, error)
	VerifyWithKey(ctx context.Context, request x402.Request, idempotencyKey string) (x402.VerifyResponse, error)
	Settle(ctx context.Context, request x402.Request, idempotencyKey string) (_ x402.SettleResponse, extensionResponses string, _ error)
}

// Config is what all of a seller's routes and tools have in common. Facilitator and PayTo are required.
type Config struct {
	Facilitator Facilitator
	PayTo       string          // a G, C or M address
	Network     stellar.Network // the default is testnet, unless the facilitator serves only pubnet
	Asset       stellar.Asset   // the default is the network's USDC; a metered charge is raised to its Min

	// URL is where buyers reach the server, such as https://api.example.com.
	// The default is each request's Host, with the scheme of its X-Forwarded-Proto.
	URL string
	// Name and IconURL stand for the service in a Bazaar.
	Name, IconURL string

	// Secret, of at least 32 characters, lets a restarted process or another replica finish a
	// sale that this one began. Idempotency keys derive from it. The default is a random one for each Seller.
	Secret string
	// RPC, if set, is asked whether a payment landed when the facilitator has lost track of it. Souk never does.
	RPC *stellarrpc.Client
	// RetryFor is how long a request goes on repeating a lost or pending settlement. The default is two minutes.
	RetryFor time.Duration

	Logger *slog.Logger // the default is slog.Default()
}

// A Seller makes paid handlers. Use one for a whole process, so that an authorization cannot be used on two routes at once.
type Seller struct {
	config Config
	secret []byte
	claims claims
	finder *landing.Finder // nil with no RPC

	supported atomic.Pointer[x402.Supported]
	refreshAt atomic.Int64 // in Unix nanoseconds
}

// New checks the configuration, and asks the facilitator what it settles.
func New(ctx context.Context, config Config) (*Seller, error) {
	config.URL = strings.TrimRight(config.URL, "/")
	config.RetryFor = cmp.Or(config.RetryFor, defaultRetryFor)
	config.Logger = cmp.Or(config.Logger, slog.Default())
	if err := config.check(); err != nil {
		return nil, err
	}
	s := &Seller{config: config, secret: []byte(cmp.Or(config.Secret, rand.Text()))}
	if err := s.refresh(ctx); err != nil {
		return nil, err
	}
	s.refreshAt.Store(time.Now().Add(refreshInterval).UnixNano())
	s.config.Network = cmp.Or(config.Network, defaultNetwork(s.supported.Load()))
	s.config.Asset = cmp.Or(config.Asset, s.config.Network.DefaultAsset())
	if s.config.Network == stellar.Pubnet && s.config.Asset.Min == nil {
		s.config.Asset.Min = s.config.Asset.PubnetMin()
	}
	if config.RPC != nil {
		s.finder = landing.NewFinder(config.RPC, s.config.Network)
	}
	return s, nil
}

// Network returns the network that the seller is paid on.
func (s *Seller) Network() stellar.Network { return s.config.Network }

func defaultNetwork(supported *x402.Supported) stellar.Network {
	serves := func(network stellar.Network) bool {
		return slices.ContainsFunc(supported.Kinds, func(kind x402.Kind) bool { return kind.Network == network.ID })
	}
	if serves(stellar.Pubnet) && !serves(stellar.Testnet) {
		return stellar.Pubnet
	}
	return stellar.Testnet
}

func (c *Config) check() error {
	if _, err := stellar.ParseAddress(c.PayTo); err != nil {
		return fmt.Errorf("the account to pay: %w", err)
	}
	switch {
	case c.Facilitator == nil:
		return errors.New("a seller needs a facilitator")
	case c.URL != "" && !isPublicURL(c.URL):
		return fmt.Errorf("%q is not a URL such as https://api.example.com", c.URL)
	case c.Secret != "" && len(c.Secret) < MinSecretLength:
		return fmt.Errorf("the seller's secret must have at least %d characters", MinSecretLength)
	}
	return nil
}

func isPublicURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" && u.User == nil && !strings.ContainsAny(text, "?#")
}

func (s *Seller) refresh(ctx context.Context) error {
	supported, err := s.config.Facilitator.Supported(ctx)
	if err != nil {
		return fmt.Errorf("ask the facilitator what it settles: %w", err)
	}
	s.supported.Store(&supported)
	return nil
}

// currentSupported never waits: a stale answer is refreshed in the background.
func (s *Seller) currentSupported() *x402.Supported {
	now := time.Now()
	if due := s.refreshAt.Load(); now.UnixNano() >= due && s.refreshAt.CompareAndSwap(due, now.Add(refreshInterval).UnixNano()) {
		go func() {
			ctx, cancel := context.WithTimeout(context.Background(), refreshInterval)
			defer cancel()
			if err := s.refresh(ctx); err != nil {
				s.config.Logger.WarnContext(ctx, "the seller keeps its earlier terms", "error", err)
			}
		}()
	}
	return s.supported.Load()
}
