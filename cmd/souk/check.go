package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/internal/outbound"
	"github.com/souk402/souk/internal/schemacheck"
	"github.com/souk402/souk/internal/stellar"
	"github.com/souk402/souk/internal/terminal"
	"github.com/souk402/souk/internal/timeline"
	"github.com/souk402/souk/internal/x402"
	"github.com/souk402/souk/origincheck"
	"github.com/souk402/souk/stellarfacts"
)

type checkCmd struct {
	Resource string `arg:"" name:"resource-url" help:"A paid resource, an MCP server, or a provider manifest (a URL ending in .json)."`
	Method   string `short:"X" help:"The resource's HTTP method. By default GET, or POST with --data."`
	Data     string `short:"d" help:"A JSON body, or a tool's arguments, to send if an empty one is refused. It is sent from this machine, as with --local."`
	Tool     string `help:"Check this tool of the MCP server at the URL."`
	Local    bool   `help:"Check from this machine, where loopback is allowed, and not through the service."`
	Recheck  bool   `help:"Also have the service check the URL's listings again, which updates or withdraws them."`

	clientFlags   `embed:""`
	manifestFlags `embed:""`
}

func (c *checkCmd) Run(ctx context.Context) error {
	if isManifest, err := c.checkManifest(ctx, c.Resource, c.JSON); isManifest {
		return err
	}
	if !strings.Contains(c.Resource, "://") {
		return fmt.Errorf("give the whole URL, such as https://%s", c.Resource)
	}
	if c.Data != "" {
		c.Method, c.Local = cmp.Or(c.Method, http.MethodPost), true
	}
	report, err := c.dryRun(ctx)
	if err != nil {
		return err
	}
	if c.JSON {
		err = printJSON(report)
	} else {
		c.print(report)
	}
	if c.Recheck && err == nil {
		err = c.recheck(ctx, report.Listings)
	}
	return cmp.Or(err, failureOf(report))
}

func failureOf(report origincheck.Report) error {
	if report.Result != bazaar.Confirmed {
		return fmt.Errorf("the resource would not be listed (%s)", report.Code)
	}
	// A resource that nobody can pay never settles, so it is never listed either.
	for _, warning := range report.Warnings {
		if warning.Code != origincheck.CodePayeeUnknown {
			return fmt.Errorf("the resource describes itself well, but payments to it would fail (%s)", warning.Code)
		}
	}
	return nil
}

func (c *checkCmd) dryRun(ctx context.Context) (report origincheck.Report, err error) {
	request := origincheck.Request{URL: c.Resource, Method: c.Method, ToolName: c.Tool, Example: bazaar.Example{Body: jsontext.Value(c.Data)}}
	switch {
	case c.Data != "" && !request.Example.Body.IsValid():
		return report, badSetting("--data", "it is not JSON")
	case c.Local && c.Recheck:
		return report, errors.New("--recheck needs the service, so it cannot go with --local or --data")
	}
	if !c.Local {
		err = c.service().Post(ctx, "/discovery/check", request, &report)
		if !errors.Is(err, syscall.ECONNREFUSED) || c.Recheck {
			return report, err
		}
		fmt.Fprintf(os.Stderr, "No service is at %s (set --url), so this machine does the check.\n", terminal.Text(c.URL))
		c.Local = true
	}

	schemas := schemacheck.New()
	defer schemas.Close()
	const requestsPerMinute = 30
	config := origincheck.Config{
		Networks: []stellar.Network{stellar.Testnet, stellar.Pubnet}, PerHostPerMinute: requestsPerMinute, Payees: c.payees,
		Outbound: outbound.Config{Policy: outbound.Policy{AllowLoopback: true}},
	}
	return origincheck.NewProber(bazaar.NewRules(schemas, config.Outbound.Policy), config).DryRun(ctx, request)
}

func (c *checkCmd) payees(ctx context.Context, id string, options []x402.Requirements) ([]bazaar.OptionFacts, error) {
	network, err := stellar.ParseNetwork(id)
	if err != nil {
		return nil, err
	}
	chain, err := c.chain(network)
	if err != nil {
		return nil, err
	}
	return stellarfacts.NewChain(network, chain.rpc, chain.assets).Options(ctx, options)
}

func (c *checkCmd) recheck(ctx context.Context, listings []origincheck.Status) error {
	if len(listings) == 0 {
		return errors.New("the URL has no listing to check again; its first payment makes one")
	}
	for _, listing := range listings {
		if err := c.service().Post(ctx, "/discovery/resources/"+listing.ID.String()+"/recheck", nil, new(origincheck.Status)); err != nil {
			return err
		}
		fmt.Fprintln(os.Stderr, "Asked for a check of", listing.ID)
	}
	return nil
}

func (c *checkCmd) print(report origincheck.Report) {
	line := func(label, text string) {
		if text != "" {
			fmt.Printf("  %-9s %s\n", label, terminal.Text(text))
		}
	}
	problem := func(label string, p bazaar.Problem) {
		if p.Code != "" {
			line(label, p.Error())
			line("fix", p.Fix)
		}
	}
	verdict := "FAIL"
	if failureOf(report) == nil {
		verdict = "PASS"
	}
	fmt.Println(verdict, terminal.Text(cmp.Or(c.Tool, strings.ToUpper(c.Method), http.MethodGet)+" "+cmp.Or(report.URL, c.Resource)))
	problem("problem", report.Problem)
	for _, offer := range report.Offers {
		line("resource", offer.Resource)
		line("about", offer.Description)
		for _, option := range offer.Accepts {
			line("price", fmt.Sprintf("%s to %s on %s", timeline.KnownPrice(option.Asset, option.Amount), option.PayTo, option.Network))
		}
	}
	if len(report.Dropped) > 0 {
		line("dropped", strings.Join(report.Dropped, ", ")+" (see the limits in docs/cataloging.md)")
	}
	for _, warning := range report.Warnings {
		problem("warning", warning)
	}
	for _, listing := range report.Listings {
		line("listing", fmt.Sprintf("%s (%s on %s) is %s", listing.ID, listing.Method+listing.ToolName, listing.Network, listing.State))
		if listing.Check != nil {
			problem("because", listing.Check.Problem)
		}
	}
	switch {
	case failureOf(report) != nil || len(report.Listings) > 0:
	case c.Local:
		line("next", "If it is not listed yet, one settled payment by another account lists it.")
	default:
		line("next", "One settled payment by another account lists it.")
	}
}
