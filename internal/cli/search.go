package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/internal/platform/terminal"
	"github.com/souk402/souk/sdk/bazaar"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// Search holds the flags of souk search.
type Search struct {
	Text []string `arg:"" help:"What you need, best in English, such as: weather forecast under 1 cent."`

	Network  stellar.Network `help:"Only on this network: testnet or pubnet."`
	Type     *string         `enum:"http,mcp" help:"Only this kind of resource: http or mcp."`
	Asset    string          `help:"Only payable in this token: a contract, or a symbol such as USDC."`
	MaxPrice string          `help:"The most that a call may cost: in units of --asset, or else in US dollars."`
	PayTo    string          `help:"Only from this seller's address."`
	Limit    uint            `default:"10" help:"Results to show, at most 50."`
	Cursor   string          `help:"Continue an earlier search."`

	clientFlags `embed:""`
}

// Run runs the command.
func (c *Search) Run(ctx context.Context) error {
	query := bazaar.Query{Network: c.Network.ID, Asset: c.Asset, MaxPrice: c.MaxPrice, PayTo: c.PayTo, Limit: int(min(c.Limit, math.MaxInt32)), Cursor: c.Cursor, Weak: true}
	if c.Type != nil {
		query.Type = *c.Type
	}
	found, err := bazaar.Client{URL: c.URL}.Search(ctx, strings.Join(c.Text, " "), query)
	if err != nil {
		return c.service().Explain(err)
	}
	if c.JSON {
		return printJSON(found.JSON)
	}
	_, err = io.WriteString(os.Stdout, describeFound(found, c.Cursor == ""))
	return err
}

// describeFound formats search results. They may come from another Bazaar, which sends no souk fields.
func describeFound(found bazaar.SearchPage, firstPage bool) string {
	var out strings.Builder
	line := func(indent, format string, args ...any) {
		out.WriteString(indent + terminal.Text(fmt.Sprintf(format, args...)) + "\n")
	}
	firstWeak := slices.IndexFunc(found.Resources, func(item bazaar.Item) bool { return item.Souk.Match == bazaar.MatchWeak })
	for i, item := range found.Resources {
		if i == firstWeak {
			out.WriteString("--- " + discovery.WeakNotice(i > 0 || !firstPage) + "\n\n")
		}
		facts := item.Souk
		line("", "%s %s", cmp.Or(facts.Method, strings.TrimSpace(item.Type+" "+facts.ToolName)), item.Resource)
		if about := strings.Trim(item.ServiceName+": "+item.Description, ": "); about != "" {
			line("  ", "> %s", about)
		}
		if facts.ExampleURL != "" {
			line("  ", "for example %s", facts.ExampleURL)
		}
		for i, accept := range item.Accepts {
			var known bazaar.OptionFacts
			if i < len(facts.Options) {
				known = facts.Options[i]
			}
			price := cmp.Or(known.Price, x402.PriceText(accept.Scheme, accept.Amount+" base units of "+accept.Asset)) + x402.InstantNote(accept.Scheme)
			if known.Receivable != nil && !*known.Receivable {
				price += " (the seller cannot receive it)"
			}
			line("  ", "%s on %s", price, accept.Network)
		}
		for _, other := range facts.OtherOptions {
			line("  ", "WARNING: its 402 can also pay %s on %s, who is not the listed payee; `souk pay LISTING-ID` never does", other.PayTo, other.Network)
		}
		for _, listing := range facts.Listings {
			line("  ", "listing %s: %s, settlements: %d", listing.ID, listing.Trust, listing.Settlements)
		}
		if facts.Unconfirmed {
			line("  ", "UNCONFIRMED: no server has confirmed this description")
		}
		out.WriteString("\n")
	}
	if len(found.Resources) == 0 {
		line("", "Nothing fits. Loosen any filters, or try other words, best in English.")
	}
	if len(found.Souk.Recognised) > 0 {
		line("", "Read as filters: %s", strings.Join(found.Souk.Recognised, ", "))
	}
	for _, ignored := range found.Souk.Ignored {
		if ignored.Reason == string(discovery.NoCurrency) {
			line("", "No price limit was set by %q, which names no known currency.", ignored.Value)
		} else {
			line("", "Not applied, because a flag sets that filter: %s=%s", ignored.Filter, ignored.Value)
		}
	}
	if found.PartialResults {
		line("", "Results may be missing: %s.", cmp.Or(discovery.Degradation(found.Souk.Degraded).Explain(), "the ranking was cut"))
	}
	if cursor := found.Pagination.Cursor; cursor != "" {
		line("", "For more, add --cursor=%s", terminal.Quote(cursor))
	}
	return strings.TrimRight(out.String(), "\n") + "\n"
}
