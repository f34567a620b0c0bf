//go:build slow

// Package gateway runs souk gateway, pay and check as a seller and a buyer would.
package gateway

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/test/harness"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const (
	price = 100_000
	input = `{"text":"one two"}`
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// souk runs a command, and returns its standard output and then its standard error.
func souk(env harness.Env, args ...string) (string, string, error) {
	var stdout, stderr bytes.Buffer
	cmd := harness.Souk(env, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	return stdout.String(), stderr.String(), err
}

func get(url string) string {
	resp, err := http.Get(url)
	if err != nil {
		return ""
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	return string(body)
}

func TestAnAPIIsSoldListedAndVerified(t *testing.T) {
	t.Parallel()
	network := sandboxtest.Start(t, sandboxtest.LedgerTime(time.Second))
	payer, payTo, sponsor := network.NewAccount(100*price), network.NewAccount(0).Address(), keypair.MustRandom()
	network.Fund(sponsor.Address())
	// The service and the gateway share a database, as an operator might have them do.
	shared := harness.Env{"TESTNET_RPC_URL": network.URL, "DATABASE_URL": pgtest.URL(t), "DATA_DIR": t.TempDir()}
	service, err := harness.Serve(shared.With(harness.Env{
		"TESTNET_SPONSOR_SECRET": sponsor.Seed(), "TESTNET_CHANNEL_COUNT": "4", "DISCOVERY_ALLOW_LOOPBACK": "true",
	}))
	check(t, err)
	defer service.Stop()

	var onCall atomic.Pointer[func()]
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if act := onCall.Swap(nil); act != nil {
			(*act)()
		}
		_, _ = io.WriteString(w, `{"words":2}`)
	}))
	defer api.Close()

	port, file := harness.FreePort(), filepath.Join(t.TempDir(), "gateway.toml")
	_, _, err = souk(nil, "gateway", "init", file)
	check(t, err)
	if _, said, err := souk(shared, "gateway", file); err == nil || !strings.Contains(said, "line 6: pay_to") {
		t.Errorf("the starter file as it is: got %v, %s", err, said)
	}
	starter, err := os.ReadFile(file)
	check(t, err)
	check(t, os.WriteFile(file, []byte(fillIn(string(starter), payTo, port, service.URL, api.URL)), 0o600))
	gateway, err := harness.StartServer(harness.Souk(shared, "gateway", file), port, jobapi.ManifestPath)
	check(t, err)
	defer gateway.Stop()
	check(t, gateway.Await("word of what it cannot sell", func() bool { return strings.Contains(gateway.Output(), "use souk paywall") }))
	createURL := gateway.URL + "/services/word-count/jobs"
	buying := shared.With(harness.Env{"SOUK_PAYER_SECRET": payer.Seed()})
	step := func(name string, payments int64, run func(t *testing.T)) {
		t.Run(name, func(t *testing.T) {
			before := network.Balance(network.USDC(), payTo)
			run(t)
			if got := network.Balance(network.USDC(), payTo) - before; got != payments*price {
				t.Errorf("the seller received %d, want %d payments", got, payments)
			}
		})
	}

	step("J2 the stock JavaScript buyer pays without job headers", 1, func(t *testing.T) {
		rpc, certificate := network.TLS()
		env := harness.Env{"PAYER_SECRET": payer.Seed(), "RPC_URL": rpc, "NODE_EXTRA_CA_CERTS": certificate}
		var got struct {
			Body    string         `json:"body"`
			Payment map[string]any `json:"payment"`
		}
		check(t, harness.RunJSON(harness.Node(env, "js/buyer.mjs", createURL, "POST", input), &got))
		var job jobapi.Job
		if json.Unmarshal([]byte(got.Body), &job) != nil || string(job.Output) != `{"words":2}` || job.Token == "" || got.Payment["success"] != true {
			t.Errorf("got %+v", got)
		}
	})
	step("it is listed with its standard, charge and duration", 0, func(t *testing.T) {
		var listing string
		waitfor.True(t, "the manifest among the listing's facts", func() bool {
			listing = get(service.URL + "/discovery/resources")
			return strings.Contains(listing, jobapi.Standard)
		})
		if !strings.Contains(listing, `"chargeMode":"on-success"`) || !strings.Contains(listing, `"expectedDurationSeconds":1`) {
			t.Errorf("got %s", listing)
		}
	})
	step("souk pay names the setting that stops it", 0, func(t *testing.T) {
		for says, args := range map[string][]string{"--dev": {}, "raise --max": {"--dev", "--max=0.009"}} {
			if _, said, err := souk(buying, append([]string{"pay", createURL, "-d", input}, args...)...); err == nil || !strings.Contains(said, says) {
				t.Errorf("got %v, %s; want %q", err, said, says)
			}
		}
		if _, said, err := souk(shared, "pay", "--dev", createURL, "-d", input); err == nil || !strings.Contains(said, "SOUK_PAYER_SECRET") {
			t.Errorf("without a key: got %v, %s", err, said)
		}
	})
	step("souk pay resumes after kill -9", 1, func(t *testing.T) {
		started := make(chan *harness.Process, 1)
		onCall.Store(new(func() { (<-started).Kill() }))
		first, err := harness.Start(harness.Souk(buying, "pay", "--dev", createURL, "-d", input))
		check(t, err)
		started <- first
		if first.Wait() == nil || !strings.Contains(first.Output(), "charged on-success") {
			t.Fatalf("it was not killed: %s", first.Output())
		}
		output, said, err := souk(buying, "pay", "--dev", createURL, "-d", input)
		if err != nil || output != `{"words":2}`+"\n" || !strings.Contains(said, "Resuming") || !strings.Contains(said, "Paid 0.01 USDC") {
			t.Errorf("got %q, %v\n%s", output, err, said)
		}
	})
	step("souk check finds level 3", 1, func(t *testing.T) {
		output, said, err := souk(buying, "check", "--dev", "--pay", gateway.URL+jobapi.ManifestPath)
		if t.Log(output); err != nil || !strings.Contains(output, "Level 3: recoverable, load-safe.") {
			t.Errorf("got %v\n%s", err, said)
		}
	})
}
