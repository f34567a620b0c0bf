package e2e

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

func TestServeNeedsNoSetUpAndSurvivesAKill(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	env := harness.Env{"DATA_DIR": t.TempDir(), "TESTNET_RPC_URL": w.URL, "DISCOVERY_ALLOW_LOOPBACK": "true"}
	server := serve(t, env)
	resource := shop(t, w.requirements()) + "/tides"
	payment := w.payment(resource)
	mustSettle(t, server.URL, payment)
	awaitText(t, server.URL+"/discovery/resources", resource)
	before, err := (&x402.Client{URL: server.URL}).Supported(t.Context())
	if err != nil {
		t.Fatal(err)
	}

	server.Kill()
	server = serve(t, env)
	awaitText(t, server.URL+"/discovery/resources", resource)
	awaitText(t, server.URL+"/supported", before.Signers["stellar:*"][0])
	if again := settle(t, &x402.Client{URL: server.URL}, payment); again.ErrorReason != "settle_exact_stellar_already_settled" {
		t.Errorf("the same payment after the restart got %+v", again)
	}
	mustSettle(t, server.URL, w.payment(""))
	if got := w.Balance(w.USDC(), w.payTo); got != 2*price {
		t.Errorf("the payee has %d, want %d", got, 2*price)
	}
}

func TestServeWarnsOfAnRPCThatDoesNotAnswer(t *testing.T) {
	t.Parallel()
	port := harness.FreePort()
	env := harness.Env{"DATABASE_URL": pgtest.URL(t), "DATA_DIR": t.TempDir(), "PORT": port, "TESTNET_RPC_URL": "http://127.0.0.1:" + harness.FreePort()}
	server, err := harness.StartServer(harness.Souk(env, "serve"), port, "/health")
	if err != nil {
		t.Fatal(err)
	}
	defer server.Stop()
	waitfor.True(t, "a warning", func() bool { return strings.Contains(server.Output(), "setting=TESTNET_RPC_URL") })
}

func pubnetEnv(network *sandboxtest.Sandbox) harness.Env {
	url, certificate := network.TLS()
	return harness.Env{
		"NETWORKS": "stellar:pubnet", "PUBNET_RPC_URL": url, "SSL_CERT_FILE": certificate, "PUBNET_SPONSOR_SECRET": network.NewAccount(0).Seed(),
		"PUBNET_MAX_SPONSOR_SPEND_XLM_PER_HOUR": "10", "PUBNET_REQUIRE_API_KEY": "true",
	}
}

func TestBadSettingsAreNamedInOneLine(t *testing.T) {
	t.Parallel()
	seed := keypair.MustRandom().Seed()
	pubnet := pubnetEnv(sandboxtest.Start(t, sandboxtest.Pubnet))
	wrongNetwork, wrongCertificate := sandboxtest.Start(t).TLS()
	for _, tt := range []struct {
		name, value string
		base        harness.Env
	}{
		{"PORT", "eighty", nil},
		{"PORT", "70000", nil},
		{"LOG_LEVEL", "loud", nil},
		{"ROLES", "cook", nil},
		{"NETWORKS", "stellar:futurenet", nil},
		{"RATE_LIMIT_PER_MINUTE", "-1", nil},
		{"DATABASE_URL", "postgres://user:" + seed + "@[bad", nil},
		{"TESTNET_RPC_URL", "ftp://127.0.0.1/" + seed, nil},
		{"TESTNET_ASSETS", "CABC:USDC:7", nil},
		{"TESTNET_SPONSOR_SECRET", seed[:55], nil},
		{"TESTNET_CHANNEL_COUNT", "0", nil},
		{"PUBNET_RPC_URL", "", pubnet},
		{"PUBNET_RPC_URL", "https://127.0.0.1#header-without-a-value", pubnet},
		{"PUBNET_RPC_URL", wrongNetwork, pubnet.With(harness.Env{"SSL_CERT_FILE": wrongCertificate})},
		{"PUBNET_SPONSOR_SECRET", "", pubnet},
		{"PUBNET_MAX_SPONSOR_SPEND_XLM_PER_HOUR", "", pubnet},
		{"PUBNET_REQUIRE_API_KEY", "", pubnet},
		{"DISCOVERY_ALLOW_LOOPBACK", "true", pubnet},
	} {
		t.Run(tt.name, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "data")
			env := harness.Env{"DATA_DIR": dir, "PORT": harness.FreePort(), "TESTNET_RPC_URL": "http://127.0.0.1:" + harness.FreePort()}
			status, output := souk(env.With(tt.base).With(harness.Env{tt.name: tt.value}), "serve")
			if status != 78 || !strings.Contains(output, tt.name) || strings.Count(output, "\n") != 1 || strings.Contains(output, seed[:55]) {
				t.Errorf("%s=%s gave status %d and:\n%s", tt.name, tt.value, status, output)
			}
		})
	}
	if status, output := souk(nil, "serve", "--testnet-sponsor-secret", seed); status != 78 || strings.Contains(output, seed) {
		t.Errorf("a key on the command line gave status %d and:\n%s", status, output)
	}
}

func TestMangledRequestsGetCodedRefusals(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	server := serve(t, w.env)
	good, _ := json.Marshal(w.payment(""))
	random := rand.New(rand.NewPCG(1, 2))
	junk := []string{"", "null", "-1", "1e999", `"`, `{}`, `[`, `\u0000`, `\ud800`, "\xff", "AAAA", "////"}
	for range 600 {
		at := random.IntN(len(good))
		end := min(len(good), at+random.IntN(6))
		body := bytes.Join([][]byte{good[:at], good[end:]}, []byte(junk[random.IntN(len(junk))]))
		status, answer := call(server.URL+"/verify", body)
		var verdict x402.VerifyResponse
		err := json.Unmarshal([]byte(answer), &verdict)
		explained := verdict.InvalidReason != "" && verdict.InvalidMessage != "" && !strings.HasPrefix(verdict.InvalidReason, "unexpected")
		if err != nil || (status != http.StatusOK && status != http.StatusBadRequest) || verdict.IsValid == explained {
			t.Fatalf("%s\ngot %d %s", body, status, answer)
		}
	}
}

func TestPubnetWithKeys(t *testing.T) {
	t.Parallel()
	w := newWorld(t, sandboxtest.Pubnet)
	testnet := sandboxtest.Start(t)
	env := w.env.With(pubnetEnv(w.Sandbox)).With(harness.Env{
		"NETWORKS": "stellar:testnet,stellar:pubnet", "TESTNET_RPC_URL": testnet.URL, "TESTNET_SPONSOR_SECRET": testnet.NewAccount(0).Seed(),
		"DISCOVERY_ALLOW_LOOPBACK": "", "BAZAAR_ENABLED": "false",
	})
	replicas := []*harness.Server{serve(t, env), serve(t, env)}
	payment := func() x402.Request {
		request := w.payment("")
		request.Requirements.Network, request.Payload.Accepted.Network = stellar.Pubnet.ID, stellar.Pubnet.ID
		return request
	}
	createKey := func(name, network string) string {
		return strings.Fields(mustRun(t, env, "keys", "create", name, "--network", network))[0]
	}
	awaitStatus := func(key string, want int) {
		t.Helper()
		for _, replica := range replicas {
			waitfor.True(t, fmt.Sprint("status ", want), func() bool {
				body, _ := json.Marshal(payment())
				status, _ := call(replica.URL+"/verify", body, "X-API-Key", key)
				return status == want
			})
		}
	}
	if status, output := souk(env, "keys", "create", "shop"); status != 78 {
		t.Errorf("with two networks and no choice, got status %d and:\n%s", status, output)
	}
	key := createKey("shop", "pubnet")
	awaitStatus(key, http.StatusOK)
	awaitStatus("", http.StatusUnauthorized)
	awaitStatus(createKey("trial", "testnet"), http.StatusForbidden)

	// Testnet's RPC stops answering, and pubnet does not notice.
	testnet.SetFaults(func(sandbox.Request) sandbox.Fault { return sandbox.Hung })
	if answer := settle(t, &x402.Client{URL: replicas[0].URL, APIKey: key}, payment()); !answer.Success {
		t.Fatalf("got %+v", answer)
	}
	waitfor.True(t, "the payment to be metered", func() bool {
		_, usage := call(replicas[1].URL+"/usage", nil, "Authorization", "Bearer "+key)
		return strings.Contains(usage, `"requests":1,"settledAmount":"100000"`)
	})
	mustRun(t, env, "keys", "revoke", "shop")
	awaitStatus(key, http.StatusUnauthorized)
}

func TestRolesRunApart(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	keyless := maps.Clone(w.env)
	keyless["DATA_DIR"], keyless["TESTNET_SPONSOR_SECRET"] = t.TempDir(), ""
	facilitator := serve(t, w.env.With(harness.Env{"ROLES": "facilitator"}))
	discovery := serve(t, keyless.With(harness.Env{"ROLES": "discovery"}))
	resource := shop(t, w.requirements()) + "/tides"
	mustSettle(t, facilitator.URL, w.payment(resource))

	// The origin check waits for a worker.
	serve(t, keyless.With(harness.Env{"ROLES": "worker"}))
	awaitText(t, discovery.URL+"/discovery/search?query=tides", resource)
	for _, url := range []string{discovery.URL + "/supported", facilitator.URL + "/discovery/resources"} {
		if status, _ := call(url, nil); status != http.StatusNotFound {
			t.Errorf("%s answered %d", url, status)
		}
	}
	if files, _ := filepath.Glob(filepath.Join(keyless["DATA_DIR"], "*sponsor*")); len(files) > 0 {
		t.Errorf("a replica with no facilitator role wrote %s", files)
	}
}

func TestDoctorSaysWhatToDo(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	env := w.env.With(harness.Env{"DATABASE_URL": "", "DATA_DIR": t.TempDir()})
	expect := func(env harness.Env, status int, advice string) {
		t.Helper()
		if got, output := souk(env, "doctor"); got != status || !strings.Contains(output, advice) {
			t.Errorf("want status %d and %q, got %d and:\n%s", status, advice, got, output)
		}
	}
	expect(env, 78, "holds no database")
	mustRun(t, env, "migrate")
	expect(env, 1, "0 of 16 open")
	mustRun(t, env, "channels", "grow", "16")
	expect(env, 1, "souk contracts deploy --network testnet")
	mustRun(t, env, "contracts", "deploy")
	expect(env, 0, "16 of 16 open")
	expect(env.With(harness.Env{"TESTNET_RPC_URL": "http://127.0.0.1:" + harness.FreePort()}), 1, "Check TESTNET_RPC_URL")
	w.AdvanceTime(time.Hour)
	w.CloseLedger()
	expect(env, 1, "NTP")
}
