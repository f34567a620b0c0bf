package commands

import (
	"cmp"
	"encoding/csv"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/internal/signin"
	"github.com/souk402/souk/sdk/httpclient"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
	"github.com/souk402/souk/test/market"
)

type world struct {
	*sandboxtest.Sandbox
	t             *testing.T
	env           harness.Env
	payer, seller *keypair.Full
	goods         *market.Goods
}

func newWorld(t *testing.T, settings harness.Env) *world {
	t.Parallel()
	w := &world{Sandbox: sandboxtest.Start(t, sandboxtest.LedgerTime(100*time.Millisecond)), t: t}
	w.payer, w.seller = w.NewAccount(1e9), w.NewAccount(0)
	w.env = settings.With(harness.Env{
		"DATABASE_URL": pgtest.URL(t), "DATA_DIR": t.TempDir(), "TESTNET_RPC_URL": w.URL, "TESTNET_SPONSOR_SECRET": w.NewAccount(0).Seed(),
		"TESTNET_CHANNEL_COUNT": "2", "DISCOVERY_ALLOW_LOOPBACK": "true", "SOUK_OWNER_SECRET": w.seller.Seed(),
	})
	shop := httptest.NewUnstartedServer(nil)
	w.goods = market.NewGoods("http://"+shop.Listener.Addr().String()+"/weather", w.seller.Address())
	shop.Config.Handler = w.goods
	shop.Start()
	t.Cleanup(shop.Close)
	return w
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) serve(roles string) *harness.Server {
	server, err := harness.Serve(w.env.With(harness.Env{"ROLES": roles}))
	w.must(err)
	w.t.Cleanup(server.Kill)
	w.env["SOUK_URL"] = cmp.Or(w.env["SOUK_URL"], server.URL)
	return server
}

// souk checks a command's exit status and that it prints the wanted pattern, whose match it returns.
func (w *world) souk(env harness.Env, status int, want string, args ...string) string {
	w.t.Helper()
	cmd := harness.Souk(w.env.With(env), args...)
	output, _ := cmd.CombinedOutput()
	match := regexp.MustCompile(want).Find(output)
	if cmd.ProcessState.ExitCode() != status || match == nil {
		w.t.Fatalf("souk %s ended with %d, want %d and %q:\n%s", strings.Join(args, " "), cmd.ProcessState.ExitCode(), status, want, output)
	}
	return string(match)
}

func (w *world) payment() x402.Request {
	terms := w.goods.Accepts[0]
	terms.MaxTimeoutSeconds = 300
	signed := w.Pay(sandboxtest.Payment{Payer: w.payer, To: w.seller.Address(), Amount: 100000})
	return x402.Request{Version: 2, Requirements: terms, Payload: x402.Payload{
		Version: 2, Accepted: terms, Payload: x402.TransactionPayload(signed), Resource: market.JSON(w.goods.Resource), Extensions: market.JSON(w.goods.Extensions),
	}}
}

func (w *world) pay(key string) (hash string) {
	w.t.Helper()
	answer, _, err := (&x402.Client{URL: w.env["SOUK_URL"], APIKey: key}).Settle(w.t.Context(), w.payment(), "")
	if !answer.Success {
		w.t.Fatalf("settle answered %+v, %v", answer, err)
	}
	return answer.Transaction
}

// call returns the status and body of an answer.
func (w *world) call(url, bearer, method, path string, body any) (int, string) {
	w.t.Helper()
	answer, err := httpclient.API{URL: url, Bearer: bearer}.Send(w.t.Context(), method, path, nil, body)
	if refusal, ok := errors.AsType[*httpclient.APIError](err); ok {
		return refusal.Status, refusal.Error()
	}
	w.must(err)
	return answer.Status, string(answer.Body)
}

func (w *world) awaitVerdict(url, key, want string) {
	w.t.Helper()
	request := w.payment()
	waitfor.True(w.t, want, func() bool {
		_, body := w.call(url, key, http.MethodPost, "/verify", request)
		return strings.Contains(body, want)
	})
}

// A hook collects the messages that the official library accepts.
type hook struct {
	mu     sync.Mutex
	secret string
	bodies []string
}

func (w *world) addHook(env harness.Env, args ...string) *hook {
	h := new(hook)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		h.mu.Lock()
		defer h.mu.Unlock()
		verifier, err := standardwebhooks.NewWebhook(h.secret)
		if err = cmp.Or(err, verifier.Verify(body, r.Header)); err != nil {
			w.t.Errorf("%s: %v", body, err)
		}
		h.bodies = append(h.bodies, string(body))
	}))
	w.t.Cleanup(server.Close)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.secret = w.souk(env, 0, `whsec_\S+`, append([]string{"webhooks", "add", server.URL}, args...)...)
	return h
}

// count returns how many messages match a pattern.
func (h *hook) count(pattern string) (n int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, body := range h.bodies {
		if regexp.MustCompile(pattern).MatchString(body) {
			n++
		}
	}
	return n
}

func TestASellerMakesAKeyIsBilledAndIsBlocked(t *testing.T) {
	w := newWorld(t, harness.Env{"SELF_SERVICE_KEYS": "true", "TESTNET_REQUIRE_API_KEY": "true"})
	first, second := w.serve("facilitator"), w.serve("facilitator,discovery,worker")
	if _, page := w.call(second.URL, "", http.MethodGet, "/check", nil); !strings.Contains(page, "You need an API key") || !strings.Contains(page, "souk apikey create --url "+second.URL) {
		t.Errorf("the sellers' page says:\n%s", page)
	}
	w.awaitVerdict(first.URL, "", "souk apikey create")
	w.souk(nil, 1, "key_not_found", "apikey", "revoke")
	key := w.souk(nil, 0, `souk_\w+`, "apikey", "create")
	w.souk(nil, 1, "key_exists", "apikey", "create")
	w.souk(nil, 0, `souk_\w+`, "keys", "create", "=1+1")
	w.pay(key)
	w.pay(key)

	reader, err := signin.SignIn(t.Context(), httpclient.API{URL: first.URL}, signin.Request{Key: w.seller, Scope: signin.Read})
	w.must(err)
	for _, try := range [][3]string{
		{key, "POST", "/keys"}, {key, "DELETE", "/keys"},
		{reader.Bearer, "POST", "/keys"}, {reader.Bearer, "DELETE", "/keys"}, {reader.Bearer, "POST", "/webhooks"}, {reader.Bearer, "GET", "/webhooks"},
	} {
		if status, body := w.call(first.URL, try[0], try[1], try[2], nil); status != http.StatusForbidden {
			t.Errorf("%s %s answered %d %s", try[1], try[2], status, body)
		}
	}

	rows, err := csv.NewReader(strings.NewReader(w.souk(nil, 0, `(?s).*`, "keys", "list", "--csv", "--since", "yesterday"))).ReadAll()
	w.must(err)
	if len(rows) != 3 || rows[1][2] != w.seller.Address() || rows[1][6] != "2" || rows[1][8] == "0" || rows[2][0] != "'=1+1" || rows[2][6] != "0" {
		t.Errorf("the bill is %q", rows)
	}
	w.souk(nil, 0, ` 0 +0 +0 +0 +created .* self-service key of `+w.seller.Address(), "keys", "--until", "2020-01-01")
	w.souk(nil, 78, "after --until", "keys", "list", "--since", "today", "--until", "2020-01-01")
	w.souk(nil, 78, "--since.*today or yesterday", "keys", "list", "--since", "monday")

	w.souk(nil, 0, "no replica sponsors", "block", w.seller.Address())
	w.awaitVerdict(first.URL, key, x402.CodeAccountBlocked)
	w.awaitVerdict(second.URL, key, x402.CodeAccountBlocked)
	w.souk(nil, 0, "Revoked", "apikey", "revoke")
	w.souk(nil, 1, "blocked this account", "apikey", "create")
	w.souk(nil, 0, "Lifted", "block", "--lift", w.seller.Address())
	w.awaitVerdict(second.URL, key, "unauthorized")
	w.awaitVerdict(first.URL, w.souk(nil, 0, `souk_\w+`, "keys", "create", "shop"), `"isValid":true`)
}

func TestWebhooksOutliveACrash(t *testing.T) {
	w := newWorld(t, nil)
	facilitator := w.serve("facilitator")
	w.souk(nil, 1, "Ask the operator", "apikey", "create")
	key := w.souk(nil, 0, `souk_\w+`, "keys", "create", "shop")
	byKey, asPayer := harness.Env{"SOUK_OWNER_SECRET": "", "FACILITATOR_API_KEY": key}, harness.Env{"SOUK_OWNER_SECRET": w.payer.Seed()}
	account, keyed, listings, stranger := w.addHook(nil), w.addHook(byKey), w.addHook(nil, "--event", "listing.withdrawn"), w.addHook(asPayer)

	// No worker has run yet, so all that these events have is their rows.
	withKey, without := w.pay(key), w.pay("")
	facilitator.Kill()
	delete(w.env, "SOUK_URL")
	w.serve("facilitator,worker")
	await := func(pattern string, hooks ...*hook) {
		t.Helper()
		for _, h := range hooks {
			waitfor.True(t, pattern, func() bool { return h.count(pattern) == 1 })
		}
	}
	await(`"payment.settled".*"payer":"`+w.payer.Address()+`".*"amount":"100000","calls":1,"transaction":"`+withKey, account, keyed)
	await(without, account)
	await(`"listing.published".*"resource":"`+w.goods.URL()+`","method":"GET"`, account, keyed)
	w.souk(nil, 0, "withdrawn: 1", "block", w.seller.Address(), "--reason", "Phishing.")
	await(`"listing.withdrawn".*"code":"bazaar_blocked","reason":"Phishing."`, account, keyed, listings)
	if got := []int{account.count(""), keyed.count(""), listings.count(""), stranger.count("")}; !slices.Equal(got, []int{4, 3, 1, 0}) {
		t.Errorf("the webhooks got %v messages", got)
	}

	id := w.souk(byKey, 0, `(?s)^\S+  http.*Last delivered`, "webhooks")[:36]
	w.souk(asPayer, 1, "webhook_not_found", "webhooks", "remove", id)
	w.souk(byKey, 0, "Removed", "webhooks", "remove", id)
	w.souk(byKey, 0, "no webhooks", "webhooks", "list")
}
