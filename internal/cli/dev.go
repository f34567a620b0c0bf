package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"
	"golang.org/x/sync/errgroup"

	"github.com/souk402/souk/discovery/pages"
	"github.com/souk402/souk/facilitator/batch"
	"github.com/souk402/souk/facilitator/upto"
	"github.com/souk402/souk/internal/app"
	"github.com/souk402/souk/internal/demo"
	"github.com/souk402/souk/internal/gateway"
	"github.com/souk402/souk/internal/platform/postgres/embedded"
	"github.com/souk402/souk/internal/platform/privatefile"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/wallet"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/stellar"
)

// Dev holds the flags of souk dev.
type Dev struct {
	Port       uint16        `env:"PORT" default:"8080" help:"Port to serve on, at 127.0.0.1."`
	Exit       bool          `help:"End after the sample payments, with status 0 only if they settled and were listed."`
	LedgerTime time.Duration `default:"1s" help:"How often the sandbox closes a ledger."`
	LogLevel   slog.Level    `env:"LOG_LEVEL" default:"warn" help:"debug, info, warn or error."`

	Testnet       bool           `help:"Use the public testnet in place of the sandbox, paying in XLM from Friendbot."`
	TestnetRPCURL setting.Secret `name:"testnet-rpc-url" env:"TESTNET_RPC_URL" default:"${testnet_rpc}" help:"The RPC that --testnet uses."`
}

// A devRun is one run of souk dev. Nothing of it outlives the process.
type devRun struct {
	demo.Market
	sandbox *sandbox.Network // nil on the public testnet
	storage app.Storage
	rpcURL  string
	assets  string // as in TESTNET_ASSETS
	tips    []string
}

// Run runs the command.
func (c *Dev) Run(ctx context.Context) error {
	err := c.run(ctx)
	if err != nil && ctx.Err() != nil {
		return errors.New("interrupted before the sample payments were done")
	}
	return err
}

func (c *Dev) run(ctx context.Context) error {
	if c.LedgerTime < time.Millisecond {
		return setting.Errorf("--ledger-time", "it must be at least 1ms")
	}
	app.Logging{LogLevel: c.LogLevel}.StartLogging()
	listener, err := app.Listen(ctx, "127.0.0.1", c.Port, "PORT")
	if err != nil {
		return err
	}
	fmt.Println("Starting Souk on a throwaway Postgres.")
	db, err := embedded.Scratch(ctx)
	if err != nil {
		return fmt.Errorf("cannot run Postgres: %w", err)
	}
	defer db.Close()
	d := &devRun{Market: demo.Market{URL: "http://" + listener.Addr().String(), Out: os.Stdout}, storage: app.Storage{DatabaseURL: setting.Secret(db.URL()), DataDir: db.Dir()}}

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

	s, err := d.newService(ctx)
	if err != nil {
		return err
	}
	defer s.Close()
	if d.GatewayPool, err = gateway.OpenSchema(ctx, db.URL(), app.CommandConnections); err != nil {
		return err
	}
	defer d.GatewayPool.Close()
	return d.run(ctx, s, listener, c.Exit)
}

// newService builds the service from the environment's settings, but never with the developer's own database, keys or networks.
func (d *devRun) newService(ctx context.Context) (*app.Service, error) {
	sponsor, payer := keypair.MustRandom(), keypair.MustRandom()
	for _, key := range []*keypair.Full{sponsor, payer} {
		if err := d.Open(ctx, key.Address()); err != nil {
			return nil, fmt.Errorf("cannot fund an account through TESTNET_RPC_URL: %w", err)
		}
	}
	s := new(app.Settings)
	if _, err := parse(s, nil); err != nil {
		return nil, err
	}
	s.Storage = d.storage
	s.Host, s.Roles, s.BazaarEnabled = "127.0.0.1", []string{app.RoleFacilitator, app.RoleDiscovery, app.RoleWorker}, true
	s.Networks, s.TestnetRPCURL, s.TestnetAssets = []stellar.Network{stellar.Testnet}, setting.Secret(d.rpcURL), d.assets
	testnet := &s.Payments.Testnet
	testnet.SponsorSecret, testnet.RequireAPIKey, testnet.ChannelCount = setting.Secret(sponsor.Seed()), nil, 64
	testnet.SettlingSecret = ""
	// Every sample is on one loopback host, and has one buyer.
	s.AllowLoopback, s.ChecksPerHost, s.ListingsPerPayer = true, 600, 1000
	s.Dev = pages.Dev{Program: program(), PayerFile: d.payerFile()}
	if d.sandbox != nil {
		s.Dev.RPCURL = d.rpcURL // Any other RPC's URL may hold an API key, so the pages do not show it.
		// Deploying the contracts would take several ledgers.
		d.sandbox.Install(sponsor.Address(), upto.Scheme{}.Wasm())
		d.sandbox.Install(sponsor.Address(), batch.Scheme{}.Wasm())
		s.Channels.RedeemEverySeconds = 2 // so that a seller sees its money and its listing
		treasury, p := keypair.MustRandom(), &s.Prepaid
		d.sandbox.Mint(d.sandbox.USDC(), treasury.Address(), 0)
		p.PrepaidEnabled, p.PrepaidNetwork, p.PrepaidAsset, p.PrepaidPublicURL = true, stellar.Testnet, "USDC", d.URL
		p.PrepaidTreasurySecret, p.ReceiptSigningSecret = setting.Secret(treasury.Seed()), setting.Secret(rand.Text()+rand.Text())
	}

	chain, err := s.Chain(stellar.Testnet)
	if err != nil {
		return nil, err
	}
	d.Buyer = &buyer.Buyer{
		Signer: buyer.KeySigner{Key: payer}, Max: "10",
		Chains: []buyer.Chain{{Network: stellar.Testnet, RPC: chain.RPC, Assets: chain.Assets}},
	}
	return app.New(ctx, s)
}

func (d *devRun) run(ctx context.Context, s *app.Service, listener net.Listener, exit bool) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	d.Group = group
	group.Go(func() error { return s.Run(ctx, listener) })
	group.Go(func() error {
		if err := d.show(ctx); err != nil {
			return err
		}
		if !exit {
			return d.printTips()
		}
		fmt.Println("\nEvery sample payment settled and was listed.")
		stop()
		return nil
	})
	return group.Wait()
}

func (d *devRun) show(ctx context.Context) error {
	// The wallet holds the buyer's key. It is made in a folder of its own, so that only souk mcp is held to its limits.
	if err := wallet.At(d.agentDir()).Create(d.Buyer.Signer.(buyer.KeySigner).Key); err != nil {
		return err
	}
	if err := d.AwaitReady(ctx); err != nil {
		return err
	}
	var listing *demo.Listing
	var meteredURL, tickerURL, jobsURL, manifestURL, agentURL string
	trade := func(m *demo.Market) (err error) { listing, err = m.Trade(ctx); return err }
	var others []demo.Show
	if d.sandbox != nil {
		journal := filepath.Join(d.storage.DataDir, "jobs")
		others = []demo.Show{
			func(m *demo.Market) (err error) { meteredURL, err = m.ShowMetered(ctx); return err },
			func(m *demo.Market) (err error) { tickerURL, err = m.ShowChannel(ctx); return err },
			func(m *demo.Market) (err error) { jobsURL, manifestURL, err = m.ShowGateway(ctx, journal); return err },
			func(m *demo.Market) (err error) {
				if agentURL, err = m.ShowPrepaid(ctx); err != nil {
					return fmt.Errorf("prepaid sample: %w", err)
				}
				return nil
			},
		}
	}
	if err := d.Together(trade, others...); err != nil {
		return err
	}

	d.suggest("Search", "search", "--url", d.URL, "weather forecast")
	d.suggest("Pay", "pay", listing.Resource)
	d.suggest("See why a resource is listed or not", "check", "--url", d.URL, listing.Resource)
	d.suggest("Audit a listing's history", "audit", "--url", d.URL, "--state", filepath.Join(d.storage.DataDir, "audit"), listing.ID)
	if err := privatefile.Create(d.sellerFile(), []byte(d.FirstPayee.Seed()+"\n")); err != nil {
		return err
	}
	d.suggest("See a sample seller's books", "sales", "--url", d.URL)
	if d.sandbox == nil {
		return nil
	}
	d.suggest("Pay for only what you use", "pay", meteredURL+"?words=3")
	d.suggest("Open a payment channel for the agent below", "wallet", "channel", "open", "--data-dir", d.agentDir(), "--deposit", "0.1", tickerURL)
	d.suggest("Buy a job from the gateway", "pay", "--dev", "--data-dir", d.storage.DataDir, jobsURL, "--data", `{"text":"one two three"}`)
	d.suggest("Verify the gateway against Provider Standard v1", "check", "--dev", "--pay", manifestURL)
	d.suggest("Hire an A2A agent from the prepaid balance", "pay", "--url", d.URL, "--a2a", "hello, souk", agentURL)
	return nil
}

func (d *devRun) agentDir() string { return filepath.Join(d.storage.DataDir, "agent") }

func (d *devRun) sellerFile() string { return filepath.Join(d.storage.DataDir, "seller.key") }

func (d *devRun) payerFile() string { return wallet.At(d.agentDir()).KeyFile() }
