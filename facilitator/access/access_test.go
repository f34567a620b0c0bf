package access

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func admitted(l *limiter, client string, tries int, now time.Time) (n int) {
	for range tries {
		if l.take(client, 600, now) == 0 {
			n++
		}
	}
	return n
}

func TestBucketsRefillAndStayApart(t *testing.T) {
	l, now := newLimiter(), time.Now()
	if got := admitted(l, "a", 1000, now); got != 600 {
		t.Errorf("admitted %d at once, want 600", got)
	}
	if wait := l.take("a", 600, now); l.take("a", 600, now.Add(wait/2)) == 0 || l.take("a", 600, now.Add(wait)) != 0 {
		t.Errorf("the stated wait of %s is wrong", wait)
	}
	if got := admitted(l, "b", 5, now); got != 5 {
		t.Errorf("admitted %d of another client's 5", got)
	}
}

func TestReplicasShareOneLimit(t *testing.T) {
	t.Parallel()
	pool, now := pgtest.Pool(t), time.Now()
	replicas, total := []*limiter{newLimiter(), newLimiter(), newLimiter()}, 0
	for range 100 {
		for _, replica := range replicas {
			total += admitted(replica, "client", 10, now)
			if err := replica.share(t.Context(), pool, now); err != nil {
				t.Fatal(err)
			}
		}
	}
	// Each replica may serve one round before it hears of the others'.
	if total < 600 || total > 630 {
		t.Errorf("three replicas admitted %d in all, want about 600", total)
	}
}

func TestKeys(t *testing.T) {
	t.Parallel()
	ctx, pool := t.Context(), pgtest.Pool(t)
	key := Key{Name: "shop", Network: "stellar:testnet", RatePerMinute: 100}
	secret, err := CreateKey(ctx, pool, key)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := CreateKey(ctx, pool, key); err == nil {
		t.Error("made two keys with one name")
	}
	var stored string
	if err := pool.QueryRow(ctx, `SELECT k::text FROM api_keys k`).Scan(&stored); err != nil || strings.Contains(stored, secret[5:]) {
		t.Errorf("stored %s (%v)", stored, err)
	}

	gate, err := NewGate(ctx, pool, GateConfig{RatePerMinute: 1})
	if err != nil {
		t.Fatal(err)
	}
	meter, router := NewMeter(pool), httpapi.NewRouter()
	meter.Routes(router.Group("", gate.Handle))
	expect := func(header, value string, status int, want string) {
		t.Helper()
		request, answer := httptest.NewRequest(http.MethodGet, "/usage", nil), httptest.NewRecorder()
		request.Header.Set(header, value)
		router.ServeHTTP(answer, request)
		if answer.Code != status || !strings.Contains(answer.Body.String(), want) {
			t.Errorf("got %d %s, want %d with %s", answer.Code, answer.Body, status, want)
		}
		if (answer.Header().Get("Retry-After") != "") != (status == http.StatusTooManyRequests) {
			t.Errorf("status %d came with Retry-After %q", status, answer.Header().Get("Retry-After"))
		}
	}

	keys, _ := ListKeys(ctx, pool)
	huge, _ := new(big.Int).SetString("100000000000000000000", 10)
	for _, subject := range []string{keys[0].Subject(), keys[0].Subject(), Public} {
		meter.Record(Usage{Subject: subject, Network: key.Network, Operation: "settle", Outcome: "success", Asset: "C"}, huge)
		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		if meter.flush(cancelled) == nil || meter.flush(ctx) != nil {
			t.Fatal("want one failed write, then one good")
		}
	}

	expect("Authorization", "Bearer wrong", 401, "unauthorized")
	expect("Authorization", "Bearer wrong", 429, "rate_limited")
	expect("Authorization", "bearer "+secret, 200, `"requests":2,"settledAmount":"200000000000000000000"}]`)
	expect("X-API-Key", secret, 200, keys[0].Subject())

	if err := errors.Join(RevokeKey(ctx, pool, "shop"), gate.keys.refresh(ctx)); err != nil {
		t.Fatal(err)
	}
	expect("X-API-Key", secret, 429, "rate_limited")
	if err := RevokeKey(ctx, pool, "shop"); !errors.Is(err, ErrNoSuchKey) {
		t.Errorf("revoking twice gave %v", err)
	}
}

func TestClientOfAnUndeclaredProxyCannotUseUpItsLimit(t *testing.T) {
	gate := &Gate{config: GateConfig{RatePerMinute: 10}, limiter: newLimiter()}
	admitted := func(forwardedFor func(int) string) (n int) {
		for i := range 20 {
			request := httptest.NewRequest(http.MethodGet, "/", nil)
			request.Header.Set("X-Forwarded-For", forwardedFor(i))
			if err := gate.LimitAddress(request); err == nil {
				n++
			} else if !strings.Contains(err.Error(), "TRUSTED_PROXY_HOPS") {
				t.Errorf("%v does not name the cause", err)
			}
		}
		return n
	}
	flood := admitted(func(int) string { return "192.0.2.7" })
	// These may be other clients, or forged.
	others := admitted(func(i int) string { return fmt.Sprint("198.51.100.", i) })
	if flood != 5 || others != 5 {
		t.Errorf("the flood got %d of 10, and the others %d", flood, others)
	}
}

func TestAMeterStoppedDuringAWriteLosesNoCount(t *testing.T) {
	t.Parallel()
	ctx, pool := t.Context(), pgtest.Pool(t)
	count := func(query string) (n int) {
		if err := pool.QueryRow(ctx, query).Scan(&n); err != nil {
			t.Fatal(err)
		}
		return n
	}
	hold, err := pool.Begin(ctx)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = hold.Rollback(ctx) }()
	if _, err := hold.Exec(ctx, `LOCK usage_days IN SHARE MODE`); err != nil {
		t.Fatal(err)
	}

	meter, stopped := NewMeter(pool), make(chan error)
	running, stop := context.WithCancel(ctx)
	meter.Record(Usage{Subject: Public}, nil)
	go func() { stopped <- meter.Run(running) }()
	waitfor.True(t, "the write", func() bool {
		return count(`SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`) > 0
	})
	meter.Record(Usage{Subject: Public}, nil)
	stop()
	if err := errors.Join(hold.Rollback(ctx), <-stopped); err != nil {
		t.Fatal(err)
	}
	if got := count(`SELECT sum(requests) FROM usage_days`); got != 2 {
		t.Errorf("wrote %d requests, want 2", got)
	}
}

func TestAdmit(t *testing.T) {
	keyed := Caller{Subject: "key:1", Network: "stellar:testnet"}
	for _, tt := range []struct {
		caller   Caller
		network  string
		required bool
		want     string
	}{
		{Caller{Subject: Public}, "stellar:testnet", false, ""},
		{Caller{Subject: Public}, "stellar:testnet", true, httpapi.CodeUnauthorized},
		{keyed, "stellar:testnet", true, ""},
		{keyed, "stellar:pubnet", false, httpapi.CodeForbidden},
	} {
		var got string
		if refusal, ok := errors.AsType[*httpapi.Error](tt.caller.Admit(tt.network, tt.required)); ok {
			got = refusal.Code
		}
		if got != tt.want {
			t.Errorf("%+v: got %q", tt, got)
		}
	}
}

func TestRetentionKeepsRecentRows(t *testing.T) {
	t.Parallel()
	ctx, pool := t.Context(), pgtest.Pool(t)
	_, err := pool.Exec(ctx, `
		INSERT INTO usage_days SELECT 's', current_date - age, 'n', 'o', 'o', 'a', 1, 0 FROM unnest('{0,399,401}'::int[]) age;
		INSERT INTO rate_windows VALUES (now(), 'c', 1), (now() - interval '1 hour', 'c', 1)`)
	if err := errors.Join(err, NewMeter(pool).prune(ctx)); err != nil {
		t.Fatal(err)
	}
	var days, windows int
	err = pool.QueryRow(ctx, `SELECT (SELECT count(*) FROM usage_days), (SELECT count(*) FROM rate_windows)`).Scan(&days, &windows)
	if err != nil || days != 2 || windows != 1 {
		t.Errorf("kept %d days and %d windows (%v), want 2 and 1", days, windows, err)
	}
}
