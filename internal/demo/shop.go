package demo

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"

	"github.com/souk402/souk/sdk/seller"
	"github.com/souk402/souk/sdk/x402"
)

// A shop serves one sample, on terms that can change while it runs.
type shop struct {
	sample
	origin, payTo string
	logger        *slog.Logger // nil for the default
	routes        atomic.Pointer[http.ServeMux]
}

func (s *shop) url() string { return s.origin + s.path }

func (s *shop) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.routes.Load().ServeHTTP(w, r) }

// openShop serves a sample until ctx ends.
func (m *Market) openShop(ctx context.Context, sample sample) (s *shop, err error) {
	s = &shop{sample: sample}
	if s.payTo, err = m.newPayee(ctx); err != nil {
		return nil, err
	}
	if err := m.deploy(ctx, s); err != nil {
		return nil, err
	}
	s.origin, err = host(ctx, s)
	return s, err
}

// deploy puts a shop's price and payee into effect.
func (m *Market) deploy(ctx context.Context, s *shop) error {
	chain := m.Buyer.Chains[0]
	selling, err := seller.New(ctx, seller.Config{
		Facilitator: &x402.Client{URL: m.URL}, PayTo: s.payTo, Network: chain.Network, Asset: chain.Assets[0], Name: s.name, Logger: s.logger,
	})
	if err != nil {
		return err
	}
	paid, err := selling.Handler(s.route(), http.HandlerFunc(s.serve))
	if err != nil {
		return err
	}
	routes, payTo := http.NewServeMux(), s.payTo
	routes.Handle(s.method+" "+s.path, paid)
	if s.claimsDomain {
		routes.HandleFunc("GET /.well-known/stellar.toml", func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, "ACCOUNTS = [%q]\n", payTo)
		})
	}
	s.routes.Store(routes)
	return nil
}
