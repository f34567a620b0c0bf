package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/souk402/souk/internal/app"
	"github.com/souk402/souk/internal/openapi"
	"github.com/souk402/souk/internal/paywall"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/sdk/httpclient"
	"github.com/souk402/souk/sdk/seller"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// paywallGrace lets the payments in flight settle, and their answers leave, after SIGTERM.
const paywallGrace = time.Minute

// Paywall is souk paywall.
type Paywall struct {
	Upstream string          `required:"" placeholder:"URL" help:"Your API, such as http://127.0.0.1:8000."`
	PayTo    stellar.Address `required:"" placeholder:"ACCOUNT" help:"The G, C or M address that is paid."`
	Price    string          `placeholder:"N" help:"The price of a request, such as 0.01. In the OpenAPI file, x-price overrides it."`
	OpenAPI  string          `name:"openapi" placeholder:"FILE" help:"An OpenAPI 3.0 or 3.1 file, in JSON or YAML. Without one, every request costs the price."`

	Scheme      []string        `default:"exact" help:"How buyers may pay, comma-separated, in order of preference: exact, upto or batch-settlement. Under the last two the price is a ceiling, and the upstream's X402-Charge is what is charged."`
	OtherRoutes string          `default:"refuse" enum:"refuse,free,paid" help:"What a route that is not in the OpenAPI file gets: refuse, free, or paid at the price."`
	Network     stellar.Network `default:"testnet" help:"testnet or pubnet."`
	Asset       string          `default:"USDC" help:"What is paid: USDC, or CONTRACT:SYMBOL:DECIMALS."`
	Timeout     int             `default:"300" placeholder:"SECONDS" help:"How long a payment stays good, and so how long the upstream may take to start its answer."`
	PublicURL   string          `placeholder:"URL" help:"Where buyers reach the paywall. By default, each request's Host and X-Forwarded-Proto."`
	Description string          `help:"Describes the routes that have no description of their own."`
	Unlisted    bool            `help:"Keep the routes out of Bazaars."`
	CORS        bool            `name:"cors" help:"Let any web page call the API."`

	URL               string         `env:"SOUK_URL" default:"http://127.0.0.1:8080" help:"The facilitator."`
	FacilitatorAPIKey setting.Secret `name:"facilitator-api-key" env:"FACILITATOR_API_KEY" help:"Sent to the facilitator as a bearer token."`
	Secret            setting.Secret `env:"PAYWALL_SECRET" help:"At least 32 random characters. It lets a restarted paywall or another replica serve a buyer who was charged and not answered. Unset, one is made under DATA_DIR."`
	DataDir           string         `env:"DATA_DIR" help:"Where the paywall keeps the secret that it makes. By default, in your user's data folder."`
	Host              string         `env:"HOST" default:"127.0.0.1" help:"Address to listen on."`
	Port              uint16         `env:"PORT" default:"8402" help:"Port to listen on."`

	app.Logging `embed:""`
}

// Run sells the upstream until ctx ends.
func (c *Paywall) Run(ctx context.Context) error {
	c.StartLogging()
	config, err := c.config(ctx)
	if err != nil {
		return err
	}
	handler, err := paywall.New(ctx, config)
	if _, ok := errors.AsType[paywall.TermsError](err); ok {
		return setting.Error{Err: err}
	} else if err != nil {
		return fmt.Errorf("%w (is a facilitator at %s? Name one with --url, or start one with souk dev)", err, c.URL)
	}
	if err := c.checkAPIKey(ctx, config.Seller.Facilitator); err != nil {
		return err
	}
	listener, err := app.Listen(ctx, c.Host, c.Port, "PORT")
	if err != nil {
		return err
	}
	defer listener.Close()
	terms := []any{"listening", listener.Addr(), "upstream", config.Upstream, "network", c.Network, "price", c.Price}
	if routes := config.Operations; routes != nil {
		paid := len(slices.DeleteFunc(slices.Clone(routes), openapi.Operation.Free))
		terms = append(terms, "paidRoutes", paid, "freeRoutes", len(routes)-paid, "otherRoutes", c.OtherRoutes)
	}
	slog.InfoContext(ctx, "selling", terms...)
	return paywall.Serve(ctx, listener, handler, paywallGrace)
}

// checkAPIKey verifies an empty payment. Since /supported needs no key, a bad one would otherwise first show in a lost sale.
func (c *Paywall) checkAPIKey(ctx context.Context, facilitator seller.Facilitator) error {
	terms := x402.Requirements{Scheme: x402.SchemeExact, Network: c.Network.ID}
	empty := x402.Payload{Version: x402.Version, Accepted: terms, Payload: x402.TransactionPayload("")}
	_, err := facilitator.VerifyWithKey(ctx, x402.Request{Version: x402.Version, Payload: empty, Requirements: terms}, "")
	if refusal, ok := errors.AsType[*x402.StatusError](err); ok && (refusal.Status == http.StatusUnauthorized || refusal.Status == http.StatusForbidden) {
		return setting.Errorf("FACILITATOR_API_KEY", "%s needs a valid key for %s; ask its operator, or try `souk apikey create`", c.URL, c.Network.ID)
	}
	return nil
}

func (c *Paywall) config(ctx context.Context) (config paywall.Config, err error) {
	if c.Secret == "" {
		if err := c.keepSecret(); err != nil {
			return config, setting.Errorf("PAYWALL_SECRET", "set it, since none can be kept under DATA_DIR: %w", err)
		}
	}
	config = paywall.Config{
		Seller: seller.Config{
			Facilitator: &x402.Client{URL: c.URL, APIKey: string(c.FacilitatorAPIKey)},
			PayTo:       c.PayTo.String(), Network: c.Network, Secret: string(c.Secret),
		},
		Price: c.Price, Schemes: c.Scheme, TimeoutSeconds: c.Timeout,
		OtherRoutes: c.OtherRoutes, Description: c.Description, Unlisted: c.Unlisted, CORS: c.CORS,
	}
	if config.Upstream, err = parseOrigin("--upstream", c.Upstream); err != nil {
		return config, err
	}
	if httpclient.IsLoopback(config.Upstream) && config.Upstream.Port() == strconv.Itoa(int(c.Port)) {
		return config, setting.Errorf("--upstream", "%s is the paywall itself; change PORT", net.JoinHostPort(c.Host, config.Upstream.Port()))
	}
	if c.PublicURL != "" {
		public, err := parseOrigin("--public-url", c.PublicURL)
		if err != nil {
			return config, err
		}
		config.Seller.URL = public.String()
	}
	if config.Seller.Asset, err = c.checkTerms(); err != nil {
		return config, err
	}
	if c.OpenAPI != "" {
		if config.Operations, err = openapi.Read(ctx, c.OpenAPI); err != nil {
			return config, setting.Errorf("--openapi", "%w", err)
		}
	}
	return config, nil
}

// keepSecret gives each paywall on a port the secret of the one before, so that it can finish the sales that a crash cut short.
func (c *Paywall) keepSecret() error {
	path, err := app.Storage{DataDir: c.DataDir}.SecretFile(fmt.Sprintf("paywall-%d.secret", c.Port), rand.Text()+rand.Text())
	if err != nil {
		return err
	}
	return c.Secret.UnmarshalText([]byte("@" + path))
}

// checkTerms names the flag that is at fault, which the middleware's own checks cannot.
func (c *Paywall) checkTerms() (asset stellar.Asset, _ error) {
	assets, err := c.Network.ParseAssets(c.Asset)
	if err != nil || len(assets) != 1 {
		return asset, setting.Errorf("--asset", "give USDC, or one CONTRACT:SYMBOL:DECIMALS")
	}
	price, err := stellar.ParseUnits(c.Price, assets[0].Decimals)
	facilitator, urlErr := url.Parse(c.URL)
	switch {
	case c.Price == "" && (c.OpenAPI == "" || c.OtherRoutes == paywall.OtherPaid):
		return asset, setting.Errorf("--price", "give the price of a request, such as 0.01")
	case c.Price != "" && err != nil:
		return asset, setting.Errorf("--price", "%w", err)
	case c.Price != "" && price.Sign() == 0:
		return asset, setting.Errorf("--price", "it must be above zero; in the OpenAPI file, x-price: free makes a route free")
	case c.OpenAPI == "" && c.OtherRoutes == paywall.OtherFree:
		return asset, setting.Errorf("--other-routes", "it needs --openapi, which says what is not free")
	case c.Secret != "" && len(c.Secret) < seller.MinSecretLength:
		return asset, setting.Errorf("PAYWALL_SECRET", "it must have at least %d characters", seller.MinSecretLength)
	case urlErr != nil || !httpclient.IsSecure(facilitator):
		return asset, setting.Errorf("--url or SOUK_URL", "the facilitator's URL must be https, or http on loopback")
	}
	return assets[0], nil
}

func parseOrigin(flag, text string) (*url.URL, error) {
	origin, err := url.Parse(strings.TrimSuffix(text, "/"))
	if err != nil || origin.Scheme != "http" && origin.Scheme != "https" || origin.Hostname() == "" || origin.User != nil {
		return nil, setting.Errorf(flag, "give a URL such as http://127.0.0.1:8000 or https://api.example.com, with no password")
	}
	if origin.Path != "" || strings.ContainsAny(text, "?#") {
		return nil, setting.Errorf(flag, "give only %s://%s: the paywall keeps each request's path", origin.Scheme, origin.Host)
	}
	return origin, nil
}
