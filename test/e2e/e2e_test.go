// Package e2e runs the souk binary as its users do.
package e2e

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const price = 100_000

// A world is a sandbox network with a buyer and a payee, and Souk's settings for it.
type world struct {
	*sandboxtest.Sandbox
	payer *keypair.Full
	payTo string
	env   harness.Env
}

func newWorld(t *testing.T, options ...sandboxtest.Option) *world {
	t.Helper()
	network := sandboxtest.Start(t, options...)
	return &world{
		Sandbox: network, payer: network.NewAccount(1_000_000 * sandbox.Unit), payTo: network.NewAccount(0).Address(),
		env: harness.Env{
			"DATABASE_URL": pgtest.URL(t), "TESTNET_RPC_URL": network.URL, "TESTNET_SPONSOR_SECRET": network.NewAccount(0).Seed(),
			"TESTNET_CHANNEL_COUNT": "16", "DISCOVERY_ALLOW_LOOPBACK": "true",
		},
	}
}

// newWorldWithNoContracts is for tests that the deployment of contracts, which goes on after a replica is ready, would disturb.
func newWorldWithNoContracts(t *testing.T, options ...sandboxtest.Option) *world {
	t.Helper()
	w := newWorld(t, options...)
	w.env["TESTNET_SCHEMES"] = x402.SchemeExact
	return w
}

func serve(t *testing.T, env harness.Env) *harness.Server {
	t.Helper()
	server, err := harness.Serve(env)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if server.Stop(); t.Failed() {
			t.Log(server.Output())
		}
	})
	return server
}

func (w *world) requirements() x402.Requirements {
	return x402.Requirements{
		Scheme: x402.SchemeExact, Network: stellar.Testnet.ID, Asset: w.USDC(), PayTo: w.payTo,
		Amount: "100000", MaxTimeoutSeconds: 300, Extra: x402.SponsoredFees(),
	}
}

const declaration = `{"bazaar":{"info":{"input":{"type":"http","method":"GET"}},"schema":{"type":"object"}}}`

// payment is a fresh one, which lists the resource unless that is "".
func (w *world) payment(resource string) x402.Request {
	request := w.request(w.Pay(sandboxtest.Payment{Payer: w.payer, To: w.payTo, Amount: price}))
	if resource != "" {
		request.Payload.Resource, _ = json.Marshal(x402.Resource{URL: resource})
		request.Payload.Extensions = jsontext.Value(declaration)
	}
	return request
}

func (w *world) request(transaction string) x402.Request {
	return x402.Request{Version: 2, Requirements: w.requirements(), Payload: x402.Payload{
		Version: 2, Accepted: w.requirements(), Payload: x402.TransactionPayload(transaction),
	}}
}

// shop demands this payment at every path but stellar.toml's, and returns its origin.
func shop(t *testing.T, requirements x402.Requirements) string {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/.well-known/") {
			http.NotFound(w, r)
			return
		}
		demand, _ := x402.EncodeHeader(x402.PaymentRequired{
			Version: 2, Accepts: []x402.Requirements{requirements}, Extensions: jsontext.Value(declaration),
			Resource: x402.Resource{URL: "http://" + r.Host + r.URL.Path, Description: "Tide tables for a harbour"},
		})
		w.Header().Set(x402.HeaderPaymentRequired, demand)
		w.WriteHeader(http.StatusPaymentRequired)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func settle(t *testing.T, facilitator *x402.Client, request x402.Request) x402.SettleResponse {
	t.Helper()
	answer, _, err := facilitator.Settle(t.Context(), request, "")
	if err != nil {
		t.Fatal(err)
	}
	return answer
}

func mustSettle(t *testing.T, url string, request x402.Request) {
	t.Helper()
	if answer := settle(t, &x402.Client{URL: url}, request); !answer.Success {
		t.Fatalf("a good payment was refused: %+v", answer)
	}
}

var client = &http.Client{Timeout: time.Minute}

// call returns status 0 when there is no answer. A body makes it a POST.
func call(url string, body []byte, header ...string) (status int, answer string) {
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	req, _ := http.NewRequest(method, url, bytes.NewReader(body))
	req.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	resp, err := client.Do(req)
	if err != nil {
		return 0, err.Error()
	}
	defer resp.Body.Close()
	data, _ := io.ReadAll(resp.Body)
	return resp.StatusCode, string(data)
}

// awaitText waits until the URL answers 200 with each of the texts.
func awaitText(t *testing.T, url string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		waitfor.True(t, text+" at "+url, func() bool {
			status, answer := call(url, nil)
			return status == http.StatusOK && strings.Contains(answer, text)
		})
	}
}

// souk runs a command to its end, and returns its exit status and all that it printed.
func souk(env harness.Env, args ...string) (status int, output string) {
	cmd := harness.Souk(env, args...)
	data, _ := cmd.CombinedOutput()
	return cmd.ProcessState.ExitCode(), string(data)
}

func mustRun(t *testing.T, env harness.Env, args ...string) string {
	t.Helper()
	status, output := souk(env, args...)
	if status != 0 {
		t.Fatalf("souk %s ended with status %d:\n%s", strings.Join(args, " "), status, output)
	}
	return output
}
