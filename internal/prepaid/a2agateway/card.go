package a2agateway

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"

	"github.com/souk402/souk/internal/prepaid/a2a"
	"github.com/souk402/souk/sdk/httpclient"
)

// A PriceError says why the gateway cannot sell at the price that it was given.
type PriceError string

func (e PriceError) Error() string { return string(e) }

// prepareCard turns the agent's card into the one that the gateway serves, and reads its price.
func (g *Gateway) prepareCard() (err error) {
	if g.Price.Rate != "" {
		g.Card = g.Card.Priced(g.Price)
	}
	g.Card = g.Card.Derived().Declared().Proxied(g.PublicURL, g.DID)
	if g.Price, err = g.Card.Price(); err != nil || !g.Price.PerCall() {
		return PriceError("the agent's card states no price for each request")
	}
	g.rate, _ = a2a.ParseRate(g.Price.Rate)
	return nil
}

// checkCurrency refuses a price that no trusted registry's token could meet, since nothing
// converts currencies. A registry that is down might use that currency, so it does not stop the gateway.
func (g *Gateway) checkCurrency(ctx context.Context) error {
	var others []string
	for _, registry := range g.Registries {
		var card struct {
			Fees struct {
				Currency string `json:"settlement_currency"`
			} `json:"fees"`
		}
		err := httpclient.API{URL: registry, HTTP: g.http}.Do(ctx, http.MethodGet, a2a.RegistryCardPath, nil, &card)
		switch currency := card.Fees.Currency; {
		case err != nil || currency == "":
			slog.WarnContext(ctx, "cannot check that a registry settles in the price's currency", "registry", registry, "currency", g.Price.Currency, "error", err)
			return nil
		case strings.EqualFold(currency, g.Price.Currency):
			return nil
		default:
			others = append(others, fmt.Sprintf("%s settles in %.20q", registry, currency))
		}
	}
	return PriceError(fmt.Sprintf("no token could pay the price of %s in %.20q, since %s", g.Price.Rate, g.Price.Currency, strings.Join(others, " and ")))
}
