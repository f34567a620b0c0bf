// Package paywall sells an HTTP API at its own URLs, as a reverse proxy inside sdk/seller's middleware.
package paywall

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math/big"
	"net/http"
	"net/url"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/internal/openapi"
	"github.com/souk402/souk/sdk/seller"
	"github.com/souk402/souk/sdk/stellar"
)

// What becomes of a request for a route that is not in the OpenAPI file.
const (
	OtherRefuse = "refuse"
	OtherFree   = "free"
	OtherPaid   = "paid"
)

// Config says what to sell, and on what terms.
type Config struct {
	Seller   seller.Config
	Upstream *url.URL // an origin

	// Price is in the asset's units. It is for every route that has none of its own.
	Price          string
	Schemes        []string
	TimeoutSeconds int

	// Operations are the routes. With none, every request costs Price.
	Operations  []openapi.Operation
	OtherRoutes string // the default is OtherRefuse
	// Description is for routes that have none of their own.
	Description string
	Unlisted    bool
	// CORS lets any web page call the API.
	CORS bool
}

// A TermsError means that a route cannot be sold as it is configured.
type TermsError struct{ error }

type builder struct {
	Config
	seller *seller.Seller
	proxy  http.Handler
}

// New returns the paywall. It asks the facilitator what it settles.
func New(ctx context.Context, config Config) (http.Handler, error) {
	payee, err := stellar.ParseAddress(config.Seller.PayTo)
	if err != nil {
		return nil, TermsError{fmt.Errorf("the account to pay: %w", err)}
	}
	if len(config.Operations) > 0 {
		config.Seller.Name = cmp.Or(config.Seller.Name, config.Operations[0].Resource.ServiceName)
	}
	client := newUpstreamClient(time.Duration(config.TimeoutSeconds) * time.Second)
	b := builder{Config: config, proxy: newProxy(client.Transport, config.Upstream, config.Seller.URL, config.CORS)}
	if b.seller, err = seller.New(ctx, config.Seller); err != nil {
		return nil, err
	}
	build := b.routes
	if len(config.Operations) == 0 {
		build = b.onePrice
	}
	routes, err := build()
	if err != nil {
		return nil, TermsError{err}
	}

	toml := &stellarTOML{client: client, upstream: config.Upstream.String(), payee: payee.Base().String()}
	toml.current(ctx) // so that the seller hears now of an upstream that is down
	if config.CORS {
		routes = allowAnyOrigin(routes)
	}
	return allowLongTransfers(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == tomlPath && (r.Method == http.MethodGet || r.Method == http.MethodHead) {
			toml.ServeHTTP(w, r)
		} else {
			routes.ServeHTTP(w, r)
		}
	})), nil
}

// sell returns the proxy behind a route's price.
func (b *builder) sell(route seller.Route) (http.Handler, error) {
	route.Price, route.Description = cmp.Or(route.Price, b.Price), cmp.Or(route.Description, b.Description)
	if route.Price == "" {
		return nil, fmt.Errorf("%s %s has no price: pass --price, or give it an x-price", route.Method, route.Path)
	}
	route.TimeoutSeconds, route.Unlisted = b.TimeoutSeconds, route.Unlisted || b.Unlisted
	for _, scheme := range b.Schemes {
		route.Options = append(route.Options, seller.Option{Scheme: scheme})
	}
	return b.seller.Handler(route, b.proxy)
}

// onePrice sells every request alike, so no spelling of one matters. Only the declarations differ, by method.
func (b *builder) onePrice() (http.Handler, error) {
	byMethod := map[string]http.Handler{}
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		handler, err := b.sell(seller.Route{Method: method, Path: "/"})
		if err != nil {
			return nil, err
		}
		byMethod[method] = handler
	}
	other, err := b.sell(seller.Route{Unlisted: true})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		cmp.Or(byMethod[r.Method], other).ServeHTTP(w, r)
	}), err
}

func (b *builder) routes() (_ http.Handler, err error) {
	t := &router{}
	for _, o := range b.Operations {
		handler, err := b.operation(o)
		if err != nil {
			return nil, err
		}
		t.routes = append(t.routes, newRoute(o, amount(cmp.Or(o.Price, b.Price)), handler))
	}
	switch b.OtherRoutes {
	case OtherFree:
		t.other, t.otherPrice = b.proxy, amount("0")
	case OtherPaid:
		t.other, err = b.sell(seller.Route{Unlisted: true})
		t.otherPrice = amount(b.Price)
	}
	return t, err
}

func (b *builder) operation(o openapi.Operation) (http.Handler, error) {
	if o.Free() {
		return b.proxy, nil
	}
	for _, warning := range o.Warnings {
		slog.Warn(warning, "route", o.String())
	}
	declaration, err := json.Marshal(o.Declaration)
	if err != nil {
		return nil, err
	}
	return b.sell(seller.Route{
		Method: o.Method, Path: o.Path, Price: o.Price, Declaration: declaration, Unlisted: o.Declaration == nil,
		Description: o.Resource.Description, MimeType: o.Resource.MimeType, Tags: o.Resource.Tags,
	})
}

// amount reads a price that the seller's middleware has accepted, or that is zero.
func amount(price string) *big.Rat {
	value, _ := new(big.Rat).SetString(price)
	return value
}
