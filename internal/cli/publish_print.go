package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/souk402/souk/internal/platform/terminal"
	"github.com/souk402/souk/internal/publish"
)

func routeCount(routes []*publish.Route) string {
	if len(routes) == 1 {
		return "1 route"
	}
	return fmt.Sprint(len(routes), " routes")
}

// printRoutes prints a table, and below it each reason once, since many routes may share one.
func printRoutes(out io.Writer, routes []*publish.Route) {
	var reasons []string
	table := newTable(out)
	fmt.Fprintln(table, "\nROUTE\tSTATE\tPRICE\tLISTING")
	for _, r := range routes {
		state, listing := string(r.State), r.Resource
		if r.Reason != "" {
			if !slices.Contains(reasons, r.Reason) {
				reasons = append(reasons, r.Reason)
			}
			state += fmt.Sprintf(" [%d]", slices.Index(reasons, r.Reason)+1)
		}
		if r.Listing != uuid.Nil {
			listing = r.Listing.String()
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", terminal.Text(r.String()), state, cmp.Or(r.Price, "-"), terminal.Text(cmp.Or(listing, "-")))
	}
	_ = table.Flush()
	fmt.Fprintln(out)
	for i, reason := range reasons {
		fmt.Fprintf(out, "[%d] %s\n", i+1, terminal.Text(reason))
	}
}

func (c *Publish) printOutcome(p *publish.Publisher, routes []*publish.Route) error {
	paid := slices.DeleteFunc(slices.Clone(routes), func(r *publish.Route) bool { return r.Transaction == "" })
	if c.JSON {
		return printJSON(map[string]any{"routes": routes, "payments": len(paid)})
	}
	printRoutes(os.Stdout, routes)
	var counts []string
	for _, state := range []publish.State{publish.Published, publish.Pending, publish.Deferred, publish.Unlisted, publish.Failed, publish.Skipped, publish.Free} {
		if n := len(publish.In(routes, state)); n > 0 {
			counts = append(counts, fmt.Sprint(n, " ", state))
		}
	}
	var spent []string
	if len(paid) > 0 {
		spent = append(spent, fmt.Sprintf("Paid for %s, priced at %s.", routeCount(paid), p.Total(paid)))
	}
	if sent := slices.DeleteFunc(slices.Clone(routes), func(r *publish.Route) bool { return !r.Unconfirmed }); len(sent) > 0 {
		spent = append(spent, fmt.Sprintf("Payment for %s, priced at %s, is unconfirmed and may yet land.", routeCount(sent), p.Total(sent)))
	}
	_, err := fmt.Printf("%s. %s\n", strings.Join(counts, ", "), cmp.Or(strings.Join(spent, " "), "Nothing was paid."))
	return err
}
