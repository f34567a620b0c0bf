package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/test/harness"
)

func (b bench) read(ctx context.Context) {
	began := time.Now()
	souk, listing := serve(b.settings())
	defer souk.Stop()
	searching := time.Since(began)
	var peer *harness.Server
	if *rail402 != "" && b.size <= largestForPeer {
		peer = b.startPeer(souk.URL)
		defer peer.Stop()
	}

	fmt.Printf("\n### %d listings\n", b.size)
	harness.Table("Request", "Souk p50", "p99", "CPU", "Peer p50", "p99", "CPU", "Ratio of p50")
	leastSearchRatio, memory := math.Inf(1), int64(0)
	for _, r := range b.rows(souk.URL) {
		ours, theirs := measure(souk, r), sample{}
		if peer != nil && !r.soukOnly {
			theirs = measure(peer, r)
			if r.route == searchRoute {
				leastSearchRatio = min(leastSearchRatio, harness.Ratio(theirs.Median(), ours.Median()))
			}
		}
		printRow(r.route+", "+r.name, ours, theirs)
		memory = max(memory, harness.UsageOf(souk.PID()).Own.Memory)
	}
	var peerFirst sample
	if peer != nil {
		peerFirst = afterPeerChanges(peer)
	}
	visible, first := b.afterChanges(ctx, souk.URL)
	printRow("first search after a change", first, peerFirst)
	printRow("from a change to its being found", visible, sample{})

	fmt.Printf("\nCold start: %.1f s to list and search by words, %.1f s with every stored vector.\n", listing.Seconds(), searching.Seconds())
	fmt.Printf("Memory, the most after any row: %d MB, Postgres apart.\n", memory/1e6)
	if peer != nil && b.size >= smallestWithTarget {
		harness.AtLeast(fmt.Sprintf("Times as fast as Rail402, worst search row, at %d listings", b.size), leastSearchRatio, 10)
	}
}

// smallestWithTarget is the catalog size from which search must be ten times as fast as the peer.
const smallestWithTarget = 10_000

const listRoute, searchRoute = "list", "search"

// A row is one kind of request. Its paths are asked in turn, and only once each unless it repeats.
type row struct {
	route, name      string
	paths            []string
	repeat, soukOnly bool
}

func (b bench) rows(souk string) []row {
	list := func(name, parameters string, soukOnly bool) row {
		return row{listRoute, name, []string{"/discovery/resources?limit=20" + parameters}, true, soukOnly}
	}
	search := func(name string, queries []string, parameters string, repeat bool) row {
		r := row{route: searchRoute, name: name, repeat: repeat}
		for _, query := range queries {
			r.paths = append(r.paths, searchPath(query)+parameters)
		}
		return r
	}
	short, long := queriesOf("periplo"), queriesOf("toole")
	return []row{
		list("first page", "", false),
		list("last page", fmt.Sprint("&offset=", b.size-20), false),
		list("network and type, deep", fmt.Sprint("&network=stellar:pubnet&type=http&offset=", b.size/4), false),
		list("one seller", "&payTo="+sellerOf(b.size/2), false),
		list("rare extension", "&extensions="+rareExtension, false),
		list("price ceiling", "&maxPrice=0.001", true),
		// This comes first, so that the peer's compiler has warmed up for the queries that are asked once.
		search("a word that every listing has", []string{commonWord}, "", true),
		search("new short queries", short, "", false),
		search("new sentences", long[:300], "", false),
		search("repeated queries", short, "", true),
		search("repeated, rare filter", short, "&extensions="+rareExtension, true),
		{searchRoute, "last page", []string{lastPage(souk, commonWord)}, true, true},
	}
}

// commonWord is in every listing's host.
const commonWord = "api"

func searchPath(query string) string {
	return "/discovery/search?limit=20&query=" + url.QueryEscape(query)
}

func lastPage(souk, query string) string {
	for path := searchPath(query); ; {
		var found discovery.Found
		harness.Check(json.Unmarshal(harness.Get(souk+path), &found))
		if found.Pagination.Cursor == nil {
			return path
		}
		path = searchPath(query) + "&cursor=" + *found.Pagination.Cursor
	}
}

// A sample is the times of some requests, made one after another, and the server's CPU for them all.
type sample struct {
	harness.Times
	cpu time.Duration
}

func (s sample) cells() []any {
	switch {
	case len(s.Times) == 0:
		return []any{"", "", ""}
	case s.cpu == 0:
		return []any{s.Median(), s.Percentile(99), ""}
	}
	return []any{s.Median(), s.Percentile(99), s.cpu / time.Duration(len(s.Times))}
}

func printRow(name string, ours, theirs sample) {
	var ratio any = ""
	if len(theirs.Times) > 0 {
		ratio = harness.Ratio(theirs.Median(), ours.Median())
	}
	harness.Row(append(append(append([]any{name}, ours.cells()...), theirs.cells()...), ratio)...)
}

func measure(server *harness.Server, r row) (s sample) {
	const fewest, most = 15, 1000
	count := len(r.paths)
	if r.repeat {
		count = most
	}
	before, began := harness.UsageOf(server.PID()), time.Now()
	for i := 0; i < count && (i < fewest || time.Since(began) < *perRow); i++ {
		s.Time(func() { get(server.URL + r.paths[i%len(r.paths)]) })
	}
	s.cpu = harness.UsageOf(server.PID()).Since(before).Own.CPU
	return s
}

// get reads an answer and keeps none of it: growing a buffer for a page takes as long as Souk does to send one.
func get(url string) {
	response, err := harness.Client.Get(url)
	harness.Check(err)
	defer response.Body.Close()
	if must(io.Copy(io.Discard, response.Body)); response.StatusCode != http.StatusOK {
		panic("GET " + url + ": " + response.Status)
	}
}

// afterChanges revises listings, and times how soon each is found and how long the search that finds it takes.
func (b bench) afterChanges(ctx context.Context, base string) (visible, first sample) {
	content := b.corpus.listing(b.size / 2).Content
	var id uuid.UUID
	harness.Check(b.db.Pool.QueryRow(ctx, `SELECT id FROM listings WHERE resource = $1`, content.Resource).Scan(&id))
	shows := func(path string) bool { return bytes.Contains(harness.Get(base+path), []byte(content.ServiceName)) }
	for range 20 {
		content.ServiceName = fmt.Sprintf("zq%x", time.Now().UnixNano())
		harness.Check(bazaartest.Revise(ctx, b.db.Pool, id, content))
		visible.Time(func() {
			for !shows("/discovery/resources?limit=100&payTo=" + content.Accepts[0].PayTo) {
				time.Sleep(time.Millisecond)
			}
			first.Time(func() {
				if !shows(searchPath(content.ServiceName)) {
					panic("a listed change is not found by search")
				}
			})
		})
		time.Sleep(50 * time.Millisecond)
	}
	return visible, first
}
