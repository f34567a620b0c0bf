//go:build slow

// Package publishing runs souk publish against sellers who settle through the real service.
package publishing

import (
	"bytes"
	"io"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	batchcontract "github.com/souk402/souk/facilitator/batch/contract"
	uptocontract "github.com/souk402/souk/facilitator/upto/contract"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/publish"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/internal/wallet"
	"github.com/souk402/souk/test/harness"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// How souk ends, besides 0 and 1.
const (
	exitTryAgain = 75
	exitUsage    = 78
)

// A world is a network and a service on it.
type world struct {
	*sandboxtest.Sandbox
	service string
}

func newWorld(t *testing.T, settings harness.Env, options ...sandboxtest.Option) *world {
	network := sandboxtest.Start(t, options...)
	sponsor := network.NewAccount(0)
	// The service would deploy these only after it is ready, and buyers refuse a contract that is not there.
	network.Install(sponsor.Address(), uptocontract.Wasm)
	network.Install(sponsor.Address(), batchcontract.Wasm)
	service, err := harness.Serve(settings.With(harness.Env{
		"DATABASE_URL": pgtest.URL(t), "DISCOVERY_ALLOW_LOOPBACK": "true",
		"TESTNET_RPC_URL": network.URL, "TESTNET_SPONSOR_SECRET": sponsor.Seed(),
	}))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(service.Stop)
	return &world{Sandbox: network, service: service.URL}
}

// A user runs souk publish for one API, with a wallet that holds 100 USDC and has the default limits.
type user struct {
	t    *testing.T
	env  harness.Env
	args []string
	// answers is what is typed at the questions.
	answers string
}

func (w *world) newUser(t *testing.T, api, file string) *user {
	dataDir := t.TempDir()
	harness.Check(wallet.At(dataDir).Create(w.NewAccount(1e9)))
	return &user{t: t, args: []string{"publish", api, "--openapi", file}, env: harness.Env{"SOUK_URL": w.service, "TESTNET_RPC_URL": w.URL, "DATA_DIR": dataDir}}
}

func (u *user) souk(args ...string) *exec.Cmd { return harness.Souk(u.env, args...) }

// run returns the output of another command than publish, which must succeed.
func (u *user) run(args ...string) string {
	u.t.Helper()
	output, err := u.souk(args...).CombinedOutput()
	if err != nil {
		u.t.Fatalf("souk %q: %v\n%s", args, err, output)
	}
	return string(output)
}

func (u *user) command(args ...string) *exec.Cmd {
	cmd := u.souk(slices.Concat(u.args, args)...)
	cmd.Stdin = strings.NewReader(u.answers)
	return cmd
}

// publish runs the command, checks its exit status and that it printed each text, and returns its standard output.
func (u *user) publish(status int, args []string, texts ...string) []byte {
	u.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := u.command(args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	_ = cmd.Run()
	output := stderr.String() + stdout.String()
	if cmd.ProcessState.ExitCode() != status || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(output, text) }) {
		u.t.Fatalf("souk publish %q ended with %d, want %d and %q in:\n%s", args, cmd.ProcessState.ExitCode(), status, texts, output)
	}
	u.t.Log(output)
	return stdout.Bytes()
}

// A report is what --json prints.
type report struct {
	Routes   []*publish.Route `json:"routes"`
	Payments int              `json:"payments"`
}

func (u *user) publishJSON(args ...string) (r report) {
	u.t.Helper()
	harness.Check(json.Unmarshal(u.publish(0, append(args, "--json")), &r))
	return r
}

var yes = []string{"--yes"}

// startPaywall runs souk paywall, and returns its URL.
func (w *world) startPaywall(t *testing.T, payTo string, args ...string) string {
	port := harness.FreePort()
	cmd := harness.Souk(harness.Env{"SOUK_URL": w.service, "PORT": port}, append([]string{"paywall", "--pay-to", payTo}, args...)...)
	server, err := harness.StartServer(cmd, port, "/.well-known/stellar.toml")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Stop)
	return server.URL
}

func get(t *testing.T, url string) string {
	t.Helper()
	response, err := http.DefaultClient.Do(harness.Must(http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)))
	harness.Check(err)
	defer response.Body.Close()
	body := harness.Must(io.ReadAll(response.Body))
	if response.StatusCode != http.StatusOK {
		t.Fatalf("%s answered %d %s", url, response.StatusCode, body)
	}
	return string(body)
}
