package access

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/gin-gonic/gin"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
)

const testnet = "stellar:testnet"

// served returns how many of so many requests with a key the gate admits, and whom it last took them for.
func served(gate *Gate, secret string, requests int) (n int, caller Caller) {
	router := httpapi.NewRouter()
	router.GET("/", gate.Handle, func(c *gin.Context) { n, caller = n+1, CallerOf(c) })
	for range requests {
		request := httptest.NewRequest(http.MethodGet, "/", nil)
		request.Header.Set("X-Api-Key", secret)
		router.ServeHTTP(httptest.NewRecorder(), request)
	}
	return n, caller
}

func TestSelfServiceKeysShareOneRateLimit(t *testing.T) {
	t.Parallel()
	ctx, pool := t.Context(), pgtest.Pool(t)
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	var secrets []string
	for i := range 30 {
		_, secret, err := createOwnKey(ctx, pool, testnet, fmt.Sprint("G", i), fmt.Sprint("192.0.2.", i/2))
		must(err)
		secrets = append(secrets, secret)
	}
	operators, err := CreateKey(ctx, pool, Key{Name: "shop", Network: testnet})
	must(err)
	gate, err := NewGate(ctx, pool, GateConfig{RatePerMinute: 5, SelfService: SelfServiceConfig{Allowed: true, RatePerMinute: 10, HourlyFeeBudget: 7}})
	must(err)

	first, caller := served(gate, secrets[0], 5)
	neighbour, _ := served(gate, secrets[1], 5)
	if first != 1 || neighbour != 0 || caller.Owner != "G0" || caller.HourlyFeeBudget != 7 || caller.Share("") != [3]string{SelfService, "192.0.2.0", caller.Subject} {
		t.Errorf("two keys from one address were served %d and %d times, as %+v", first, neighbour, caller)
	}
	total := first
	for _, secret := range secrets[2:] {
		n, _ := served(gate, secret, 2)
		total += n
	}
	keyless, _ := served(gate, "", 5)
	keyed, _ := served(gate, operators, 5)
	// The bucket regains one request in six seconds.
	if total < 10 || total > 11 || keyless != 5 || keyed != 5 {
		t.Errorf("served %d for self-service keys, %d with no key and %d for the operator's", total, keyless, keyed)
	}

	off, err := NewGate(ctx, pool, GateConfig{})
	must(err)
	if _, caller := served(off, secrets[0], 1); caller.Keyed() {
		t.Errorf("with self-service off, its key gave %+v", caller)
	}
}

func TestSelfServiceKeysAreLimitedAndPruned(t *testing.T) {
	t.Parallel()
	ctx, pool := t.Context(), pgtest.Pool(t)
	refused := func(owner, address string, status int) {
		t.Helper()
		_, _, err := createOwnKey(ctx, pool, testnet, owner, address)
		if refusal, ok := errors.AsType[*httpapi.Error](err); !ok || refusal.Status != status || refusal.Code != CodeKeyLimit {
			t.Errorf("got %v, want status %d", err, status)
		}
	}
	var used string
	for range keysPerAddress {
		_, _, made := createOwnKey(ctx, pool, testnet, "G", "192.0.2.1")
		subject, revoked := revokeOwnKey(ctx, pool, testnet, "G")
		if used = subject; made != nil || revoked != nil {
			t.Fatal(made, revoked)
		}
	}
	refused("GOTHER", "192.0.2.1", http.StatusTooManyRequests)

	meter := NewMeter(pool)
	meter.Record(Usage{Subject: used}, nil)
	_, err := pool.Exec(ctx, `UPDATE api_keys SET revoked_at = now() - interval '2 days'`)
	err = errors.Join(err, meter.flush(ctx), meter.prune(ctx))
	if keys, _ := ListKeys(ctx, pool); err != nil || len(keys) != 1 || keys[0].Subject() != used {
		t.Errorf("pruning left %+v (%v)", keys, err)
	}

	if _, err := pool.Exec(ctx, `
		INSERT INTO api_keys (digest, name, network, rate_per_minute, hourly_fee_budget, owner)
		SELECT sha256(n::text::bytea), n, $2, 0, 0, n FROM generate_series(1, $1) AS n`, maxSelfServiceKeys, testnet); err != nil {
		t.Fatal(err)
	}
	refused("GOTHER", "192.0.2.2", http.StatusConflict)
	if _, _, err := createOwnKey(ctx, pool, "stellar:pubnet", "GOTHER", "192.0.2.2"); err != nil {
		t.Errorf("free testnet accounts left no room on pubnet: %v", err)
	}
}
