package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/platform/spreadsheet"
	"github.com/souk402/souk/internal/platform/terminal"
	"github.com/souk402/souk/sdk/stellar"
)

type keysListCmd struct {
	Since time.Time `format:"2006-01-02" placeholder:"DATE" help:"The first UTC day to count, as YYYY-MM-DD. Unset, all days count."`
	Until time.Time `format:"2006-01-02" placeholder:"DATE" help:"The last UTC day to count."`
	CSV   bool      `help:"Print CSV, for billing."`
}

func (c *keysListCmd) Run(ctx context.Context, keys *Keys) error {
	last := cmp.Or(c.Until, time.Date(9999, time.December, 31, 0, 0, 0, 0, time.UTC))
	switch {
	case c.CSV && keys.JSON:
		return setting.Errorf("--csv and --json", "choose one")
	case c.Since.After(last):
		return setting.Errorf("--since", "it is after --until")
	}
	return keys.WithDatabase(ctx, func(pool *pgxpool.Pool) error {
		switch bills, err := facilitator.Bills(ctx, pool, c.Since, last); {
		case err != nil:
			return err
		case keys.JSON:
			return printJSON(bills)
		case c.CSV:
			return printBillsCSV(bills)
		default:
			return printBills(bills)
		}
	})
}

func printBillsCSV(bills []facilitator.Bill) error {
	rows := [][]string{{"name", "subject", "owner", "network", "created", "revoked", "settled_payments", "failed_payments", "reserved_fee_xlm"}}
	for _, b := range bills {
		revoked := ""
		if b.RevokedAt != nil {
			revoked = b.RevokedAt.UTC().Format(time.DateOnly)
		}
		rows = append(rows, []string{
			b.Name, b.Subject, b.Owner, b.Network, b.CreatedAt.UTC().Format(time.DateOnly), revoked,
			strconv.FormatInt(b.Settled, 10), strconv.FormatInt(b.Failed, 10), stellar.FormatXLM(b.Fees),
		})
	}
	return spreadsheet.WriteCSV(os.Stdout, rows)
}

func printBills(bills []facilitator.Bill) error {
	if len(bills) == 0 {
		fmt.Println("There are no keys. Make one with: souk keys create NAME")
		return nil
	}
	table := newTable(os.Stdout)
	fmt.Fprintln(table, "NAME\tSUBJECT\tNETWORK\tPER MINUTE\tXLM PER HOUR\tSETTLED\tFAILED\tXLM RESERVED\tSTATE")
	for _, b := range bills {
		rate, budget, state := "-", "-", "created "+b.CreatedAt.UTC().Format(time.DateOnly)
		if b.RatePerMinute > 0 {
			rate = strconv.Itoa(b.RatePerMinute)
		}
		if b.HourlyFeeBudget > 0 {
			budget = stellar.FormatXLM(b.HourlyFeeBudget)
		}
		if b.RevokedAt != nil {
			state = "revoked " + b.RevokedAt.UTC().Format(time.DateOnly)
		}
		if b.Owner != "" {
			state += ", self-service key of " + b.Owner
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%d\t%d\t%s\t%s\n",
			terminal.Text(b.Name), b.Subject, b.Network, rate, budget, b.Settled, b.Failed, stellar.FormatXLM(b.Fees), state)
	}
	return table.Flush()
}
