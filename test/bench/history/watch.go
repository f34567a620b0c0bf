package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/bazaar/history"
	"github.com/souk402/souk/internal/audit"
	"github.com/souk402/souk/test/harness"
)

// watch measures `souk audit --watch` through a proxy that counts its requests.
func watch(ctx context.Context, pool *pgxpool.Pool, sequencer *history.Sequencer, service, stateDir string, id uuid.UUID) {
	running, stop := context.WithCancel(ctx)
	defer stop()
	go func() { harness.Check(sequencer.Run(running)) }()
	var requests, bytes atomic.Int64
	proxy := httputil.NewSingleHostReverseProxy(harness.Must(url.Parse(service)))
	proxy.ModifyResponse = func(r *http.Response) error {
		requests.Add(1)
		bytes.Store(r.ContentLength)
		return nil
	}
	front := httptest.NewServer(proxy)
	defer front.Close()
	watcher := harness.Must(harness.Start(harness.Souk(nil, "audit", "--url", front.URL, "--state", stateDir, "--watch", id.String())))
	defer watcher.Stop()
	await := func(text string, count int) {
		harness.Check(watcher.Await(text, func() bool { return strings.Count(watcher.Output(), text) >= count }))
	}
	await("Watching", 1)

	const polls = 10
	before := requests.Load()
	time.Sleep(polls*audit.WatchInterval + audit.WatchInterval/2)
	perPoll, size := float64(requests.Load()-before)/polls, bytes.Load()
	delays := make(harness.Times, 20)
	for i := range delays {
		time.Sleep(time.Duration(i) * 53 * time.Millisecond) // to commit at every phase of the watcher's poll
		harness.Check(bazaartest.Revise(ctx, pool, id, offer("0", 100+i)))
		delays[i] = harness.Timed(func() { await("PRICE", i+1) })
	}
	fmt.Printf("\nA watcher's idle poll is answered in %d bytes. From a commit to its line: median %s.\n", size, harness.Text(delays.Median()))
	harness.AtMost("Requests for a watcher's idle poll", perPoll, 1)
	harness.AtMost("From a commit to a watcher's line, the longest of 20", delays.Percentile(100), 2*time.Second)
}
