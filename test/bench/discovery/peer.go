package main

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/test/harness"
)

// largestForPeer is the largest catalog on which the peer is measured. On a larger one it takes minutes.
const largestForPeer = 50_000

func checkPeer(checkout string) error {
	if _, err := os.Stat(filepath.Join(checkout, "apps", "bazaar", "dist", "app.js")); err != nil {
		return fmt.Errorf("-rail402 must name a checkout of Rail402 after its own pnpm install and pnpm build: %w", err)
	}
	return nil
}

// startPeer serves the items that Souk lists from Rail402's Bazaar.
func (b bench) startPeer(souk string) *harness.Server {
	items, port := filepath.Join(b.db.Dir, "items.jsonl"), harness.FreePort()
	writeItems(souk, items)
	peer := must(harness.StartServer(harness.Node(nil, "bench/discovery/rail402.mjs", *rail402, items, port), port, "/discovery/resources"))
	if page := harness.Get(peer.URL + "/discovery/resources?limit=1"); !bytes.Contains(page, fmt.Appendf(nil, `"total":%d`, b.size)) {
		peer.Stop()
		panic(fmt.Sprintf("the peer does not hold all %d listings: %s", b.size, page))
	}
	return peer
}

// writeItems saves what a server lists, as JSON lines.
func writeItems(url, path string) {
	file := must(os.Create(path))
	for next := ""; ; {
		var page struct {
			Items      []jsontext.Value         `json:"items"`
			Pagination discovery.ListPagination `json:"pagination"`
		}
		harness.Check(json.Unmarshal(harness.Get(url+"/discovery/resources?limit=100"+next), &page))
		for _, item := range page.Items {
			must(file.Write(append(item, '\n')))
		}
		if page.Pagination.Cursor == nil {
			harness.Check(file.Close())
			return
		}
		next = "&cursor=" + *page.Pagination.Cursor
	}
}

func afterPeerChanges(peer *harness.Server) (first sample) {
	for range 3 {
		harness.Send(http.MethodPost, peer.URL+"/touch", "")
		first.Time(func() { get(peer.URL + searchPath("weather")) })
	}
	return first
}
