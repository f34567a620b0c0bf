//go:build slow

package e2e

import (
	"flag"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/test/harness"
)

var soak = flag.Duration("soak", 0, "how long TestSoak runs")

func metric(port, name string) (value float64) {
	_, metrics := call("http://127.0.0.1:"+port+"/metrics", nil)
	_, rest, _ := strings.Cut(metrics, "\n"+name+" ")
	_, _ = fmt.Sscan(rest, &value)
	return value
}

func TestSoak(t *testing.T) {
	if *soak == 0 {
		t.Skip("give -soak=20m")
	}
	w := newWorld(t, sandboxtest.LedgerTime(time.Second))
	port, db := harness.FreePort(), pgtest.Open(t, w.env["DATABASE_URL"])
	server := serve(t, w.env.With(unlimited).With(harness.Env{"METRICS_PORT": port}))
	tr := w.startTraffic(t, 200, server.URL)

	gauges := map[string]func() float64{
		"resident MB":  func() float64 { return metric(port, "process_resident_memory_bytes") / (1 << 20) },
		"goroutines":   func() float64 { return metric(port, "go_goroutines") },
		"open sockets": func() float64 { return metric(port, "process_open_fds") },
		"database connections": func() (n float64) {
			_ = db.QueryRow(t.Context(), `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()`).Scan(&n)
			return n
		},
	}
	const quarter = 25
	samples := map[string][]float64{}
	for range 4 * quarter {
		time.Sleep(*soak / (4 * quarter))
		for name, read := range gauges {
			samples[name] = append(samples[name], read())
		}
	}
	tr.balances()

	t.Logf("%d payments and %d searches; medians of each quarter:", tr.settled.Load(), tr.found.Load())
	for name, values := range samples {
		var medians []float64
		for part := range slices.Chunk(values, quarter) {
			medians = append(medians, slices.Sorted(slices.Values(part))[quarter/2])
		}
		t.Logf("%s: %.0f", name, medians)
		// The first quarter fills the catalog and the pools.
		if medians[1] == 0 || medians[3] > 1.1*medians[1]+3 {
			t.Errorf("%s is not flat", name)
		}
	}
}

func TestHostileBodiesAreRefusedUnderAMemoryCap(t *testing.T) {
	w := newWorld(t)
	env := w.env.With(unlimited).With(harness.Env{"PORT": harness.FreePort()})
	cmd := harness.Souk(env, "serve")
	// The kernel refuses the process more than 512 MB of writable memory.
	cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `ulimit -d 524288 && exec "$@"`, "sh"}, cmd.Args...)
	server, err := harness.StartServer(cmd, env["PORT"], "/ready")
	if err != nil {
		t.Fatal(err)
	}
	defer server.Stop()

	bodies := [][]byte{
		make([]byte, 64<<20),
		[]byte(strings.Repeat("[", 120_000)),
		[]byte(`{"paymentPayload":{"extensions":` + strings.Repeat(`{"a":`, 20_000)),
	}
	var callers sync.WaitGroup
	for i := range 60 {
		callers.Go(func() {
			for _, path := range []string{"/verify", "/settle", "/discovery/check", "/mcp"} {
				// A server that refuses an upload may close before its answer is read.
				status, answer := call(server.URL+path, bodies[i%len(bodies)], "Accept", "application/json, text/event-stream")
				if (status < http.StatusBadRequest || status >= http.StatusInternalServerError) && (status != 0 || i%len(bodies) != 0) {
					t.Errorf("%s answered body %d with %d %.200s", path, i%len(bodies), status, answer)
				}
			}
		})
	}
	callers.Wait()
	mustSettle(t, server.URL, w.payment(""))
}
