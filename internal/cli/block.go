package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/internal/app"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/terminal"
	"github.com/souk402/souk/internal/webhooks"
)

// Block holds the flags of souk block.
type Block struct {
	Target string `arg:"" optional:"" help:"A listing's id, a host (with its subdomains), or an account. Leave it out to list the blocks."`
	Reason string `default:"The operator blocked this listing." help:"Written in each listing's history, where it is public for good."`
	Lift   bool   `help:"Lift the block. Each listing returns once its origin confirms it."`

	app.Storage `embed:""`
	outputFlags `embed:""`
}

// Run runs the command.
func (c *Block) Run(ctx context.Context) error {
	block, err := c.block()
	if err != nil {
		return err
	}
	return c.WithDatabase(ctx, func(pool *pgxpool.Pool) error {
		queue, err := jobs.NewClient(pool)
		if err != nil {
			return err
		}
		catalog := bazaar.New(pool, queue, nil, bazaar.Config{OnTransition: webhooks.EnqueueListings})
		if c.Target == "" {
			return c.list(ctx, catalog)
		}

		change, summary := catalog.Block, "Blocked the %s %s. Listings withdrawn: %d\n"
		if c.Lift {
			change, summary = catalog.Unblock, "Lifted the block of the %s %s. Listings freed: %d\n"
		}
		ids, err := change(ctx, block)
		switch {
		case err != nil:
			return fmt.Errorf("the %s %s: %w", block.Scope, block.Target, err)
		case c.JSON:
			return printJSON(struct {
				Scope    bazaar.Scope `json:"scope"`
				Target   string       `json:"target"`
				Listings []uuid.UUID  `json:"listings"`
			}{block.Scope, block.Target, ids})
		}
		fmt.Printf(summary, block.Scope, block.Target, len(ids))
		for _, id := range ids {
			fmt.Println(" ", id)
		}
		if block.Scope == bazaar.ScopeAccount && !c.Lift {
			fmt.Println("Within two seconds, no replica sponsors its new payments or sells its prepaid tools.")
		}
		return nil
	})
}

func (c *Block) block() (bazaar.Block, error) {
	const maxReasonChars = 300
	reason := strings.TrimSpace(c.Reason)
	switch {
	case c.Target == "" && c.Lift:
		return bazaar.Block{}, errors.New("--lift needs the listing's id, host or account that is blocked")
	case c.Target == "":
		return bazaar.Block{}, nil
	case reason == "" || utf8.RuneCountInString(reason) > maxReasonChars || !utf8.ValidString(reason) || strings.ContainsFunc(reason, unicode.IsControl):
		return bazaar.Block{}, fmt.Errorf("--reason must be one line of 1 to %d characters", maxReasonChars)
	}
	block, err := bazaar.ParseBlock(c.Target)
	if err != nil {
		return bazaar.Block{}, fmt.Errorf("cannot block %q: %w", c.Target, err)
	}
	block.Reason = reason
	return block, nil
}

func (c *Block) list(ctx context.Context, catalog *bazaar.Catalog) error {
	blocks, err := catalog.Blocks(ctx)
	switch {
	case err != nil:
		return err
	case c.JSON:
		return printJSON(blocks)
	case len(blocks) == 0:
		fmt.Println("Nothing is blocked.")
	}
	for _, block := range blocks {
		fmt.Printf("%s  %-7s  %s  %s\n", block.CreatedAt.UTC().Format(time.DateOnly), block.Scope, block.Target, terminal.Text(block.Reason))
	}
	return nil
}
