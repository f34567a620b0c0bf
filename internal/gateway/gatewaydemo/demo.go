// Package gatewaydemo is the gateway's part of souk dev: it sells a sample API with the starter file, and buys a job.
package gatewaydemo

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/demo"
	"github.com/souk402/souk/internal/gateway"
	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/gateway/jobclient"
	"github.com/souk402/souk/internal/platform/schemacheck"
)

const connections = 8

// A Seller is a gateway in front of an API that counts words.
type Seller struct {
	JobsURL, ManifestURL string

	market   *demo.Market
	schemas  *schemacheck.Checker
	service  *jobapi.Service
	pool     *pgxpool.Pool
	gateway  *gateway.Gateway
	listener net.Listener
}

// Open prepares a seller on a loopback port. The API behind it runs until ctx ends.
func Open(ctx context.Context, m *demo.Market, databaseURL string) (*Seller, error) {
	s := &Seller{market: m, schemas: schemacheck.New()}
	context.AfterFunc(ctx, s.schemas.Close)
	api, err := demo.Host(ctx, func(string) http.Handler { return http.HandlerFunc(countWords) })
	if err != nil {
		return nil, err
	}
	payTo, err := m.NewPayee(ctx)
	if err != nil {
		return nil, err
	}
	if s.listener, err = new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0"); err != nil {
		return nil, err
	}
	shop, err := gateway.Load(ctx, s.schemas, strings.NewReplacer(
		`pay_to = ""`, fmt.Sprintf("pay_to = %q", payTo),
		"http://127.0.0.1:8402", "http://"+s.listener.Addr().String(),
		"http://127.0.0.1:8080", m.URL,
		"http://127.0.0.1:3000", api,
	).Replace(gateway.Starter), nil)
	if err != nil {
		return nil, err
	}
	s.service = &shop.Manifest.Services[0]
	s.JobsURL, s.ManifestURL = shop.Manifest.CreateURL(s.service), shop.ManifestURL
	if s.pool, err = gateway.OpenSchema(ctx, databaseURL, connections); err != nil {
		return nil, err
	}
	if s.gateway, err = gateway.New(ctx, gateway.Config{Shop: shop, Pool: s.pool, RPC: m.Buyer.Chains[0].RPC}); err != nil {
		s.pool.Close()
		return nil, err
	}
	return s, nil
}

// Serve sells jobs until ctx ends.
func (s *Seller) Serve(ctx context.Context) error {
	defer s.pool.Close()
	return s.gateway.Serve(ctx, s.listener)
}

// Show buys a job, keeping it in the journal folder meanwhile, and waits for its listing.
func (s *Seller) Show(ctx context.Context, journal string) error {
	jobs := jobclient.Client{
		Buyer: s.market.Buyer, Manifests: jobapi.Reader{Schemas: s.schemas, Development: true},
		Journal: journal, Timeout: time.Minute, Progress: func(string) {},
	}
	fmt.Fprintln(s.market.Out, "\nA gateway sells an ordinary API, from one file.")
	err := jobs.Buy(ctx, s.JobsURL, s.service.Examples[0].Input, func(result jobclient.Result) error {
		if result.Paid() {
			s.market.PrintPurchase(s.service.Title, &result.Purchase)
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("buy from the sample gateway: %w", err)
	}
	_, err = s.market.AwaitListing(ctx, s.JobsURL)
	return err
}

func countWords(w http.ResponseWriter, r *http.Request) {
	var input struct {
		Text string `json:"text"`
	}
	if err := json.UnmarshalRead(r.Body, &input); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	fmt.Fprintf(w, `{"words":%d}`, len(strings.Fields(input.Text)))
}
