package books

import (
	"cmp"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/shorten"
	"github.com/souk402/souk/internal/platform/terminal"
	"github.com/souk402/souk/sdk/x402"
)

// These limits are in characters. A route must fit an index entry.
const (
	maxOperation = 128
	maxRoute     = 400
)

// nameOf reads what a payment says it bought. Its bytes may hold anything, and the result is printable text of a bounded length.
// The caller of /settle is believed before the buyer.
func nameOf(p *store.Payment) Name {
	var served x402.Served
	if x402.DecodeHeader(string(p.Served), &served, x402.Lenient) == nil {
		if location, err := rules.Locate(served.URL); err == nil {
			template := location.String()
			if strings.HasPrefix(served.Route, "/") {
				template = location.Origin + served.Route
			}
			return newName(p, ByCaller, cmp.Or(served.Tool, served.Method), location.String(), template)
		}
	}
	if operation, urls := rules.NamedBy(x402.Sale{Resource: p.Resource, Extensions: p.Extensions}); len(urls) > 0 {
		return newName(p, ByBuyer, operation, urls[0], urls[len(urls)-1])
	}
	var echoed struct {
		URL string `json:"url"`
	}
	_ = json.Unmarshal(p.Resource, &echoed, x402.Lenient) // Any other form names nothing.
	if location, err := rules.Locate(echoed.URL); err == nil {
		return newName(p, ByBuyer, "", location.String(), location.String())
	}
	return Name{}
}

func newName(p *store.Payment, source Source, operation, resource, template string) Name {
	if p.Calls > 1 {
		resource = template // They may each have had their own path.
	}
	operation = shorten.End(terminal.Text(operation), maxOperation)
	route := strings.TrimSpace(operation + " " + terminal.Text(template))
	return Name{Operation: operation, Resource: terminal.Text(resource), Route: shorten.End(route, maxRoute), NamedBy: source}
}
