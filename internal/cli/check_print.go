package cli

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/timeline"
	"github.com/souk402/souk/internal/platform/terminal"
	"github.com/souk402/souk/sdk/x402"
)

func printCheckLine(label, text string) {
	if text != "" {
		fmt.Printf("  %-9s %s\n", label, terminal.Text(text))
	}
}

func printProblem(label string, p bazaar.Problem) {
	if p.Code != "" {
		printCheckLine(label, p.Error())
		printCheckLine("fix", p.Fix)
	}
}

func (c *Check) print(report bazaar.Report) {
	passed, verdict := report.Result == bazaar.Confirmed, "FAIL"
	if passed {
		verdict = "PASS"
	}
	operation := cmp.Or(c.Tool, strings.ToUpper(c.Method), http.MethodGet)
	fmt.Println(verdict, terminal.Text(operation+" "+cmp.Or(report.URL, c.Resource)))
	printProblem("problem", report.Problem)
	for _, offer := range report.Offers {
		printCheckLine("resource", offer.Resource)
		printCheckLine("about", offer.Description)
		for _, option := range offer.Accepts {
			printCheckLine("price", fmt.Sprintf("%s to %s on %s", timeline.OptionPrice(option), option.PayTo, option.Network))
		}
	}
	if len(report.Dropped) > 0 {
		printCheckLine("dropped", strings.Join(report.Dropped, ", ")+" (see the limits in docs/cataloging.md)")
	}
	for _, warning := range report.OtherWarnings() {
		printProblem("warning", warning)
	}
	for _, listing := range report.Listings {
		printListingStatus(listing)
	}
	if r := report.LastRefusal; r != nil {
		printCheckLine("refused", fmt.Sprintf("A payment at %s made no listing. %s", r.RefusedAt.Format(time.DateTime+" MST"), r.Error()))
	}
	switch {
	case !passed || slices.ContainsFunc(report.Listings, func(l bazaar.Status) bool { return l.Method+l.ToolName == operation }):
	case takesOnlyInstantPayments(report.Offers):
		printCheckLine("next", "It is listed once another account's calls have been redeemed. Offer exact too, and one payment lists it at once.")
	case c.Local:
		printCheckLine("next", "If it is not listed yet, one settled payment by another account lists it.")
	case report.LastRefusal != nil:
		printCheckLine("next", "Another settled payment tries again.")
	default:
		printCheckLine("next", "One settled payment by another account lists it.")
	}
}

func takesOnlyInstantPayments(offers []bazaar.Content) bool {
	return !slices.ContainsFunc(offers, func(offer bazaar.Content) bool {
		return slices.ContainsFunc(offer.Accepts, func(option x402.Requirements) bool { return !x402.IsInstant(option.Scheme) })
	})
}

func printListingStatus(listing bazaar.Status) {
	printCheckLine("listing", fmt.Sprintf("%s (%s on %s) is %s", listing.ID, listing.Method+listing.ToolName, listing.Network, listing.State))
	if listing.Check != nil {
		printProblem("because", listing.Check.Problem)
	}
	if listing.Recheck == nil {
		return
	}
	for _, change := range listing.Recheck.Changes {
		listed, found := change.Sides(timeline.KnownPrice)
		printCheckLine("differs", fmt.Sprintf("%s: listed %s, found %s", change.Label(), cmp.Or(listed, "none"), cmp.Or(found, "none")))
	}
	printCheckLine("recheck", listing.Recheck.Reason)
}
