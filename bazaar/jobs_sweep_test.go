package bazaar_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/market"
)

func TestALargeHostHidesNoOtherCheckFromTheSweepAndIsBlockedWhole(t *testing.T) {
	t.Parallel()
	const backlog = 1100
	m := market.Open(t, noWorker)
	urls := []string{"https://small.example.com/late", "https://large.example.com/paid"}
	for i := range backlog {
		urls = append(urls, fmt.Sprint("https://large.example.com/", i))
	}
	var contents []bazaar.Content
	for _, url := range urls {
		contents = append(contents, bazaar.Content{Resource: url, Kind: bazaar.HTTP, Method: "GET", Accepts: []x402.Requirements{market.Option(market.Account())}})
	}
	ids, err := bazaartest.Seed(t.Context(), m.Pool, contents)
	if err == nil {
		_, err = m.Pool.Exec(t.Context(), `
			UPDATE listings SET check_due_at = CASE WHEN id IN ($1, $2) THEN $3::timestamptz ELSE $4 END, check_asked = 2 * (id = $2)::int`,
			ids[0], ids[1], m.Now(), m.Now().Add(-time.Hour))
	}
	if err == nil {
		err = m.Sweep(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	const checks = `river_job WHERE kind = 'origin_check'`
	if all, late := m.Count(checks), m.Count(checks+` AND (args->>'listing')::uuid = ANY ($1)`, ids[:2]); all != 10+2 || late != 2 {
		t.Errorf("the sweep queued %d checks, and %d of the two behind the backlog", all, late)
	}

	if block(t, m, "large.example.com", backlog+1); m.Count(`listings WHERE state = 'published'`) != 1 {
		t.Error("the block left some of its listings, or took another host's")
	}
}
