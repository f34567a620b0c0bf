// Command history measures a listing with 10,000 versions against one with ten,
// and how fast the log is written and audited.
//
// Only the discovery role runs, so no listed host is ever resolved or requested.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/bazaar/history"
	"github.com/souk402/souk/discovery/history/historytest"
	"github.com/souk402/souk/internal/postgres"
	"github.com/souk402/souk/test/harness"
)

const short, long = 10, 10_000

var (
	listings = flag.Int("listings", 45_000, "other listings in the log, each with two versions")
	requests = flag.Int("requests", 500, "requests for each figure")
)

func main() {
	flag.Parse()
	ctx := context.Background()
	harness.Binary()
	dir := must(os.MkdirTemp("", "souk-bench-"))
	defer os.RemoveAll(dir)
	db := must(postgres.Embed(ctx, dir, postgres.Throwaway))
	defer db.Close()
	pool := must(postgres.Open(ctx, db.URL(), "bench", 4))
	defer pool.Close()
	check(postgres.Migrate(ctx, pool))

	ids := seed(ctx, pool)
	sequencer, log := must(history.NewSequencer(ctx, pool, history.Keyring{Dir: dir})), history.NewReader(pool)
	sequencing := timed(func() { check(sequencer.Drain(ctx)) })
	entries := float64(must(log.Head(ctx)).Size)
	must(pool.Exec(ctx, `VACUUM ANALYZE`))
	server := must(harness.Serve(harness.Env{"DATABASE_URL": db.URL(), "ROLES": "discovery", "RATE_LIMIT_PER_MINUTE": "0"}))
	defer server.Stop()

	fmt.Println("| Median time to open | 10 versions | 10,000 versions | Ratio |\n|-|-|-|-|")
	compare("The listing's page", server.URL+"/listings/"+ids[0].String(), server.URL+"/listings/"+ids[1].String())
	api := func(i int, path string) string { return server.URL + "/discovery/resources/" + ids[i].String() + path }
	compare("Its last nine versions", api(0, fmt.Sprint("/versions?after=", short-9)), api(1, fmt.Sprint("/versions?after=", long-9)))
	compare("The difference of its second and last", api(0, "/diff?from=2"), api(1, "/diff?from=2"))

	fmt.Printf("\n| In a log of %.0f entries | Time | Entries a second |\n|-|-|-|\n", entries)
	row := func(name string, took time.Duration, count float64) {
		fmt.Printf("| %s | %.2f s | %.0f |\n", name, took.Seconds(), count/took.Seconds())
	}
	audit := func(subject string) time.Duration {
		return timed(func() {
			if output, err := harness.Souk(nil, "audit", "--url", server.URL, "--state", dir, subject).CombinedOutput(); err != nil {
				panic(string(output))
			}
		})
	}
	row("Sequencing them all", sequencing, entries)
	row("`souk audit --all`", audit("--all"), entries)
	row("`souk audit ID`, 10,000 versions", audit(ids[1].String()), long)
	row("`souk audit ID`, 10 versions", audit(ids[0].String()), short)

	delays := checkpointDelays(ctx, pool, sequencer, ids[0])
	fmt.Printf("\nFrom a version's commit to its checkpoint: median %d ms, longest of %d %d ms.\n",
		median(delays).Milliseconds(), len(delays), slices.Max(delays).Milliseconds())
}

// offer is about 1 KB, with schemas, as a stock seller declares.
func offer(name string, price int) bazaar.Content {
	content := historytest.Content(name, fmt.Sprint(1000+price), 1)
	content.ServiceName, content.Description = "Forecast", "Hourly weather forecast for any city: temperature, rain and wind for the next two days."
	content.Bazaar = bazaar.Extension{
		Info: jsontext.Value(`{"input":{"type":"http","method":"GET","queryParams":{"city":"Oslo"}},"output":{"type":"json","example":{"celsius":4,"rain":0.2}}}`),
		Schema: jsontext.Value(`{"$schema":"https://json-schema.org/draft/2020-12/schema","type":"object","required":["input"],"properties":{
			"input":{"type":"object","required":["type","method"],"properties":{"type":{"type":"string","const":"http"},"method":{"type":"string","enum":["GET"]},
			"queryParams":{"type":"object","properties":{"city":{"type":"string","description":"Name of the city"}}}}},
			"output":{"type":"object","required":["type"],"properties":{"type":{"type":"string"},"example":{"type":"object"}}}}}`),
	}
	return content
}

// seed returns the listings with the short and the long history.
func seed(ctx context.Context, pool *pgxpool.Pool) []uuid.UUID {
	contents := make([]bazaar.Content, 2+*listings)
	for i := range contents {
		contents[i] = offer(fmt.Sprint(i), 0)
	}
	ids := must(bazaartest.Seed(ctx, pool, contents))
	for i, versions := range []int{short, long} {
		var revisions []bazaar.Content
		for price := range versions - 2 {
			revisions = append(revisions, offer(fmt.Sprint(i), price+1))
		}
		check(bazaartest.Revise(ctx, pool, ids[i], revisions...))
	}
	return ids[:2]
}

// compare mixes the two at random: strict turns can fall in step with the scheduler.
func compare(name string, urls ...string) {
	var times [2][]time.Duration
	for _, i := range rand.Perm(2 * *requests) {
		times[i%2] = append(times[i%2], timed(func() {
			response, err := http.Get(urls[i%2])
			check(err)
			defer response.Body.Close()
			if must(io.Copy(io.Discard, response.Body)); response.StatusCode != http.StatusOK {
				panic(response.Status)
			}
		}))
	}
	few, many := median(times[0]).Seconds()*1000, median(times[1]).Seconds()*1000
	fmt.Printf("| %s | %.2f ms | %.2f ms | %.2f |\n", name, few, many, many/few)
}

func checkpointDelays(ctx context.Context, pool *pgxpool.Pool, sequencer *history.Sequencer, id uuid.UUID) []time.Duration {
	running, stop := context.WithCancel(ctx)
	defer stop()
	go func() { check(sequencer.Run(running)) }()
	log := history.NewReader(pool)
	delays := make([]time.Duration, 20)
	for i := range delays {
		time.Sleep(time.Duration(i) * 13 * time.Millisecond) // to commit at every phase of the sequencer's poll
		size := must(log.Head(ctx)).Size
		check(bazaartest.Revise(ctx, pool, id, offer("0", i)))
		delays[i] = timed(func() {
			for must(log.Head(ctx)).Size == size {
				time.Sleep(2 * time.Millisecond)
			}
		})
	}
	return delays
}

func timed(work func()) time.Duration {
	began := time.Now()
	work()
	return time.Since(began)
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
