// Command history measures a listing with 10,000 versions against one with ten,
// and how fast the log is written and audited.
//
// Only the discovery role runs, so no listed host is ever resolved or requested.
package main

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/bazaar/history"
	"github.com/souk402/souk/discovery/historyapi/historytest"
	"github.com/souk402/souk/internal/platform/postgres/embedded"
	"github.com/souk402/souk/test/harness"
)

const (
	short, long = 10, 10_000
	// asFast allows for the longer history's deeper proofs and for noise.
	asFast = 1.1
)

var (
	listings = flag.Int("listings", 45_000, "other listings in the log, each with two versions")
	padding  = flag.Int("padding", 0, "further versions, to make the log longer")
	requests = flag.Int("requests", 500, "requests for each figure")
)

func main() {
	flag.Parse()
	ctx := context.Background()
	harness.Binary()
	db := harness.NewDatabase(ctx, embedded.Throwaway)
	defer db.Close()
	pool := db.Pool

	ids := seed(ctx, pool)
	sequencer, log := harness.Must(history.NewSequencer(ctx, pool, history.Keyring{Dir: db.Dir})), history.NewReader(pool)
	sequencing := harness.Timed(func() { harness.Check(sequencer.Drain(ctx)) })
	entries := float64(harness.Must(log.Head(ctx)).Size)
	harness.Must(pool.Exec(ctx, `VACUUM ANALYZE`))
	server := harness.Must(harness.Serve(harness.Env{"DATABASE_URL": db.URL(), "ROLES": "discovery", "RATE_LIMIT_PER_MINUTE": "0"}))
	defer server.Stop()

	harness.Table("Median time to open", "10 versions", "10,000 versions", "Ratio")
	pages := compare("The listing's page", server.URL+"/listings/"+ids[0].String(), server.URL+"/listings/"+ids[1].String())
	api := func(i int, path string) string { return server.URL + "/discovery/resources/" + ids[i].String() + path }
	compare("Its last nine versions", api(0, fmt.Sprint("/versions?after=", short-9)), api(1, fmt.Sprint("/versions?after=", long-9)))
	compare("The difference of its second and last", api(0, "/diff?from=2"), api(1, "/diff?from=2"))
	harness.AtMost("A listing's page, 10,000 versions ÷ ten", pages, asFast)

	harness.Table(fmt.Sprintf("In a log of %.0f entries", entries), "Time", "Entries a second")
	row := func(name string, took time.Duration, count float64) { harness.Row(name, took, count/took.Seconds()) }
	audit := func(subject string) time.Duration {
		return harness.Timed(func() { harness.Run(nil, "audit", "--url", server.URL, "--state", db.Dir, subject) })
	}
	row("Sequencing them all", sequencing, entries)
	row("`souk audit --all`", audit("--all"), entries)
	row("`souk audit ID`, 10,000 versions", audit(ids[1].String()), long)
	row("`souk audit ID`, 10 versions", audit(ids[0].String()), short)

	delays := checkpointDelays(ctx, pool, sequencer, ids[0])
	fmt.Printf("\nFrom a version's commit to its checkpoint: median %s, longest of %d %s.\n",
		harness.Text(delays.Median()), len(delays), harness.Text(delays.Percentile(100)))
	watch(ctx, pool, sequencer, server.URL, db.Dir, ids[0])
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
	ids := harness.Must(bazaartest.Seed(ctx, pool, contents))
	for i, versions := range []int{short, long} {
		var revisions []bazaar.Content
		for price := range versions - 2 {
			revisions = append(revisions, offer(fmt.Sprint(i), price+1))
		}
		harness.Check(bazaartest.Revise(ctx, pool, ids[i], revisions...))
	}
	for left := *padding; left > 0; left -= long {
		harness.Check(bazaartest.Revise(ctx, pool, ids[2], slices.Repeat(contents[2:3], min(left, long))...))
	}
	return ids[:2]
}

// compare mixes the two at random: strict turns can fall in step with the scheduler.
func compare(name string, urls ...string) (ratio float64) {
	var times [2]harness.Times
	for _, i := range rand.Perm(2 * *requests) {
		times[i%2].Time(func() { harness.Get(urls[i%2]) })
	}
	few, many := times[0].Median(), times[1].Median()
	ratio = harness.Ratio(many, few)
	harness.Row(name, few, many, ratio)
	return ratio
}

func checkpointDelays(ctx context.Context, pool *pgxpool.Pool, sequencer *history.Sequencer, id uuid.UUID) harness.Times {
	running, stop := context.WithCancel(ctx)
	defer stop()
	go func() { harness.Check(sequencer.Run(running)) }()
	log := history.NewReader(pool)
	delays := make(harness.Times, 20)
	for i := range delays {
		time.Sleep(time.Duration(i) * 13 * time.Millisecond) // to commit at every phase of the sequencer's poll
		size := harness.Must(log.Head(ctx)).Size
		harness.Check(bazaartest.Revise(ctx, pool, id, offer("0", i)))
		delays[i] = harness.Timed(func() {
			for harness.Must(log.Head(ctx)).Size == size {
				time.Sleep(2 * time.Millisecond)
			}
		})
	}
	return delays
}
