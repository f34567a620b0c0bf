//go:build slow

package prepaid

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/test/harness"
)

func TestTreasuryKeyIsRotatedByTheManualsSteps(t *testing.T) {
	t.Parallel()
	w := newWorld(t, pgtest.URL(t))
	souk := w.keep(harness.Serve(w.service))
	tool := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer upstream-secret" {
			rw.WriteHeader(http.StatusUnauthorized)
		}
		_, _ = io.WriteString(rw, `{"result":{}}`)
	}))
	defer tool.Close()
	want := func(status int, method, path, key, idempotencyKey, body string) []byte {
		t.Helper()
		got, answer := w.send(method, path, key, idempotencyKey, body)
		if got != status {
			t.Fatalf("%s answered %d, want %d: %s", path, got, status, answer)
		}
		return answer
	}
	payer := w.NewAccount(10 * sandbox.Unit)
	w.run(w.as(payer), 0, "Deposited", "prepaid", "deposit", "10")
	seller, key := w.run(w.as(w.NewAccount(0)), 0, `spk_\w+`, "prepaid", "key", "provider"), w.run(w.as(payer), 0, `spk_\w+`, "prepaid", "key")
	want(200, "PUT", "/api/v1/bazaar/provider", seller, "", `{"name":"A","endpoint_url":"`+tool.URL+`","protocol":"jsonrpc","upstream_token":"upstream-secret"}`)
	want(200, "PUT", "/api/v1/bazaar/tools/echo", seller, "", "{}")
	const call = `{"tool_name":"echo","input":{}}`
	first := want(200, "POST", "/api/bazaar/proxy", key, "first", call)
	link := regexp.MustCompile(`/api/v1/bazaar/receipts/[^"]+`).Find(want(201, "POST", "/api/v1/bazaar/meter", key, "", call))
	jwt := strings.Split(string(want(200, "POST", "/api/v1/prepaid/agent-token", key, "", "")), `"`)[3]
	want(200, "GET", "/api/v1/prepaid/account", jwt, "", "")

	rotate := func(from, to *keypair.Full) harness.Env {
		return w.base.With(harness.Env{"PREPAID_OLD_TREASURY_SECRET": from.Seed(), "PREPAID_NEW_TREASURY_SECRET": to.Seed()})
	}
	withKey := func(key *keypair.Full) harness.Env {
		return w.service.With(harness.Env{"PREPAID_TREASURY_SECRET": key.Seed(), "PREPAID_TREASURY_ADDRESS": w.treasury.Address()})
	}
	second, third := keypair.MustRandom(), keypair.MustRandom()
	w.run(rotate(third, second), 1, "cannot change the signers", "prepaid", "rotate-key")
	w.run(rotate(w.treasury, second), 0, "encrypted again: 2", "prepaid", "rotate-key")
	w.run(w.as(payer), 1, "key is being replaced", "prepaid", "withdraw", "1")
	metered := want(201, "POST", "/api/v1/bazaar/meter", key, "late", call) // The old replica still encrypts under the old key.
	souk.Kill()
	w.run(w.service.With(harness.Env{"PREPAID_TREASURY_SECRET": second.Seed()}), 78, "PREPAID_TREASURY_ADDRESS", "serve")
	w.run(withKey(third), 78, "cannot sign alone", "serve")
	souk = w.keep(harness.Serve(withKey(second)))
	w.run(rotate(w.treasury, second), 0, "encrypted again: 1", "prepaid", "rotate-key")

	w.run(w.as(payer), 0, "Withdrew 1 USDC", "prepaid", "withdraw", "1")
	want(200, "POST", "/api/bazaar/proxy", key, "", call)
	want(200, "GET", string(link), "", "", "")
	want(401, "GET", "/api/v1/prepaid/account", jwt, "", "")
	if !bytes.Equal(want(200, "POST", "/api/bazaar/proxy", key, "first", call), first) ||
		!bytes.Equal(want(201, "POST", "/api/v1/bazaar/meter", key, "late", call), metered) {
		t.Error("a reply from before the rotation was not replayed")
	}

	// The second key leaks, and the thief adds a signer.
	thief := keypair.MustRandom().Address()
	w.SetSigners(w.treasury.Address(), 1, map[string]byte{second.Address(): 1, thief: 1})
	w.run(rotate(second, third), 0, thief+" is also a signer", "prepaid", "rotate-key", "--leaked")
	souk.Kill()
	w.keep(harness.Serve(withKey(third)))
	want(401, "POST", "/api/bazaar/proxy", key, "", call)
	w.run(w.as(payer), 1, "frozen", "prepaid", "withdraw", "1")
	w.run(w.base, 1, "too soon", "prepaid", "reconcile", "--unfreeze", "--wait=0s")
	w.CloseLedgers(3000)
	w.run(w.base, 0, "not frozen", "prepaid", "reconcile", "--unfreeze")
	w.run(w.as(payer), 0, "Withdrew 9 USDC", "prepaid", "withdraw", "9")
}
