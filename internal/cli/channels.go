package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/internal/app"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/sdk/stellar"
)

// Channels holds the subcommands of souk channels.
type Channels struct {
	Show  channelsShowCmd  `cmd:"" default:"withargs" help:"Show the sponsor and its channels."`
	Grow  channelsGrowCmd  `cmd:"" help:"Open channels until there are COUNT. Running replicas use them at once."`
	Close channelsCloseCmd `cmd:"" help:"Close channels and return their XLM to the sponsor."`
}

type channelFlags struct {
	Network *stellar.Network `help:"testnet or pubnet. Needed when NETWORKS has both."`

	outputFlags        `embed:""`
	app.Storage        `embed:"" group:"Service"`
	app.ServedNetworks `embed:"" group:"Networks"`
	Payments           facilitator.Settings `embed:"" group:"Payments"`
}

type channelsShowCmd struct {
	channelFlags `embed:""`
}

func (c *channelsShowCmd) Run(ctx context.Context) error {
	return c.withSponsor(ctx, func(*sponsor.Sponsor) error { return nil })
}

type channelsGrowCmd struct {
	Count uint16 `arg:"" help:"How many channels to have. Each locks 1 XLM."`

	channelFlags `embed:""`
}

func (c *channelsGrowCmd) Run(ctx context.Context) error {
	if c.Count < 1 || c.Count > sponsor.MaxChannels {
		return setting.Errorf("COUNT", "choose from 1 to %d", sponsor.MaxChannels)
	}
	return c.withSponsor(ctx, func(s *sponsor.Sponsor) error {
		tell("Opening channels, up to 100 a ledger.")
		return s.Grow(ctx, int(c.Count))
	})
}

type channelsCloseCmd struct {
	Keep uint16 `xor:"extent" required:"" help:"How many channels to leave open."`
	All  bool   `xor:"extent" required:"" help:"Close them all. No payment settles until some are grown again."`

	channelFlags `embed:""`
}

func (c *channelsCloseCmd) Run(ctx context.Context) error {
	return c.withSponsor(ctx, func(s *sponsor.Sponsor) error {
		tell("Closing channels, up to 19 a ledger, each once its payment has ended.")
		return s.Close(ctx, min(int(c.Keep), sponsor.MaxChannels))
	})
}

// withSponsor acts on the chosen network's sponsor, and then shows its state.
func (c *channelFlags) withSponsor(ctx context.Context, act func(*sponsor.Sponsor) error) error {
	if c.Network != nil {
		c.Networks = []stellar.Network{*c.Network}
	}
	chains, err := c.Served()
	if err != nil {
		return err
	}
	if len(chains) > 1 {
		return setting.Errorf("--network", "choose testnet or pubnet")
	}
	config, err := app.NetworkConfig(c.Payments, c.Storage, chains[0])
	if err != nil {
		return err
	}
	return c.WithDatabase(ctx, func(pool *pgxpool.Pool) error {
		s := sponsor.New(config.Network, pool, config.RPC, config.Sponsor)
		if err := act(s); err != nil {
			return err
		}
		report, err := s.Report(ctx)
		if err != nil {
			return err
		}
		if c.JSON {
			return printJSON(report)
		}
		table := newTable(os.Stdout)
		for _, finding := range s.Findings(report) {
			fmt.Fprintf(table, "%s\t%s\n", finding.Name, finding.Detail)
			if finding.Advice != "" {
				fmt.Fprintf(table, "\t%s\n", finding.Advice)
			}
		}
		return table.Flush()
	})
}
