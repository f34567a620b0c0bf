package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/openapi"
	"github.com/souk402/souk/internal/platform/apiclient"
	"github.com/souk402/souk/internal/platform/schemacheck"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/platform/terminal"
	"github.com/souk402/souk/internal/publish"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/stellarfacts"
)

// Publish holds the flags of souk publish.
type Publish struct {
	API     string        `arg:"" name:"api-url" help:"Where buyers reach the API, such as https://api.example.com."`
	OpenAPI string        `name:"openapi" required:"" placeholder:"FILE" help:"The API's OpenAPI 3.0 or 3.1 file, in JSON or YAML. Its examples are the requests that are sent."`
	Yes     bool          `short:"y" help:"Do not ask before calling POST, PUT and PATCH routes, or before paying."`
	Delete  []string      `sep:"none" placeholder:"PATH" help:"Also call this DELETE route. Repeat it for more."`
	Skip    []string      `sep:"none" placeholder:"ROUTE" help:"Leave out a path, or one method of it, as in 'POST /reset'."`
	Repay   []string      `sep:"none" placeholder:"ROUTE" help:"Pay for this route although an earlier payment did not get it published."`
	Wait    time.Duration `default:"2m" help:"How long to wait for a Bazaar in which nothing changes."`

	payerFlags  `embed:""`
	clientFlags `embed:""`
}

// Run runs the command.
func (c *Publish) Run(ctx context.Context) error {
	routes, err := c.routes(ctx)
	if err != nil {
		return err
	}
	schemas := schemacheck.New()
	defer schemas.Close()
	p, err := c.publisher(schemas)
	if err != nil {
		return err
	}
	defer p.Journal.Close()
	bar := terminal.NewProgress(os.Stderr)
	p.Progress = bar.Show

	answers := bufio.NewReader(os.Stdin)
	c.askAboutUnsafeRoutes(ctx, answers, routes)
	plan, err := p.Plan(ctx, routes)
	if bar.End(); err != nil {
		return err
	}
	if err := c.approve(ctx, answers, p, plan); err != nil {
		if c.JSON {
			err = cmp.Or(c.printOutcome(p, routes), err)
		}
		return err
	}
	err = p.Publish(ctx, plan)
	bar.End()
	return cmp.Or(c.printOutcome(p, routes), err, shortfallOf(routes))
}

func (c *Publish) routes(ctx context.Context) ([]*publish.Route, error) {
	if apiclient.Service(c.API).Check() != nil {
		return nil, setting.Errorf("<api-url>", "it must be a base URL, such as https://api.example.com")
	}
	operations, err := openapi.Read(ctx, c.OpenAPI)
	if err != nil {
		return nil, setting.Errorf("--openapi", "%w", err)
	}
	routes, err := publish.Select(c.API, operations, publish.Selection{Delete: c.Delete, Skip: c.Skip, Repay: c.Repay})
	if err != nil {
		return nil, setting.Error{Err: err}
	}
	return routes, nil
}

func (c *Publish) publisher(schemas *schemacheck.Checker) (p *publish.Publisher, err error) {
	p = &publish.Publisher{
		Advise: advise, Patience: c.Wait,
		Post: func(ctx context.Context, path string, body, answer any) error {
			return c.askService(ctx, path, body, answer, true)
		},
		ReadClaim: func(ctx context.Context, location rules.Location, owner stellar.Address) (bool, string) {
			return stellarfacts.ReadClaim(ctx, localGuard, location, owner)
		},
	}
	if p.Buyer, err = c.buyer(); err != nil {
		return nil, err
	}
	if p.Buyer.Signer == nil {
		return nil, advise(buyer.ErrNoKey)
	}
	prober, err := c.localProber(schemas)
	if err != nil {
		return nil, err
	}
	p.DryRun = prober.DryRun
	_, dataDir, err := c.wallet()
	if err == nil {
		p.Journal, err = publish.OpenJournal(filepath.Join(dataDir, "publish"))
	}
	return p, err
}

// askAboutUnsafeRoutes comes before the check, since even an unpaid call runs a route that turns out to be free.
func (c *Publish) askAboutUnsafeRoutes(ctx context.Context, answers *bufio.Reader, routes []*publish.Route) {
	unsafe := slices.DeleteFunc(slices.Clone(routes), func(r *publish.Route) bool { return !r.MayChangeState() })
	if c.Yes || len(unsafe) == 0 {
		return
	}
	tell("These routes may change state. Checking and paying them are real calls, with the file's examples:")
	for _, r := range unsafe {
		tell("  " + r.String())
	}
	if !confirm(ctx, answers, "Call them? --skip leaves out single routes.") {
		for _, r := range unsafe {
			r.Skip("It may change state, and you did not agree to call it.")
		}
	}
}

// approve shows the plan, and returns an error if it is not to be carried out.
func (c *Publish) approve(ctx context.Context, answers *bufio.Reader, p *publish.Publisher, plan *publish.Plan) error {
	toPay := publish.In(plan.Routes, publish.Unlisted)
	if len(toPay) > 0 {
		printRoutes(os.Stderr, plan.Routes)
	}
	for _, note := range plan.Notes {
		tell(note)
	}
	if len(toPay) == 0 {
		return nil
	}
	tell(fmt.Sprintf("To pay: %s, for at most %s, from %s.", routeCount(toPay), p.Total(toPay), p.Buyer.Signer.Address()))
	if err := p.CheckFunds(ctx, plan); err != nil {
		return fmt.Errorf("nothing was paid: %w", advise(err))
	}
	if !c.Yes && !confirm(ctx, answers, "Pay?") {
		return errors.New("nothing was paid; --yes pays without asking")
	}
	return nil
}

func shortfallOf(routes []*publish.Route) error {
	failed, waiting := publish.In(routes, publish.Failed), publish.In(routes, publish.Deferred, publish.Pending)
	switch {
	case len(failed) > 0:
		return fmt.Errorf("%s failed", routeCount(failed))
	case len(waiting) > 0:
		return temporaryError{fmt.Errorf("run this again later for the remaining %s", routeCount(waiting))}
	case len(publish.In(routes, publish.Published)) == 0:
		return errors.New("no route that was called asks for payment; give the URL of the paywall, not of the server behind it")
	}
	return nil
}
