package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/souk402/souk/internal/books"
	"github.com/souk402/souk/internal/platform/shorten"
	"github.com/souk402/souk/internal/platform/terminal"
)

func (r salesReport) print(out io.Writer, onlyUncollected bool) error {
	w := newTable(out)
	row := func(cells ...any) {
		texts := make([]string, len(cells))
		for i, cell := range cells {
			texts[i] = terminal.Text(fmt.Sprint(cell))
		}
		fmt.Fprintln(w, strings.Join(texts, "\t"))
	}
	table := func(rows int, header ...any) {
		if rows > 0 {
			row()
			row(header...)
		}
	}
	resource := func(s books.Sale) string {
		text := cmp.Or(strings.TrimSpace(s.Operation+" "+s.Resource), books.UnnamedRoute)
		if s.Calls > 1 {
			text += fmt.Sprintf(" (%d calls)", s.Calls)
		}
		if s.State == books.Forfeited {
			text += ", for " + r.Assets.Format(s.Asset, s.Forfeited) + " that never arrived"
		}
		return text
	}

	row(fmt.Sprintf("Sales of %s on %s, from %s to %s (UTC)", r.Seller, r.Network, r.Since, r.Until))
	if len(r.Total) == 0 {
		row("No money arrived.")
	} else if onlyUncollected && len(r.Uncollected) == 0 {
		row("Every one was collected.")
	}
	if !onlyUncollected {
		table(len(r.Unredeemed), "CALLS", "EARNED IN PAYMENT CHANNELS, NOT YET REDEEMED")
		for _, sum := range r.Unredeemed {
			row(sum.Sales, r.Assets.Format(sum.Asset, sum.Amount))
		}
		table(len(r.Days), "DAY", "SALES", "AMOUNT")
		for _, sum := range slices.Concat(r.Days, r.Total) {
			row(cmp.Or(sum.Day, "Total"), sum.Sales, r.Assets.Format(sum.Asset, sum.Amount))
		}
		table(len(r.Routes), "SALES", "AMOUNT", "NAMED BY", "ROUTE")
		for _, sum := range r.Routes {
			row(sum.Sales, r.Assets.Format(sum.Asset, sum.Amount), sum.NamedBy, sum.Route)
		}
	}
	table(len(r.Sales), "TIME", "AMOUNT", "STATE", "PAYER", "TRANSACTION", "NAMED BY", "RESOURCE")
	for _, s := range r.Sales {
		row(s.Time.Format(time.DateTime), r.Assets.Format(s.Asset, s.Amount), s.State, shorten.Middle(s.Payer, 10), shorten.Middle(s.Transaction, 10), s.NamedBy, resource(s))
	}
	if r.MoreSales {
		row("There are more: add --limit 0 or --csv.")
	}
	table(len(r.Uncollected), "Paid, but not collected. Run `souk sales close ID` before you refund one.")
	table(len(r.Uncollected), "ID", "TIME", "AMOUNT", "STATE", "PAYER", "RESOURCE")
	for _, s := range r.Uncollected {
		row(s.ID, s.Time.Format(time.DateTime), r.Assets.Format(s.Asset, s.Amount), s.State, s.Payer, resource(s))
	}
	if r.MoreUncollected {
		row("There are more: add --uncollected.")
	}
	table(1, "Your books' page, for anyone who has this link until "+r.LinkExpiresAt.Format("15:04 UTC")+":")
	row(r.Link)
	return w.Flush()
}
