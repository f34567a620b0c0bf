package cli

import (
	"context"
	"errors"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk402/souk/internal/agent"
	"github.com/souk402/souk/internal/app"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/sdk/buyer"
)

// MCP holds the flags of souk mcp.
type MCP struct {
	PayerSecret setting.Secret `env:"SOUK_PAYER_SECRET" help:"A secret key to pay with in place of the wallet's. The wallet's limits still apply."`

	chainFlags  `embed:""`
	clientFlags `embed:""`
}

// Run runs the command.
func (c *MCP) Run(ctx context.Context) error {
	chains, err := c.configuredChains()
	if err != nil {
		return err
	}
	if err := c.checkSecure(c.PubnetRPCURL != ""); err != nil {
		return err
	}
	w, dir, err := c.wallet()
	if err != nil {
		return err
	}
	err = agent.Serve(ctx, agent.Config{
		BazaarURL: c.URL, Chains: chains, Wallet: w, DataDir: dir, Version: app.Version(),
		Signer: func() (buyer.KeySigner, error) {
			key, err := findKey(c.PayerSecret, w)
			return buyer.KeySigner{Key: key}, err
		},
	}, &mcp.StdioTransport{})
	if errors.Is(err, context.Canceled) {
		return nil // A signal is how a client stops its server.
	}
	return err
}
