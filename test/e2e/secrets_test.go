//go:build slow

package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/test/harness"
)

// This waits out real timeouts.

func TestNoSecretReachesLogsMetricsOrReplies(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]sandbox.Fault{"lost requests": sandbox.LostRequest, "garbled answers": sandbox.Garbled} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			expectNoSecretShown(t, fault)
		})
	}
}

// expectNoSecretShown pays once while the RPC works, and once under its fault.
func expectNoSecretShown(t *testing.T, rpcFault sandbox.Fault) {
	w := newWorld(t)
	const credential = "rpc-credential"
	seed, secretFile := w.env["TESTNET_SPONSOR_SECRET"], filepath.Join(t.TempDir(), "sponsor")
	if err := os.WriteFile(secretFile, []byte("\ufeff"+seed+"\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	key := strings.Fields(mustRun(t, w.env, "keys", "create", "shop"))[0]
	metricsPort := harness.FreePort()
	server := serve(t, w.env.With(harness.Env{
		"TESTNET_SPONSOR_SECRET": "", "TESTNET_SPONSOR_SECRET_FILE": secretFile, "TESTNET_RPC_URL": w.URL + "/" + credential,
		"LOG_LEVEL": "debug", "LOG_FORMAT": "json", "METRICS_PORT": metricsPort,
	}))

	secrets := []string{seed, key, credential}
	var seen strings.Builder
	for _, fault := range []sandbox.Fault{sandbox.NoFault, rpcFault} {
		w.SetFaults(func(sandbox.Request) sandbox.Fault { return fault })
		payment := w.payment("")
		secrets = append(secrets, payment.Payload.Transaction()[200:260])
		body, _ := json.Marshal(payment)
		for path, body := range map[string][]byte{"/verify": body, "/settle": body, "/ready": nil, "/supported": nil} {
			_, answer := call(server.URL+path, body, "X-API-Key", key)
			seen.WriteString(answer)
		}
	}
	_, metrics := call("http://127.0.0.1:"+metricsPort+"/metrics", nil)
	if !strings.Contains(metrics, "souk_settlements_total") || !strings.Contains(server.Output(), `"request":"`) {
		t.Errorf("want metrics and request ids in:\n%s", metrics)
	}
	for _, secret := range secrets {
		if strings.Contains(seen.String()+metrics+server.Output(), secret) {
			t.Errorf("%s was shown", secret)
		}
	}
	if status, _ := call(server.URL+"/metrics", nil); status != http.StatusNotFound {
		t.Errorf("the public port answered %d for metrics", status)
	}
}
