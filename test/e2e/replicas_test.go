//go:build slow

package e2e

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/souk402/souk/internal/platform/postgres/embedded"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/test/harness"
)

func TestThreeReplicasThroughRestartsAndCrashes(t *testing.T) {
	w := newWorld(t, sandboxtest.LedgerTime(time.Second))
	db, err := embedded.Start(t.Context(), t.TempDir(), embedded.Throwaway)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(db.Close)
	ports := []string{harness.FreePort(), harness.FreePort(), harness.FreePort()}
	start := func(i int) *harness.Server {
		return serve(t, w.env.With(unlimited).With(harness.Env{"DATABASE_URL": db.URL(), "PORT": ports[i]}))
	}
	replicas := []*harness.Server{start(0), start(1), start(2)}
	tr := w.startTraffic(t, math.MaxInt64, replicas[0].URL, replicas[1].URL, replicas[2].URL)
	tr.flows("at the start")

	for i, replica := range replicas {
		replica.Stop()
		if err := replica.Wait(); err != nil {
			t.Errorf("a graceful stop ended with %v", err)
		}
		replicas[i] = start(i)
		tr.flows("in a rolling restart")
	}
	replicas[0].Kill()
	tr.flows("after kill -9")
	replicas[0] = start(0)
	if err := db.Crash(); err != nil {
		t.Fatal(err)
	}
	tr.flows("after Postgres crashed")
	tr.balances()

	// An origin check that died with its replica runs again when its claim lapses.
	total := fmt.Sprintf(`"total":%d,`, tr.settled.Load())
	for _, replica := range replicas {
		if err := replica.Await("every listing to be published", func() bool {
			_, page := call(replica.URL+"/discovery/resources?limit=1", nil)
			return strings.Contains(page, total)
		}); err != nil {
			t.Fatal(err)
		}
	}
	mustRun(t, w.env, "audit", "--all", "--url", replicas[1].URL, "--state", t.TempDir())
}
