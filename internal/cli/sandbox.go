package cli

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/platform/terminal"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/sdk/stellar"
)

const (
	maxSandboxTraffic = 1000
	maxSandboxWorkers = 1000
)

// Sandbox holds the flags of souk sandbox.
type Sandbox struct {
	Listen         string          `default:"127.0.0.1:8000" placeholder:"HOST:PORT" help:"Where to serve. Port 0 picks a free one."`
	Network        stellar.Network `default:"testnet" help:"Whose passphrase and USDC to use: testnet or pubnet."`
	LedgerTime     time.Duration   `default:"1s" help:"How often a ledger closes. The real network takes 5s."`
	Latency        time.Duration   `help:"Delay added to every RPC request."`
	Pool           []uint32        `placeholder:"LAG" help:"Spread calls over nodes that at times fall this many ledgers behind. 0,3,5 is like the public testnet URL."`
	RateLimit      uint            `placeholder:"CALLS" help:"Answer 429 beyond this many calls a second."`
	Workers        uint            `placeholder:"N" help:"Work on this many calls at a time and queue the rest, as a real node with that many cores does."`
	SimulationTime time.Duration   `default:"10ms" help:"How long a simulation keeps one of those workers."`
	TLSCert        string          `name:"tls-cert" type:"path" placeholder:"FILE" help:"Serve HTTPS, and write the new certificate to this file."`
	Traffic        uint            `help:"Strangers' USDC transfers in each ledger. About 245 fill one."`
	TrafficBid     uint32          `default:"100" help:"What those transfers bid, in stroops."`

	outputFlags `embed:""`
}

// Run runs the command.
func (c *Sandbox) Run(ctx context.Context) error {
	switch {
	case c.LedgerTime < time.Millisecond:
		return setting.Errorf("--ledger-time", "it must be at least 1ms")
	case c.Latency < 0:
		return setting.Errorf("--latency", "it must not be negative")
	case c.SimulationTime < 0:
		return setting.Errorf("--simulation-time", "it must not be negative")
	case c.Workers > maxSandboxWorkers:
		return setting.Errorf("--workers", "it must be at most %d", maxSandboxWorkers)
	case slices.ContainsFunc(c.Pool, func(lag uint32) bool { return lag > sandbox.MaxPoolLag }):
		return setting.Errorf("--pool", "each lag must be at most %d ledgers", sandbox.MaxPoolLag)
	case c.Traffic > maxSandboxTraffic:
		return setting.Errorf("--traffic", "it must be at most %d", maxSandboxTraffic)
	}
	network := sandbox.New(sandbox.Config{Passphrase: c.Network.Passphrase, LedgerTime: c.LedgerTime, Latency: c.Latency})
	network.SetTraffic(int(c.Traffic), int64(c.TrafficBid))
	network.SetPool(c.Pool...)
	network.SetRateLimit(int(min(c.RateLimit, math.MaxInt32)))
	network.SetWorkers(int(c.Workers), c.SimulationTime)
	server, err := network.Listen(ctx, c.Listen, c.TLSCert)
	if err != nil {
		return err
	}
	defer server.Close()
	if err := c.announce(server.URL, network.USDC()); err != nil {
		return err
	}
	network.Run(ctx)
	return nil
}

func (c *Sandbox) announce(url, usdc string) error {
	if c.JSON {
		return printJSON(map[string]string{"url": url, "network": c.Network.ID, "usdc": usdc})
	}
	fmt.Printf("A local %s is closing a ledger every %s. Nothing is kept when it stops.\n\n", c.Network, c.LedgerTime)
	fmt.Printf("  RPC       %s=%s\n", setting.Name(c.Network.Name(), "RPC_URL"), url)
	fmt.Printf("  USDC      %s\n", usdc)
	fmt.Printf("  Faucet    %s/faucet?addr=ADDRESS&amount=100\n", url)
	if c.TLSCert != "" {
		fmt.Printf("  Trust it  NODE_EXTRA_CA_CERTS=%[1]s, SSL_CERT_FILE=%[1]s\n", terminal.Text(c.TLSCert))
	}
	return nil
}
