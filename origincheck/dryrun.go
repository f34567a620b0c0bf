package origincheck

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/internal/stellar"
)

// CodePayeeUnknown is a warning: a dry run could not learn whether payments would arrive.
const CodePayeeUnknown bazaar.Code = "payto_not_checked"

// payeeWait keeps a slow RPC from holding up a dry run.
const payeeWait = 3 * time.Second

// A Request names a resource for a dry run.
type Request struct {
	URL string `json:"url"`
	// Method defaults to GET.
	Method string `json:"method,omitzero"`
	// ToolName makes the URL that of an MCP server.
	ToolName string `json:"toolName,omitzero"`
	// Example is sent if the bare probe is refused. The URL's own query takes the place of its query. It
	// never comes from a caller of the service, who could otherwise have Souk post anything anywhere.
	Example bazaar.Example `json:"-"`
}

func (r Request) operation() string {
	return cmp.Or(r.ToolName, strings.ToUpper(strings.TrimSpace(r.Method)), http.MethodGet)
}

func (r Request) example() bazaar.Example {
	if typed, err := url.Parse(strings.TrimSpace(r.URL)); err == nil && typed.RawQuery != "" {
		r.Example.Query, _ = json.Marshal(typed.Query(), jsontext.AllowInvalidUTF8(true)) // strings always encode
	}
	return r.Example
}

// A Report is the result of a dry run. It is Confirmed if a payment would get the resource listed.
type Report struct {
	bazaar.Check
	// Offers is what would be published, one for each network.
	Offers []bazaar.Content `json:"offers,omitempty"`
	// Listings are those that the catalog already has for the URL.
	Listings []Status `json:"listings,omitempty"`
}

// A Status says where a listing stands.
type Status struct {
	ID       uuid.UUID     `json:"id"`
	Network  string        `json:"network"`
	Resource string        `json:"resource"`
	Method   string        `json:"method,omitzero"`
	ToolName string        `json:"toolName,omitzero"`
	State    bazaar.State  `json:"state"`
	Version  int           `json:"version"`
	Check    *bazaar.Check `json:"check,omitzero"`
}

func statusOf(l bazaar.Listing) Status {
	return Status{
		ID: l.ID, Network: l.Network, Resource: l.Content.Resource, Method: l.Content.Method, ToolName: l.Content.ToolName,
		State: l.State, Version: l.Version, Check: l.Check,
	}
}

// DryRun tries the example of the URL's listing, if it has one, and adds its listings to the
// prober's report. A request that must wait gets an *httpapi.Error.
func (c *Checker) DryRun(ctx context.Context, request Request) (Report, error) {
	listings, err := bazaar.Find(ctx, c.pool, strings.TrimSpace(request.URL))
	if _, unlistable := errors.AsType[*bazaar.Problem](err); err != nil && !unlistable {
		return Report{}, err
	}
	if i := slices.IndexFunc(listings, func(l bazaar.Listing) bool { return l.Content.Operation() == request.operation() }); i >= 0 {
		request.Example = listings[i].Example
	}
	report, err := c.Prober.DryRun(ctx, request)
	if err != nil {
		return Report{}, c.coded(err)
	}
	var allowed []bazaar.Content
	for _, offer := range report.Offers {
		if blocked, err := c.catalog.Blocked(ctx, offer); err != nil {
			return Report{}, err
		} else if !blocked {
			allowed = append(allowed, offer)
		}
	}
	if report.Offers = allowed; report.Result == bazaar.Confirmed && len(allowed) == 0 {
		report.Result, report.Problem = bazaar.Refused, bazaar.BlockedProblem()
	}
	for _, listing := range listings {
		report.Listings = append(report.Listings, statusOf(listing))
	}
	return report, nil
}

// DryRun checks a resource as an origin check would, and changes nothing. A resource
// that would be refused is a report, not an error. It may fail with an *OverBudget.
func (p *Prober) DryRun(ctx context.Context, request Request) (Report, error) {
	q, networks, problem := p.admit(request)
	if len(networks) == 0 {
		return Report{Check: bazaar.Check{Result: bazaar.Refused, Problem: *problem, CheckedAt: p.config.Now().UTC()}}, nil
	}
	report, declared, err := p.report(ctx, q, networks)
	// A payment will bring the declared example, and not the one that has just drawn the 402.
	if declared != nil && !declared.Equal(q.example) {
		q.example = *declared
		report, _, err = p.report(ctx, q, networks)
	} else if report.Code == CodeProbeRefused || report.Code == CodeToolInconclusive {
		report.Fix += " To try an example now, put its query in the URL, or give its body or arguments to souk check --data."
	}
	report.CheckedAt = p.config.Now().UTC()
	return report, err
}

// report asks once, and judges the answer on each network that it names.
// If an example was needed to draw it, it also returns the one that the answer declares.
func (p *Prober) report(ctx context.Context, q inquiry, networks []stellar.Network) (report Report, declared *bazaar.Example, _ error) {
	if err := p.spend(1, q); err != nil {
		return Report{}, nil, err
	}
	a, err := p.ask(ctx, q)
	if err != nil {
		return Report{}, nil, err
	}
	unnamed := func(n stellar.Network) bool { return !bytes.Contains(a.demand, []byte(n.ID)) }
	if named := slices.DeleteFunc(slices.Clone(networks), unnamed); len(named) > 0 {
		networks = named
	}
	for _, network := range networks {
		q.Network = network.ID
		finding, err := p.judge(ctx, q.Subject, a)
		if err != nil {
			return Report{}, nil, err
		}
		if report.Result == "" || report.Result != bazaar.Confirmed && finding.Offer != nil {
			report.Check = finding.Check
		}
		if finding.Offer == nil {
			continue
		}
		if a.neededExample {
			declared = &finding.Offer.Example
		}
		report.Offers = append(report.Offers, finding.Offer.Content)
		report.Warnings = append(report.Warnings, p.unpayable(ctx, network.ID, finding.Offer.Content)...)
	}
	return report, declared, nil
}

// admit returns what to ask, and the networks on which such a URL can be listed.
// If there are none, the problem says why.
func (p *Prober) admit(request Request) (q inquiry, networks []stellar.Network, problem *bazaar.Problem) {
	q.purpose, q.example = bazaar.Requested, request.example()
	if q.Kind, q.Operation = bazaar.HTTP, request.operation(); request.ToolName != "" {
		q.Kind = bazaar.MCP
	} else if !bazaar.ValidMethod(q.Operation) {
		return q, nil, &bazaar.Problem{
			Code: bazaar.CodeInfoUnsupported, Reason: fmt.Sprintf("The method is %.20q.", q.Operation), Fix: "Use GET, HEAD, DELETE, POST, PUT or PATCH.",
		}
	}
	for _, network := range p.config.Networks {
		// As an HTTP resource whatever its kind, since mcp:// has no server to ask.
		location, err := p.rules.Admit(network.ID, bazaar.HTTP, strings.TrimSpace(request.URL))
		if refusal, refused := errors.AsType[*bazaar.Problem](err); refused {
			problem = cmp.Or(problem, refusal)
			continue
		}
		q.location, q.URL = location, location.String()
		q.Network, networks = cmp.Or(q.Network, network.ID), append(networks, network)
	}
	return q, networks, problem
}

func (p *Prober) unpayable(ctx context.Context, network string, content bazaar.Content) []bazaar.Problem {
	if p.config.Payees == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, payeeWait)
	defer cancel()
	facts, err := p.config.Payees(ctx, network, content.Accepts)
	if err != nil {
		return []bazaar.Problem{{Code: CodePayeeUnknown, Reason: "The RPC of " + network + " did not say whether payTo can receive the token.", Fix: "Try again later."}}
	}
	return bazaar.Warnings(facts)
}
