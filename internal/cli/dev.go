package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"
	"golang.org/x/sync/errgroup"

	"github.com/souk402/souk/discovery/pages"
	"github.com/souk402/souk/internal/demo"
	"github.com/souk402/souk/internal/gateway/gatewaydemo"
	"github.com/souk402/souk/internal/platform/postgres/embedded"
	"github.com/souk402/souk/internal/platform/terminal"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/stellar"
)

type Dev struct {
	Port       uint16        `env:"PORT" default:"8080" help:"Port to serve on, at 127.0.0.1."`
	Exit       bool          `help:"End after the sample payments, with status 0 only if they settled and were listed."`
	LedgerTime time.Duration `default:"1s" help:"How often the sandbox closes a ledger."`
	LogLevel   slog.Level    `env:"LOG_LEVEL" default:"warn" help:"debug, info, warn or error."`

	Testnet       bool   `help:"Use the public testnet in place of the sandbox, paying in XLM from Friendbot."`
	TestnetRPCURL secret `name:"testnet-rpc-url" env:"TESTNET_RPC_URL" default:"${testnet_rpc}" help:"The RPC that --testnet uses."`
}

// A devRun is one run of souk dev. Nothing of it outlives the process.
type devRun struct {
	demo.Market
	sandbox *sandbox.Network // nil on the public testnet
	dir     string
	rpcURL  string
	assets  string // as in TESTNET_ASSETS
	tips    []string

	db    *database
	group *errgroup.Group // of all that must stop before Postgres does
}

func (c *Dev) Run(ctx context.Context) error {
	err := c.run(ctx)
	if err != nil && ctx.Err() != nil {
		return errors.New("interrupted before the sample payments were done")
	}
	return err
}

func (c *Dev) run(ctx context.Context) error {
	if c.LedgerTime < time.Millisecond {
		return badSetting("--ledger-time", "it must be at least 1ms")
	}
	logSettings{LogLevel: c.LogLevel}.startLogging()
	listener, err := listen(ctx, "127.0.0.1", c.Port, "PORT")
	if err != nil {
		return err
	}
	fmt.Println("Starting Souk on a throwaway Postgres.")
	db, err := embedded.Scratch(ctx)
	if err != nil {
		return fmt.Errorf("cannot run Postgres: %w", err)
	}
	defer db.Close()
	d := &devRun{Market: demo.Market{URL: "http://" + listener.Addr().String(), Out: os.Stdout}, dir: db.Dir()}

	// The network outlives the service, which needs it to finish settlements in flight.
	chainCtx, stopChain := context.WithCancel(context.WithoutCancel(ctx))
	defer stopChain()
	if c.Testnet {
		err = d.useTestnet(c.TestnetRPCURL)
	} else {
		err = d.useSandbox(chainCtx, c.LedgerTime)
	}
	if err != nil {
		return err
	}

	s, err := d.newService(ctx, db.URL())
	if err != nil {
		return err
	}
	defer s.close()
	return d.run(ctx, s, listener, c.Exit)
}

// newService is souk serve, with the developer's own database, keys and networks overridden.
func (d *devRun) newService(ctx context.Context, databaseURL string) (*service, error) {
	sponsor, payer := keypair.MustRandom(), keypair.MustRandom()
	for _, key := range []*keypair.Full{sponsor, payer} {
		if err := d.Open(ctx, key.Address()); err != nil {
			return nil, fmt.Errorf("cannot fund an account through TESTNET_RPC_URL: %w", err)
		}
	}
	flags := []string{
		"--database-url", databaseURL, "--data-dir", d.dir, "--host=127.0.0.1", "--roles=facilitator,discovery,worker",
		"--networks=testnet", "--testnet-rpc-url", d.rpcURL, "--testnet-assets", d.assets,
		"--testnet-sponsor-secret", sponsor.Seed(), "--testnet-require-api-key=false", "--testnet-channel-count=64",
		"--bazaar-enabled", "--discovery-allow-loopback",
		// Every sample shares one host and one buyer.
		"--origin-checks-per-host-per-minute=600", "--bazaar-max-new-listings-per-payer-per-hour=1000",
	}
	if d.sandbox != nil {
		flags = append(flags, d.prepaidFlags()...)
	}
	settings := new(Serve)
	if _, err := parse(settings, flags); err != nil {
		return nil, err
	}
	settings.dev = pages.Dev{Program: program(), PayerFile: d.payerFile()}
	if d.sandbox != nil {
		settings.dev.RPCURL = d.rpcURL // any other RPC's address may hold a key
	}
	s, err := newService(ctx, settings)
	if err != nil {
		return nil, err
	}
	d.db = s.db
	d.Buyer = &buyer.Buyer{
		Key: payer, Max: "10",
		Chains: []buyer.Chain{{Network: stellar.Testnet, RPC: s.chains[0].rpc, Assets: s.chains[0].assets}},
	}
	return s, nil
}

func (d *devRun) run(ctx context.Context, s *service, listener net.Listener, exit bool) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	d.group = group
	group.Go(func() error { return s.run(ctx, listener) })
	group.Go(func() error {
		if err := d.show(ctx); err != nil {
			return err
		}
		if exit {
			fmt.Println("\nEvery sample payment settled and was listed.")
			stop()
		} else {
			d.printTips()
		}
		return nil
	})
	return group.Wait()
}

func (d *devRun) printTips() {
	fmt.Printf("\nSouk is serving. Open %s to browse the catalog, or try in another terminal:\n%s\n", d.URL, strings.Join(d.tips, ""))
	if d.sandbox != nil {
		fmt.Printf("To try your own seller or buyer, use %s as its facilitator and %s as its RPC.\n"+
			"%[2]s/faucet?addr=ADDRESS&amount=100 opens an account with USDC.\n\n", d.URL, d.rpcURL)
	}
	fmt.Println("Ctrl-C stops it and keeps nothing.")
}

func (d *devRun) show(ctx context.Context) error {
	if err := os.WriteFile(d.payerFile(), []byte(d.Buyer.Key.Seed()), 0o600); err != nil {
		return err
	}
	if err := d.AwaitReady(ctx); err != nil {
		return err
	}
	listing, err := d.Trade(ctx)
	if err != nil {
		return err
	}
	d.suggest("Search", "search", "--url", d.URL, "weather forecast")
	d.suggest("Pay", "pay", listing.Resource)
	d.suggest("See why a resource is listed or not", "check", "--url", d.URL, listing.Resource)
	d.suggest("Audit a listing's history", "audit", "--url", d.URL, "--state", filepath.Join(d.dir, "audit"), listing.ID)
	if d.sandbox == nil {
		return nil
	}
	if err := d.showGateway(ctx); err != nil {
		return err
	}
	return d.showPrepaid(ctx)
}

func (d *devRun) showGateway(ctx context.Context) error {
	stall, err := gatewaydemo.Open(ctx, &d.Market, d.db.url)
	if err != nil {
		return fmt.Errorf("start the sample gateway: %w", err)
	}
	d.group.Go(func() error { return stall.Serve(ctx) })
	d.suggest("Buy a job from the gateway", "pay", "--dev", "--data-dir", d.dir, stall.JobsURL, "--data", `{"text":"one two three"}`)
	d.suggest("Verify the gateway against Provider Standard v1", "check", "--dev", "--pay", stall.ManifestURL)
	return stall.Show(ctx, filepath.Join(d.dir, "jobs"))
}

// suggest adds a command to those printed at the end, with the settings it needs to work as pasted.
func (d *devRun) suggest(purpose string, args ...string) {
	var words []string
	if args[0] != "search" {
		words = append(words, "TESTNET_RPC_URL="+terminal.Quote(d.rpcURL))
		if d.sandbox == nil {
			words = append(words, "TESTNET_ASSETS="+d.assets)
		}
	}
	if args[0] == "pay" || slices.Contains(args, "--pay") {
		words = append(words, "SOUK_PAYER_SECRET_FILE="+terminal.Quote(d.payerFile()))
	}
	words = append(words, program())
	for _, arg := range args {
		words = append(words, terminal.Quote(arg))
	}
	d.tips = append(d.tips, fmt.Sprintf("\n  # %s\n  %s\n", purpose, strings.Join(words, " ")))
}

func (d *devRun) payerFile() string { return filepath.Join(d.dir, "payer") }

// program returns the shell's words that start souk as this process was started.
func program() string {
	// go run starts a binary from its build folder.
	if strings.Contains(os.Args[0], "go-build") {
		return "go run ./cmd/souk"
	}
	return terminal.Quote(os.Args[0])
}
