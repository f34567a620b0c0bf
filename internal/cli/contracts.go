package cli

import (
	"context"
	"errors"

	"github.com/souk402/souk/facilitator/sponsor"
)

// Contracts holds the subcommands of souk contracts.
type Contracts struct {
	Show   channelsShowCmd    `cmd:"" default:"withargs" help:"Show the sponsor and its contracts."`
	Deploy contractsDeployCmd `cmd:"" help:"Deploy, restore or extend each served scheme's contract, and open the settling accounts."`
}

type contractsDeployCmd struct {
	channelFlags `embed:""`
}

func (c *contractsDeployCmd) Run(ctx context.Context) error {
	return c.withSponsor(ctx, func(s *sponsor.Sponsor) error {
		if len(s.Contracts) == 0 {
			return errors.New("no scheme that is served needs a contract; add one, such as upto, to this network's SCHEMES")
		}
		tell("Deploying, one transaction a ledger.")
		return s.Deploy(ctx)
	})
}
