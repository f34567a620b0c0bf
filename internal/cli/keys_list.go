package cli

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/internal/books"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/platform/spreadsheet"
	"github.com/souk402/souk/internal/platform/terminal"
	"github.com/souk402/souk/sdk/stellar"
)

type keysListCmd struct {
	Since string `placeholder:"DATE" help:"The first UTC day to count: a date such as 2026-01-31, today or yesterday. Unset, all days count."`
	Until string `placeholder:"DATE" help:"The last UTC day to count. By default, today."`
	CSV   bool   `help:"Print CSV, for billing."`
}

func (c *keysListCmd) Run(ctx context.Context, keys *Keys) error {
	first, last, err := parseDays(c.Since, c.Until, time.Now())
	switch {
	case err != nil:
		return err
	case c.CSV && keys.JSON:
		return setting.Errorf("--csv and --json", "choose one")
	case first.After(last):
		return setting.Errorf("--since", "it is after --until")
	}
	return keys.WithDatabase(ctx, func(pool *pgxpool.Pool) error {
		bills, err := facilitator.Bills(ctx, pool, first, last)
		if err != nil {
			return err
		}
		for i, b := range bills {
			if bills[i].VoucherCalls, err = books.VoucherCalls(ctx, pool, b.Network, b.Subject, first, last); err != nil {
				return err
			}
		}
		switch {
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
	rows := [][]string{{"name", "subject", "owner", "network", "created", "revoked", "settled_payments", "failed_payments", "reserved_fee_xlm", "voucher_calls"}}
	for _, b := range bills {
		revoked := ""
		if b.RevokedAt != nil {
			revoked = b.RevokedAt.UTC().Format(time.DateOnly)
		}
		rows = append(rows, []string{
			b.Name, b.Subject, b.Owner, b.Network, b.CreatedAt.UTC().Format(time.DateOnly), revoked,
			strconv.FormatInt(b.Settled, 10), strconv.FormatInt(b.Failed, 10), stellar.FormatXLM(b.Fees), strconv.FormatInt(b.VoucherCalls, 10),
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
	fmt.Fprintln(table, "NAME\tSUBJECT\tNETWORK\tPER MINUTE\tXLM PER HOUR\tSETTLED\tFAILED\tXLM RESERVED\tVOUCHER CALLS\tSTATE")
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
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%d\t%d\t%s\t%d\t%s\n",
			terminal.Text(b.Name), b.Subject, b.Network, rate, budget, b.Settled, b.Failed, stellar.FormatXLM(b.Fees), b.VoucherCalls, state)
	}
	return table.Flush()
}
