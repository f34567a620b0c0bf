//go:build slow

package e2e

import (
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

// The yardstick's mock network was written apart from the sandbox, so these
// tests show that Souk does not depend on the sandbox's own behaviour.
func startMock(t *testing.T, flags ...string) (url string, env harness.Env) {
	t.Helper()
	mock, err := harness.MockRPC(flags...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(mock.Stop)
	return mock.URL, harness.OnMock(mock.URL).With(harness.Env{"DATA_DIR": t.TempDir()})
}

func yardstick(t *testing.T, env harness.Env, charged int, script string, args ...string) harness.Report {
	t.Helper()
	var report harness.Report
	if err := harness.RunJSON(harness.Node(env, "yardstick/"+script, args...), &report); err != nil {
		t.Fatal(err)
	}
	if report.PaymentsCharged != charged || report.ChargedButNeverToldSuccess != 0 || report.ToldSuccessButNotCharged != 0 {
		t.Errorf("%s %v: want %d charged and told so, got %+v", script, args, charged, report)
	}
	return report
}

func TestYardstickLoad(t *testing.T) {
	rpc, env := startMock(t, "--close-ms", "2000", "--latency-ms", "10", "--lose-every", "3")
	server := serve(t, env)
	load := func(charged int, args ...string) harness.Report {
		return yardstick(t, nil, charged, "load.mjs", append(args, "--url", server.URL, "--rpc", rpc, "--concurrency", "200")...)
	}
	if got := load(0, "--op", "verify", "--count", "200", "--bazaar"); got.Outcomes["ok"] != 200 || got.RPCCallsPerRequest["simulateTransaction"] != 1 {
		t.Errorf("verify: %+v", got)
	}
	if got := load(200, "--op", "settle", "--count", "200", "--bazaar"); got.Outcomes["ok"] != 200 {
		t.Errorf("a burst with lost answers: %+v", got)
	}
	if got := load(1, "--op", "settle", "--count", "10", "--same"); got.Outcomes["ok"] != 1 || got.Applied["SUCCESS"] != 1 || len(got.Applied) != 1 {
		t.Errorf("ten copies: %+v", got)
	}
}

func TestYardstickPaymentIsCataloged(t *testing.T) {
	rpc, env := startMock(t, "--close-ms", "1000")
	server := serve(t, env)
	payments, err := harness.MockPayments(rpc, 1, 1)
	if err != nil {
		t.Fatal(err)
	}
	var request x402.Request
	if err := json.Unmarshal(payments[0], &request); err != nil {
		t.Fatal(err)
	}
	resource := shop(t, request.Requirements) + "/tides"
	request.Payload.Resource, _ = json.Marshal(x402.Resource{URL: resource})
	mustSettle(t, server.URL, request)
	awaitText(t, server.URL+"/discovery/resources", resource, `"symbol":"USDC"`, `"receivable":true`)
}

func TestYardstickCrash(t *testing.T) {
	rpc, env := startMock(t, "--close-ms", "4000")
	env["PORT"] = harness.FreePort()
	got := yardstick(t, env, 10, "crash.mjs", "--url", "http://127.0.0.1:"+env["PORT"], "--rpc", rpc, "--", harness.Binary(), "serve")
	if got.Retry["ok"] != 10 {
		t.Errorf("retries after the crash got %v", got.Retry)
	}
}
