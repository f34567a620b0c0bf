package origincheck

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/rules"
)

// A Request names a resource for a dry run.
type Request struct {
	URL string `json:"url"`
	// Method defaults to GET.
	Method string `json:"method,omitzero"`
	// ToolName makes the URL that of an MCP server.
	ToolName string `json:"toolName,omitzero"`
	// Example is sent if the empty request gets no usable demand. A query in the URL replaces the example's. It
	// never comes from a caller of the service, who could otherwise have Souk post anything anywhere.
	Example rules.Example `json:"-"`

	// servesTools is set if the catalog has tools at the URL.
	servesTools bool
}

func (r Request) operation() string {
	return cmp.Or(r.ToolName, strings.ToUpper(strings.TrimSpace(r.Method)), http.MethodGet)
}

func (r Request) example() rules.Example {
	if typed, err := url.Parse(strings.TrimSpace(r.URL)); err == nil && typed.RawQuery != "" {
		r.Example.Query, _ = json.Marshal(typed.Query(), jsontext.AllowInvalidUTF8(true)) // strings always encode
	}
	return r.Example
}

// DryRun checks a resource as an origin check would, tries its terms as the facilitator would, and changes
// nothing. A resource that would be refused is a report, not an error. It may fail with an *OverBudget.
func (p *Prober) DryRun(ctx context.Context, request Request) (bazaar.Report, error) {
	report, _, err := p.dryRun(ctx, request, func(context.Context, bazaar.Content) (bool, error) { return false, nil })
	return report, err
}

// A blockList says whether the operator keeps an offer out of the catalog.
type blockList func(context.Context, bazaar.Content) (bool, error)

// dryRun also returns what it found on each network.
func (p *Prober) dryRun(ctx context.Context, request Request, blocked blockList) (bazaar.Report, map[string]bazaar.ProbeResult, error) {
	t, networks, problem := p.admit(request)
	if len(networks) == 0 {
		return bazaar.Report{Check: bazaar.Check{Result: bazaar.Refused, Problem: *problem, CheckedAt: p.config.Now().UTC()}}, nil, nil
	}
	found, err := p.probeAsPaid(ctx, t, networks)
	if err != nil {
		return bazaar.Report{}, nil, err
	}
	report, err := p.report(ctx, found, blocked)
	if report.CheckedAt = p.config.Now().UTC(); found.answer.demand == nil {
		report.Fix = request.advise(report.Check)
	}
	return report, found.results, err
}

// probeAsPaid probes as the check after a payment would. If the resource needs an example, the
// result is for the example that the resource declares, since that is the one that a payment carries.
func (p *Prober) probeAsPaid(ctx context.Context, t target, networks []string) (evaluation, error) {
	if err := p.spend(1, t); err != nil {
		return evaluation{}, err
	}
	found, err := p.probe(ctx, t, networks)
	if err != nil {
		return found, err
	}
	tried := t.example
	t.example = rules.DeclaredExample(found.answer.demand)
	_, hasExample := withExample(t)
	// A route that prices its input may offer no payment option for an empty input.
	needsExample := found.usable() && found.answer.neededExample || hasExample && found.best().Check.Code == rules.CodeNoPaymentOption
	if !needsExample || t.example.Equal(tried) {
		return found, nil
	}
	if err := p.spend(1, t); err != nil {
		return evaluation{}, err
	}
	return p.probe(ctx, t, networks)
}

// report passes the resource if a payment on any one network would settle and list it.
func (p *Prober) report(ctx context.Context, found evaluation, blocked blockList) (bazaar.Report, error) {
	report := bazaar.Report{Check: found.best().Check}
	var problems []bazaar.Problem // one for each offer, and empty for one that passes
	for _, network := range found.networks {
		result := found.results[network]
		if result.Offer == nil {
			continue
		}
		predicted, paid := p.predictPayment(ctx, result), result.Offer.Content
		if len(predicted.payable) > 0 {
			paid.Accepts = predicted.payable
		}
		if isBlocked, err := blocked(ctx, paid); err != nil {
			return bazaar.Report{}, err
		} else if isBlocked {
			problems = append(problems, bazaar.BlockedProblem())
			continue
		}
		report.Offers, problems = append(report.Offers, result.Offer.Content), append(problems, predicted.problem)
		for _, warning := range predicted.warnings {
			if !slices.Contains(report.Warnings, warning) {
				report.Warnings = append(report.Warnings, warning)
			}
		}
	}
	if len(problems) > 0 && !slices.Contains(problems, bazaar.Problem{}) {
		report.Result, report.Problem = bazaar.Refused, problems[0]
	}
	return report, nil
}

// advise returns the fix for a resource that gave no demand. The person who asked for a dry run may have left out a tool name or an example.
func (r Request) advise(check bazaar.Check) string {
	mayServeTools := r.servesTools || slices.Contains([]string{"mcp", "sse"}, path.Base(check.URL)) || check.Status == http.StatusNotAcceptable
	switch {
	case r.ToolName == "" && check.Status != 0 && mayServeTools:
		return "If this is an MCP server, give the name of the tool to check (souk check --tool NAME). If not: " + check.Fix
	case check.Code == CodeProbeRefused, check.Code == CodeToolInconclusive, check.Status == http.StatusInternalServerError:
		return check.Fix + " To try an example now, put its query in the URL, or give its body or arguments to souk check --data."
	}
	return check.Fix
}

// admit returns what to ask, and the networks on which such a URL can be listed.
// If there are none, the problem says why.
func (p *Prober) admit(request Request) (t target, networks []string, problem *bazaar.Problem) {
	t.purpose, t.example = bazaar.Requested, request.example()
	if t.Kind, t.Operation = bazaar.HTTP, request.operation(); request.ToolName != "" {
		t.Kind = bazaar.MCP
	} else if !rules.ValidMethod(t.Operation) {
		return t, nil, rules.NewProblem(rules.CodeInfoUnsupported, "Use GET, HEAD, DELETE, POST, PUT or PATCH.", "The method is %.20q.", t.Operation)
	}
	if location, err := rules.Locate(strings.TrimSpace(request.URL)); err == nil && location.Scheme == "mcp" {
		return t, nil, &bazaar.Problem{
			Code: rules.CodeResourceInvalid, Reason: "An mcp:// URL names no server to ask.",
			Fix: "Check the https:// URL of the tool's server, with the tool's name. If the tool declares that URL as its resource.url, Souk keeps its listing up to date.",
		}
	}
	for _, network := range p.config.Networks {
		location, err := p.validator.Admit(network.ID, t.Kind, strings.TrimSpace(request.URL))
		if refusal, refused := errors.AsType[*bazaar.Problem](err); refused {
			problem = cmp.Or(problem, refusal)
			continue
		}
		t.location, t.URL = location, location.String()
		t.Network, networks = cmp.Or(t.Network, network.ID), append(networks, network.ID)
	}
	return t, networks, problem
}
