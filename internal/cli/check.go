package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/internal/app"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/internal/platform/schemacheck"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/platform/terminal"
	"github.com/souk402/souk/origincheck"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/stellarfacts"
)

// Check holds the flags of souk check.
type Check struct {
	Resource string `arg:"" name:"resource-url" help:"A paid resource, an MCP server, or a provider manifest (a URL ending in .json)."`
	Method   string `short:"X" help:"The resource's HTTP method. By default GET, or POST with --data."`
	Data     string `short:"d" help:"A JSON body, or a tool's arguments, to send if an empty one gets no demand for payment. It is sent from this machine, as with --local."`
	Tool     string `help:"Check this tool of the MCP server at the URL."`
	Local    bool   `help:"Check from this machine, where loopback is allowed, and not through the service."`
	Recheck  bool   `help:"Also have the service check the URL's listings again, which updates or withdraws them."`
	NoWait   bool   `help:"Exit with 75 if the service is busy, and do not wait for it."`

	clientFlags   `embed:""`
	manifestFlags `embed:""`
}

// Run runs the command.
func (c *Check) Run(ctx context.Context) error {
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
	if err == nil && report.Result != bazaar.Confirmed {
		return fmt.Errorf("no payment would settle and list the resource (%s)", report.Code)
	}
	return err
}

// errNoVerdict is temporary, since the resource may well be sound.
var errNoVerdict = temporaryError{errors.New("the resource was not checked")}

// askService waits out the service's limits, so that a script can check any number of routes.
func (f clientFlags) askService(ctx context.Context, path string, body, answer any, wait bool) error {
	const maxWaits, longestWait = 3, time.Minute
	for waits := 0; ; waits++ {
		err := f.service().Post(ctx, path, body, answer)
		busy, refused := errors.AsType[*httpapi.Error](err)
		if !refused || !busy.Retryable {
			return err
		}
		if waits == maxWaits || !wait {
			return fmt.Errorf("%w: %w", errNoVerdict, err)
		}
		pause := min(max(busy.RetryAfter, time.Second), longestWait)
		fmt.Fprintf(os.Stderr, "The service is busy (%s). Waiting %v.\n", terminal.Text(busy.Code), pause)
		if err := retry.Sleep(ctx, pause); err != nil {
			return fmt.Errorf("%w: %w", errNoVerdict, err)
		}
	}
}

func (c *Check) dryRun(ctx context.Context) (report bazaar.Report, err error) {
	request := origincheck.Request{URL: c.Resource, Method: c.Method, ToolName: c.Tool, Example: rules.Example{Body: jsontext.Value(c.Data)}}
	switch {
	case c.Data != "" && !request.Example.Body.IsValid():
		return report, setting.Errorf("--data", "it is not JSON")
	case c.Local && c.Recheck:
		return report, errors.New("--recheck needs the service, so it cannot go with --local or --data")
	}
	if !c.Local {
		err = c.askService(ctx, "/discovery/check", request, &report, !c.NoWait)
		if !errors.Is(err, syscall.ECONNREFUSED) || c.Recheck {
			return report, err
		}
		fmt.Fprintf(os.Stderr, "No service is at %s (set --url), so this machine does the check.\n", terminal.Text(c.URL))
		c.Local = true
	}

	schemas := schemacheck.New()
	defer schemas.Close()
	prober, err := c.localProber(schemas)
	if err != nil {
		return report, err
	}
	return prober.DryRun(ctx, request)
}

// localGuard lets a check from this machine reach loopback.
var localGuard = outbound.Config{Policy: outbound.Policy{AllowLoopback: true}, UserAgent: origincheck.UserAgent}

// localProber checks resources from this machine. The hosts are its user's own, so it has no limit for them.
func (f chainFlags) localProber(schemas *schemacheck.Checker) (*origincheck.Prober, error) {
	terms := map[string]facilitator.NetworkConfig{}
	for network, list := range map[stellar.Network]string{stellar.Testnet: f.TestnetAssets, stellar.Pubnet: f.PubnetAssets} {
		assets, err := network.ParseAssets(list)
		if err != nil {
			return nil, setting.Errorf(setting.Name(network.Name(), "ASSETS"), "%w", err)
		}
		terms[network.ID] = facilitator.DefaultTerms(network, assets, app.Schemes)
	}
	config := origincheck.Config{
		Networks: []stellar.Network{stellar.Testnet, stellar.Pubnet}, PerHostPerMinute: math.MaxInt,
		Terms: app.TermsCheck(terms), Payees: f.payees, Outbound: localGuard,
	}
	return origincheck.NewProber(rules.NewValidator(schemas, localGuard.Policy), config), nil
}

func (f chainFlags) payees(ctx context.Context, id string, options []x402.Requirements) ([]bazaar.OptionFacts, error) {
	network, err := stellar.ParseNetwork(id)
	if err != nil {
		return nil, err
	}
	chain, err := f.Chain(network)
	if err != nil {
		return nil, err
	}
	return stellarfacts.NewChain(network, chain.RPC, chain.Assets).Options(ctx, options)
}

func (c *Check) recheck(ctx context.Context, listings []bazaar.Status) error {
	if len(listings) == 0 {
		return errors.New("the URL has no listing to check again; its first payment makes one")
	}
	for _, listing := range listings {
		if err := c.askService(ctx, "/discovery/resources/"+listing.ID.String()+"/recheck", nil, new(bazaar.Status), !c.NoWait); err != nil {
			return err
		}
		fmt.Fprintln(os.Stderr, "Asked for a check of", listing.ID)
	}
	return nil
}
