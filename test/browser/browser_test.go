//go:build slow

// Package browser uses `souk dev` as a visitor and an auditor would.
package browser

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/souk402/souk/internal/platform/terminal"
	"github.com/souk402/souk/test/harness"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// visitor returns the command that runs a script with a browser.
func visitor(t *testing.T, script string, args ...string) *exec.Cmd {
	t.Helper()
	chromium, err := exec.LookPath("chromium")
	must(t, err)
	return harness.Node(harness.Env{"CHROMIUM": chromium, "SCREENSHOTS": os.Getenv("SCREENSHOTS")}, script, args...)
}

// paste runs a command in a shell that has no key, and knows no RPC, unless the settings give them.
func paste(t *testing.T, env harness.Env, command string, want ...string) {
	t.Helper()
	shell := exec.CommandContext(t.Context(), "/bin/sh", "-c", command)
	shell.Env = env.With(harness.Env{"DATA_DIR": t.TempDir()}).List()
	output, err := shell.CombinedOutput()
	t.Logf("$ %s\n%s", command, output)
	must(t, err)
	for _, phrase := range want {
		if !strings.Contains(string(output), phrase) {
			t.Errorf("%s does not print %q", command, phrase)
		}
	}
}

func TestAVisitorAndAnAuditor(t *testing.T) {
	port := harness.FreePort()
	dev, err := harness.Start(harness.Souk(harness.Env{"PORT": port}, "dev", "--ledger-time=200ms"))
	must(t, err)
	t.Cleanup(dev.Stop)
	must(t, dev.Await("the samples", func() bool { return strings.Contains(dev.Output(), "Ctrl-C stops it") }))
	url := "http://127.0.0.1:" + port

	var offered struct {
		Pay   []string `json:"pay"`
		Audit string   `json:"audit"`
	}
	must(t, harness.RunJSON(visitor(t, "js/pages.mjs", url), &offered))
	for _, command := range offered.Pay {
		paste(t, nil, command, "Paid")
	}
	auditor := harness.Env{"SOUK_AUDIT_STATE": t.TempDir()}
	paste(t, auditor, offered.Audit, "! PRICE: 0.005 USDC →", "Claimed by its domain", "1 confirmed on the network", "The history verifies.")

	// The commands that dev suggests carry the sandbox's address and a funded key.
	sandbox := harness.Env{}
	for _, setting := range regexp.MustCompile(`(TESTNET_RPC_URL|SOUK_PAYER_SECRET_FILE)=(\S+)`).FindAllStringSubmatch(dev.Output(), -1) {
		sandbox[setting[1]] = setting[2]
	}
	t.Run("commands", func(t *testing.T) { testCommandsSendTheExample(t, url, sandbox) })
	t.Run("seller", func(t *testing.T) { testASellerChecksRoutes(t, url, sandbox) })
	paste(t, auditor.With(sandbox), terminal.Quote(harness.Binary())+" audit --all --url "+url, "the log still begins with", "The history verifies.")

	var verified struct {
		Entries int `json:"entries"`
	}
	must(t, harness.RunJSON(harness.Node(nil, "js/verify-log.mjs", url), &verified))
	if verified.Entries < 10 {
		t.Errorf("the independent verifier read %d entries", verified.Entries)
	}
}
