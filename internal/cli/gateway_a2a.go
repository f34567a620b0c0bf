package cli

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/prepaid"
	"github.com/souk402/souk/internal/prepaid/a2a"
	"github.com/souk402/souk/internal/prepaid/a2agateway"
	"github.com/souk402/souk/internal/prepaid/prepaidclient"
	"github.com/souk402/souk/internal/signin"
	"github.com/souk402/souk/sdk/httpclient"
)

type gatewayA2ACmd struct {
	Upstream  *url.URL `arg:"" help:"The agent's JSON-RPC endpoint. Nothing but the gateway should be able to reach it."`
	DID       string   `name:"did" required:"" help:"Who is paid. souk prepaid balance prints yours."`
	Price     string   `help:"The price of one message, such as 0.01. By default, the one on the agent's card."`
	Currency  string   `default:"USDC" help:"The currency of --price."`
	Registry  string   `env:"SOUK_URL" default:"http://127.0.0.1:8080" help:"The registry that holds your account."`
	Trust     []string `placeholder:"URL" help:"Other registries whose tokens you take."`
	MaxUnpaid uint16   `default:"10" help:"Calls that one caller may have in progress or unpaid, within a day."`
	Card      string   `placeholder:"URL" help:"The agent's card, if it is not at the well-known path of its origin."`
	PublicURL string   `name:"public-url" help:"Where callers reach the gateway. Required unless HOST is loopback."`
	Port      uint16   `env:"PORT" default:"8402" help:"Port to listen on."`

	gatewaySettings `embed:""`
}

func (c *gatewayA2ACmd) config() (cfg a2agateway.Config, err error) {
	cfg = a2agateway.Config{
		Upstream: c.Upstream, DID: c.DID, Registries: append([]string{c.Registry}, c.Trust...), MaxUnpaid: int(c.MaxUnpaid),
		Price: a2a.Price{Rate: c.Price, Currency: strings.ToUpper(c.Currency), Model: a2a.PerRequest, Required: true},
	}
	switch _, isRate := a2a.ParseRate(c.Price); {
	case c.Upstream.Host == "" || c.Upstream.Scheme != "http" && c.Upstream.Scheme != "https":
		return cfg, setting.Errorf("<upstream>", "it is not an http or https URL")
	case !a2a.IsDID(c.DID):
		return cfg, setting.Errorf("--did", "it is not a DID such as did:pkh:stellar:testnet:G…; souk prepaid balance prints yours")
	case c.Price != "" && !isRate:
		return cfg, setting.Errorf("--price", "it is not a decimal number above zero, such as 0.01")
	case c.MaxUnpaid == 0:
		return cfg, setting.Errorf("--max-unpaid", "it must be at least 1, since callers pay after the work")
	}
	for _, registry := range cfg.Registries {
		if err := signin.CheckURL(registry); err != nil {
			return cfg, setting.Errorf("--registry or --trust", "%q: %w", registry, err)
		}
	}
	if cfg.PublicURL, err = prepaid.PublicURL(c.PublicURL, c.Host, c.Port); err != nil {
		return cfg, setting.Errorf("--public-url", "%w", err)
	}
	return cfg, nil
}

func (c *gatewayA2ACmd) Run(ctx context.Context) error {
	c.StartLogging()
	cfg, err := c.config()
	if err != nil {
		return err
	}
	if cfg.Card, err = prepaidclient.ReadCard(ctx, httpclient.New(httpclient.Options{Timeout: time.Minute}), cmp.Or(c.Card, c.Upstream.Scheme+"://"+c.Upstream.Host)); err != nil {
		return err
	}
	return c.serve(ctx, c.Port, func(listener net.Listener, pool *pgxpool.Pool) error {
		cfg.Pool = pool
		gateway, err := a2agateway.New(ctx, cfg)
		if _, ok := errors.AsType[a2agateway.PriceError](err); ok {
			return setting.Errorf("--price and --currency", "set them: %w", err)
		}
		if err != nil {
			return err
		}
		slog.InfoContext(ctx, "selling", "url", cfg.PublicURL, "price", gateway.Price.Rate+" "+gateway.Price.Currency, "did", cfg.DID)
		return gateway.Serve(ctx, listener)
	})
}
