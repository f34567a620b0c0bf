// Command discovery measures listing and search through HTTP, on listings made
// from the real sellers' text in ../shared/data/search.
//
// With -rail402 it also starts Rail402's Bazaar on the same listings, and prints
// ratios. No worker runs, so no listed host is ever resolved or requested.
package main

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/souk402/souk/internal/platform/embedding"
	"github.com/souk402/souk/test/harness"
)

var (
	sizes   = flag.String("sizes", "1000,10000,50000,100000", "catalog sizes")
	rail402 = flag.String("rail402", "", "`folder` of a checkout of Rail402, installed and built, to measure as the peer")
	reads   = flag.Bool("reads", true, "measure listing and search")
	floods  = flag.String("floods", "64", "measure payments under a flood of searches, at 50,000 listings, on each of these numbers of `connections`")
	perRow  = flag.Duration("per-row", time.Second, "the longest that one server is measured for one row")
)

// floodSize is the catalog that is flooded, when it is among the sizes.
const floodSize = 50_000

func main() {
	flag.Parse()
	if *rail402 == "" {
		fmt.Println("\nThe peer was skipped: name a checkout of Rail402 with -rail402 to measure it.")
	} else if err := checkPeer(*rail402); err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	harness.Binary()
	c, model := readCorpus(), must(embedding.Load(ctx, embedding.Config{Download: true, Endpoint: os.Getenv("HF_ENDPOINT")}))
	for _, size := range numbers(*sizes) {
		bench{corpus: c, size: size, db: c.seed(ctx, model, size)}.run(ctx)
	}
	if *reads {
		fmt.Printf("\nEmbedding new listings: %.0f a second on one core. Listings vary %d originals, and share their vectors.\n",
			c.embeddingRate(model), len(c.originals))
	}
}

func numbers(list string) (values []int) {
	for text := range strings.FieldsSeq(strings.ReplaceAll(list, ",", " ")) {
		values = append(values, must(strconv.Atoi(text)))
	}
	return values
}

type bench struct {
	corpus corpus
	size   int
	db     *harness.Database
}

func (b bench) settings() harness.Env {
	return harness.Env{
		"DATABASE_URL": b.db.URL(), "ROLES": "discovery", "RATE_LIMIT_PER_MINUTE": "0",
		"NETWORKS": "stellar:testnet", "SEARCH_EMBEDDINGS": "true", "SEARCH_MODEL_DOWNLOAD": "false",
	}
}

// serve starts Souk and waits until its search has the model and every vector.
func serve(settings harness.Env) (server *harness.Server, listing time.Duration) {
	began := time.Now()
	server = must(harness.Serve(settings))
	listing = time.Since(began)
	harness.Check(server.Await("every vector", func() bool { return bytes.Contains(harness.Get(server.URL+"/ready"), []byte(`"hybrid"`)) }))
	return server, listing
}

func (b bench) run(ctx context.Context) {
	defer b.db.Close()
	debug.FreeOSMemory() // so that collecting what seeding left is not timed
	if *reads {
		b.read(ctx)
	}
	if *floods != "" && b.size == floodSize {
		b.flood(ctx)
	}
}

func must[T any](value T, err error) T { return harness.Must(value, err) }
