package cli

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/term"

	"github.com/souk402/souk/internal/app"
	"github.com/souk402/souk/internal/audit"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/platform/terminal"
	"github.com/souk402/souk/sdk/httpclient"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// auditTimeout is many times what a version needs to reach the log.
const auditTimeout = 10 * time.Second

// Audit holds the flags of souk audit.
type Audit struct {
	Subjects    []string `arg:"" optional:"" help:"The listing's id, or the address of its page. With --watch: any listings, accounts and hosts."`
	All         bool     `help:"Audit the whole log, and the catalog against it."`
	Watch       bool     `help:"Keep verifying each new entry of the log, and print the changes to the subjects, or to every listing."`
	FailOn      []string `enum:"payee,price" placeholder:"payee,price" help:"Exit with status 3 at such a change, once for each."`
	Compare     string   `placeholder:"FILE" help:"Hold the log to another observer's --json report."`
	CheckFork   string   `placeholder:"FILE" help:"Check the evidence of a fork in a report, offline."`
	Key         string   `env:"SOUK_LOG_KEY" help:"The log's public key. By default, the one seen in the first audit of this service."`
	AcceptEpoch int      `placeholder:"N" help:"Accept that entries seen before were lost in the declared epochs up to N."`
	State       string   `env:"SOUK_AUDIT_STATE" placeholder:"DIR" help:"Where audits remember what they saw. By default, in your user's configuration folder."`

	clientFlags `embed:""`
	app.Chains  `embed:""`
}

// errChanged has an exit status of its own, so that a script can tell a change from a history that does not verify.
var errChanged = errors.New("the history verifies, and has a change that --fail-on names")

// Run runs the command.
func (c *Audit) Run(ctx context.Context) error {
	if c.CheckFork != "" {
		return c.checkFork()
	}
	config, dir, err := c.config()
	if err != nil {
		return err
	}
	if c.Watch {
		return c.watch(ctx, config, dir)
	}
	report, err := c.audit(ctx, config)
	if err != nil {
		return err
	}
	if err := c.print(report); err != nil {
		return err
	}
	if err := c.remember(report, config.State, audit.StateFile(dir, c.URL)); err != nil {
		return err
	}
	if len(report.Alerts) > 0 {
		return errChanged
	}
	return nil
}

func (c *Audit) audit(ctx context.Context, config audit.Config) (*audit.Report, error) {
	switch {
	case c.All && len(c.Subjects) == 0:
		return auditWithProgress(ctx, config)
	case !c.All && len(c.Subjects) == 1:
		var listing listingID
		if err := listing.UnmarshalText([]byte(c.Subjects[0])); err != nil {
			return nil, setting.Error{Err: err}
		}
		return audit.Listing(ctx, config, listing.id)
	case config.Other != nil && len(c.Subjects)+len(c.FailOn) == 0:
		return audit.Head(ctx, config)
	}
	return nil, setting.Error{Err: errors.New("name one listing's id, or pass --all or --watch")}
}

func (c *Audit) print(report *audit.Report) error {
	if c.JSON {
		return printJSON(report)
	}
	_, err := fmt.Print(report)
	return err
}

// remember saves what an audit saw if it passed, and otherwise returns why it did not.
func (c *Audit) remember(report *audit.Report, state *audit.State, file string) error {
	if address, _ := url.Parse(c.URL); !report.Passed && report.Findings[0].Code == audit.CodeKeyChanged && report.Other == nil && c.Key == "" && httpclient.IsLoopback(address) {
		return fmt.Errorf("the log's key changed; if this is a new service at an old address, such as another run of `souk dev`, delete %s", file)
	} else if !report.Passed {
		return fmt.Errorf("the history does not verify (%s); what earlier audits saw is kept unchanged in %s", report.Findings[0].Code, file)
	}
	if err := state.Save(file); err != nil {
		return fmt.Errorf("the history verifies, but cannot be remembered (choose another --state): %w", err)
	}
	return nil
}

func readObservation(file string) (*audit.Observation, error) {
	report, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	observation, err := audit.ReadObservation(report)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return observation, nil
}

func (c *Audit) checkFork() error {
	observation, err := readObservation(c.CheckFork)
	if err != nil {
		return err
	}
	fork := observation.Fork
	if fork == nil {
		return fmt.Errorf("%s holds no evidence of a fork", c.CheckFork)
	}
	if key := strings.TrimSpace(c.Key); key != "" && key != fork.Key {
		return errors.New("the evidence is about another key than --key")
	}
	shorter, longer, err := fork.Check()
	if err != nil {
		return fmt.Errorf("the evidence does not prove a fork: %w", err)
	}
	return c.printResult(map[string]any{"forked": true, "key": fork.Key, "shorter": shorter, "longer": longer},
		"The key %s signed a log of %d entries, and one of %d that does not begin with it. No epoch declares the loss.", fork.Key, shorter.Size, longer.Size)
}

func (c *Audit) config() (config audit.Config, dir string, err error) {
	config = audit.Config{URL: c.URL, Key: strings.TrimSpace(c.Key), AcceptEpoch: c.AcceptEpoch, FailOn: c.FailOn, Timeout: auditTimeout, RPC: map[string]*stellarrpc.Client{}}
	if _, err := note.NewVerifier(config.Key); config.Key != "" && err != nil {
		return config, "", setting.Errorf("--key", "it is not a log's public key, such as GET /discovery/log gives")
	}
	if c.Compare != "" {
		if config.Other, err = readObservation(c.Compare); err != nil {
			return config, "", err
		}
	}
	chains, err := c.Select(true, c.PubnetRPCURL != "")
	if err != nil {
		return config, "", err
	}
	for _, chain := range chains {
		config.RPC[chain.ID] = chain.RPC
	}
	if dir = c.State; dir == "" {
		base, err := os.UserConfigDir()
		if err != nil {
			return config, "", setting.Errorf("SOUK_AUDIT_STATE", "set it, since there is no configuration folder")
		}
		dir = filepath.Join(base, "souk", "audit")
	}
	config.State, err = audit.LoadState(audit.StateFile(dir, config.URL))
	return config, dir, err
}

func auditWithProgress(ctx context.Context, config audit.Config) (*audit.Report, error) {
	if term.IsTerminal(int(os.Stderr.Fd())) {
		bar := terminal.NewProgress(os.Stderr)
		defer bar.End()
		config.Progress = func(stage string, done, total int64) { bar.Show(stage, int(done), int(total)) }
	}
	return audit.All(ctx, config)
}
