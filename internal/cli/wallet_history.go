package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/platform/spreadsheet"
	"github.com/souk402/souk/internal/platform/terminal"
)

type walletHistoryCmd struct {
	CSV bool `help:"Print CSV."`

	walletFlags `embed:""`
}

func (c *walletHistoryCmd) Run(ctx context.Context) error {
	if c.CSV && c.JSON {
		return setting.Errorf("--csv and --json", "choose one")
	}
	w, _, err := c.open()
	if err != nil {
		return err
	}
	chains, err := c.configuredChains()
	if err != nil {
		return err
	}
	for _, chain := range chains {
		if err := w.Reconcile(ctx, chain); err != nil {
			tell("Some payments stay pending, because the chain cannot be read: " + err.Error())
		}
	}
	payments, err := w.History()
	switch {
	case err != nil:
		return err
	case c.JSON:
		return printJSON(payments)
	case c.CSV:
		rows := [][]string{{"time", "status", "price", "symbol", "resource", "method", "tool", "payTo", "transaction", "network", "asset", "ceiling"}}
		for _, p := range payments {
			amount, symbol, _ := strings.Cut(p.Price, " ")
			ceiling, _, _ := strings.Cut(p.Ceiling, " ")
			rows = append(rows, []string{
				p.Time.Format(time.RFC3339), string(p.Status), amount, symbol, p.Resource, p.Method, p.Tool, p.PayTo.String(), p.Transaction, p.Network.ID, p.Asset.String(), ceiling,
			})
		}
		return spreadsheet.WriteCSV(os.Stdout, rows)
	case len(payments) == 0:
		fmt.Println("Nothing has been bought.")
		return nil
	}
	table := newTable(os.Stdout)
	fmt.Fprintln(table, "TIME\tSTATUS\tPRICE\tNETWORK\tBOUGHT\tFROM\tTRANSACTION")
	for _, p := range payments {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n", p.Time.Local().Format(time.DateTime+" MST"), p.Status, terminal.Text(p.Cost()), p.Network.Name(),
			terminal.Text(cmp.Or(p.Tool, p.Method)+" "+p.Resource), p.PayTo, p.Transaction)
	}
	return table.Flush()
}
