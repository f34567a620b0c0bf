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
	"github.com/souk402/souk/sdk/httpclient"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// auditTimeout is many times what a version needs to reach the log.
const auditTimeout = 10 * time.Second

// Audit holds the flags of souk audit.
type Audit struct {
	ID          *listingID `arg:"" optional:"" help:"The listing's id, or the address of its page."`
	All         bool       `help:"Audit the whole log, and the catalog against it."`
	Key         string     `env:"SOUK_LOG_KEY" help:"The log's public key. By default, the one seen in the first audit of this service."`
	AcceptEpoch int        `placeholder:"N" help:"Accept that entries seen before were lost in the declared epochs up to N."`
	State       string     `env:"SOUK_AUDIT_STATE" placeholder:"DIR" help:"Where audits remember what they saw. By default, in your user's configuration folder."`

	clientFlags `embed:""`
	app.Chains  `embed:""`
}

// Run runs the command.
func (c *Audit) Run(ctx context.Context) error {
	if c.All == (c.ID != nil) {
		return errors.New("name one listing's id, or pass --all")
	}
	config, file, err := c.config()
	if err != nil {
		return err
	}
	var report *audit.Report
	if c.All {
		report, err = auditWithProgress(ctx, config)
	} else {
		report, err = audit.Listing(ctx, config, c.ID.id)
	}
	if err != nil {
		return err
	}
	if !c.JSON {
		fmt.Print(report)
	} else if err := printJSON(report); err != nil {
		return err
	}
	if address, _ := url.Parse(c.URL); !report.Passed && report.Findings[0].Code == audit.CodeKeyChanged && c.Key == "" && httpclient.IsLoopback(address) {
		return fmt.Errorf("the log's key changed; if this is a new service at an old address, such as another run of `souk dev`, delete %s", file)
	} else if !report.Passed {
		return fmt.Errorf("the history does not verify (%s); what earlier audits saw is kept unchanged in %s", report.Findings[0].Code, file)
	}
	if err := config.State.Save(file); err != nil {
		return fmt.Errorf("the history verifies, but cannot be remembered (choose another --state): %w", err)
	}
	return nil
}

func (c *Audit) config() (config audit.Config, file string, err error) {
	config = audit.Config{URL: c.URL, Key: strings.TrimSpace(c.Key), AcceptEpoch: c.AcceptEpoch, Timeout: auditTimeout, RPC: map[string]*stellarrpc.Client{}}
	if _, err := note.NewVerifier(config.Key); config.Key != "" && err != nil {
		return config, "", setting.Errorf("--key", "it is not a log's public key, such as GET /discovery/log gives")
	}
	chains, err := c.Select(true, c.PubnetRPCURL != "")
	if err != nil {
		return config, "", err
	}
	for _, chain := range chains {
		config.RPC[chain.ID] = chain.RPC
	}
	dir := c.State
	if dir == "" {
		base, err := os.UserConfigDir()
		if err != nil {
			return config, "", setting.Errorf("SOUK_AUDIT_STATE", "set it, since there is no configuration folder")
		}
		dir = filepath.Join(base, "souk", "audit")
	}
	file = audit.StateFile(dir, config.URL)
	config.State, err = audit.LoadState(file)
	return config, file, err
}

func auditWithProgress(ctx context.Context, config audit.Config) (*audit.Report, error) {
	const clearLine = "\r\x1b[K"
	if term.IsTerminal(int(os.Stderr.Fd())) {
		config.Progress = func(stage string, done, total int64) {
			fmt.Fprint(os.Stderr, clearLine+audit.ProgressBar(stage, done, total))
		}
		defer fmt.Fprint(os.Stderr, clearLine)
	}
	return audit.All(ctx, config)
}
