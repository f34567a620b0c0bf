package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/app"
	"github.com/souk402/souk/internal/gateway"
	"github.com/souk402/souk/internal/platform/schemacheck"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/platform/terminal"
)

// Gateway holds the subcommands of souk gateway.
type Gateway struct {
	Run  gatewayRunCmd  `cmd:"" default:"withargs" help:"Sell the API that a gateway file describes. The word run may be left out."`
	Init gatewayInitCmd `cmd:"" help:"Write a commented gateway file to start from."`
	A2A  gatewayA2ACmd  `cmd:"" name:"a2a" help:"Charge prepaid balances for an A2A agent."`
}

type gatewayInitCmd struct {
	File string `arg:"" default:"gateway.toml" help:"The file to write."`
}

func (c *gatewayInitCmd) Run() error {
	file, err := os.OpenFile(c.File, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, os.ErrExist) {
		return fmt.Errorf("%s exists already; name another file", c.File)
	} else if err != nil {
		return err
	}
	_, err = file.WriteString(gateway.Starter)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	fmt.Printf("Wrote %s. Fill in pay_to and your API, then run:\n  souk gateway %s\n", terminal.Text(c.File), terminal.Quote(c.File))
	return nil
}

type gatewayRunCmd struct {
	File              string         `arg:"" help:"The gateway file."`
	Check             bool           `help:"Only check the file, and print the manifest that it gives."`
	Port              uint16         `env:"PORT" help:"Port to listen on. By default that of an http public_url, or else 8402."`
	FacilitatorAPIKey setting.Secret `name:"facilitator-api-key" env:"FACILITATOR_API_KEY" help:"Sent to the facilitator as a bearer token."`

	app.Chains      `embed:""`
	gatewaySettings `embed:""`
}

func (c *gatewayRunCmd) Run(ctx context.Context) error {
	c.StartLogging()
	schemas := schemacheck.New()
	defer schemas.Close()
	shop, err := c.load(ctx, schemas)
	if err != nil {
		return err
	}
	if c.Check {
		return printJSON(shop.Manifest)
	}
	chain, err := c.Chain(shop.Network)
	if err != nil {
		return err
	}
	return c.serve(ctx, c.port(shop), func(listener net.Listener, pool *pgxpool.Pool) error {
		g, err := gateway.New(ctx, gateway.Config{Shop: shop, Pool: pool, RPC: chain.RPC, FacilitatorKey: string(c.FacilitatorAPIKey)})
		if err != nil {
			return err
		}
		slog.InfoContext(ctx, "selling", "listening", listener.Addr(), "manifest", shop.ManifestURL)
		slog.InfoContext(ctx, "the gateway sells only JSON, at new URLs; for uploads, images, streams or your API's own URLs, use souk paywall")
		return g.Serve(ctx, listener)
	})
}

func (c *gatewayRunCmd) load(ctx context.Context, schemas *schemacheck.Checker) (*gateway.Shop, error) {
	text, err := setting.ReadText(c.File)
	if err != nil {
		return nil, setting.Error{Err: fmt.Errorf("%w (souk gateway init writes a file to start from)", err)}
	}
	shop, err := gateway.Load(ctx, schemas, string(text), os.Getenv)
	if mistakes, ok := errors.AsType[gateway.Mistakes](err); ok {
		return nil, setting.Errorf(c.File, "%w", mistakes)
	}
	return shop, err
}

func (c *gatewayRunCmd) port(shop *gateway.Shop) uint16 {
	var direct uint64
	if public, err := url.Parse(shop.ManifestURL); err == nil && public.Scheme == "http" {
		direct, _ = strconv.ParseUint(public.Port(), 10, 16)
	}
	return cmp.Or(c.Port, uint16(direct), 8402)
}

// gatewaySettings are those of both kinds of gateway.
type gatewaySettings struct {
	Host string `env:"HOST" default:"127.0.0.1" help:"Address to listen on."`

	app.Storage `embed:""`
	app.Logging `embed:""`
}

// serve opens the port and the database, and calls sell with them.
func (s gatewaySettings) serve(ctx context.Context, port uint16, sell func(net.Listener, *pgxpool.Pool) error) error {
	listener, err := app.Listen(ctx, s.Host, port, "PORT")
	if err != nil {
		return err
	}
	defer listener.Close()
	db, err := openGatewayDatabase(ctx, s.Storage)
	if err != nil {
		return err
	}
	defer db.Close()
	return sell(listener, db.Pool)
}

// openGatewayDatabase keeps the gateway apart from any service, in a Postgres or
// a schema of its own. Together they would take each other's River jobs.
func openGatewayDatabase(ctx context.Context, s app.Storage) (*app.Database, error) {
	if s.DatabaseURL == "" {
		dir, err := s.Dir()
		if err != nil {
			return nil, err
		}
		return app.Storage{DataDir: filepath.Join(dir, "gateway")}.EnsureDatabase(ctx, app.CommandConnections, gateway.Migrate)
	}
	pool, err := gateway.OpenSchema(ctx, string(s.DatabaseURL), app.CommandConnections)
	if err != nil {
		return nil, fmt.Errorf("cannot use the database at DATABASE_URL: %w", err)
	}
	return &app.Database{Pool: pool}, nil
}
