// Package gateway sells an existing HTTP API under Provider Standard v1.
//
// A paid request becomes a row in Postgres before anything is settled or run.
// The request then takes its job through these stages, and stores each as it is reached:
//
//	upfront     settling → queued → running → succeeded
//	on-success  queued → running → settling → succeeded
//
// The job goes on if the buyer leaves, and River resumes it if the gateway dies.
// A settlement with no clear answer makes the job payment_uncertain until the
// facilitator or the chain shows what happened. The gateway holds no Stellar secret.
package gateway

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/ledgerwatch"
	"github.com/souk402/souk/internal/platform/ratelimit"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/sdk/httpclient"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
	"github.com/souk402/souk/sdk/x402"
)

const (
	defaultHold             = 25 * time.Second // under the 30 s of [J9]
	defaultHeartbeatTimeout = 5 * time.Second
	// requestTimeout leaves a held request time to read its job once more.
	requestTimeout = defaultHold + 3*time.Second
	startTimeout   = 5 * time.Second
	stopGrace      = 10 * time.Second
	dialTimeout    = 10 * time.Second
	// idlePoll is how often the RPC is asked for its latest ledger while nobody is buying.
	idlePoll          = 30 * time.Second
	retentionInterval = 10 * time.Minute
	// maxSettlements limits the calls to /settle that are open at once.
	maxSettlements = 512
)

// Config is what a gateway needs beside its file.
type Config struct {
	Shop *Shop
	Pool *pgxpool.Pool
	RPC  *stellarrpc.Client
	// FacilitatorKey is sent to the facilitator as a bearer token, if set.
	FacilitatorKey string
	// Hold is the longest that create-job waits for its job. It defaults to, and is at most, 25 s.
	Hold time.Duration
	// HeartbeatTimeout is how long a job may go without a heartbeat before River resumes it.
	// It defaults to 5 s.
	HeartbeatTimeout time.Duration
}

// A Gateway sells one shop. Several may share a database.
type Gateway struct {
	Config
	store       store
	river       *jobs.Client
	facilitator *x402.Client
	client      *http.Client
	ledgers     *ledgerwatch.Follower
	finder      *landing.Finder
	callers     *ratelimit.Limiter
	payers      *payers
	queues      map[string]*queue
	routes      *http.ServeMux

	settlements *semaphore.Weighted
	verifying   sync.Map // the ids of jobs whose payments are being verified
	runs        sync.Map // each *run in this process
	started     time.Time
	// Only checkJobs uses these.
	lastCheck, resumeNothingUntil time.Time
	// working outlasts Serve's context, so that jobs go on while the server shuts down.
	working  context.Context
	stopWork context.CancelFunc
}

// New returns a gateway, unless it could not be paid, or its database has jobs that it could not finish.
func New(ctx context.Context, config Config) (*Gateway, error) {
	config.Hold, config.HeartbeatTimeout = cmp.Or(config.Hold, defaultHold), cmp.Or(config.HeartbeatTimeout, defaultHeartbeatTimeout)
	inserter, err := jobs.NewClient(config.Pool)
	if err != nil {
		return nil, err
	}
	shop, client := config.Shop, httpclient.New(httpclient.Options{ConnectTimeout: dialTimeout, IdleConnsPerHost: maxSettlements})
	g := &Gateway{
		Config:      config,
		store:       newStore(config.Pool, shop.Manifest.BaseURL),
		river:       inserter,
		facilitator: &x402.Client{URL: shop.FacilitatorURL, APIKey: config.FacilitatorKey, HTTP: client},
		client:      client,
		ledgers:     ledgerwatch.NewFollower(config.RPC),
		finder:      landing.NewFinder(config.RPC, shop.Network),
		callers:     ratelimit.New(),
		queues:      map[string]*queue{},
		routes:      http.NewServeMux(),
		settlements: semaphore.NewWeighted(maxSettlements),
		started:     time.Now(),
	}
	g.payers = &payers{readBalance: g.spendable, active: map[stellar.Address]*payer{}}
	g.ledgers.IdlePoll = idlePoll
	for name, service := range shop.services {
		g.queues[name] = newQueue(service)
	}
	if err := cmp.Or(g.refuseStranded(ctx), g.checkPayTo(ctx)); err != nil {
		return nil, err
	}
	if _, err := g.countInterrupted(ctx); err != nil {
		return nil, err
	}
	g.lastCheck = time.Now()
	g.working, g.stopWork = context.WithCancel(context.WithoutCancel(ctx))

	base, _ := url.Parse(shop.Manifest.BaseURL) // Load has checked it
	g.routes.HandleFunc("GET "+jobapi.ManifestPath, g.serveManifest)
	g.routes.Handle("POST "+base.EscapedPath()+"/services/{name}/jobs", handler(g.createJob))
	g.routes.Handle("GET "+base.EscapedPath()+"/jobs/{id}", g.readJob(false))
	g.routes.Handle("GET "+base.EscapedPath()+"/jobs/{id}/result", g.readJob(true))
	g.routes.Handle("/", handler(g.notFound))
	return g, nil
}

// Serve sells until ctx ends, and then gives the requests and jobs in progress a moment to finish.
func (g *Gateway) Serve(ctx context.Context, listener net.Listener) error {
	_, firstLedger := g.ledgers.Next()
	var background sync.WaitGroup
	defer background.Wait()
	defer g.stopWork()
	background.Go(func() { g.ledgers.Run(g.working) })
	background.Go(func() { jobs.Repeat(g.working, g.HeartbeatTimeout/5, "gateway_recovery", g.checkJobs) })
	// Only River's leader starts periodic jobs, and the leader may be an A2A gateway that does not know this one.
	background.Go(func() {
		jobs.Repeat(g.working, retentionInterval, "gateway_retention", func(ctx context.Context) error { return g.store.dropExpired(ctx, time.Now()) })
	})

	group, serving := errgroup.WithContext(ctx)
	group.Go(func() error { return g.runRiver(serving) })
	group.Go(func() error {
		defer g.awaitRuns()
		select {
		case <-firstLedger:
		case <-serving.Done():
		case <-time.After(startTimeout): // finished jobs can be collected without an RPC
		}
		return httpapi.Serve(serving, listener, g, requestTimeout)
	})
	return group.Wait()
}

// awaitRuns waits up to stopGrace for the jobs in this process. Any that are left will be resumed.
func (g *Gateway) awaitRuns() {
	ctx, cancel := context.WithTimeout(g.working, stopGrace)
	defer cancel()
	_ = retry.Until(ctx, 10*time.Millisecond, 10*time.Millisecond, func() bool {
		for range g.runs.Range {
			return false
		}
		return true
	})
}

// ServeHTTP allows any origin [J17], which is safe since no request uses cookies.
func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Access-Control-Allow-Origin", "*")
	header.Set("Access-Control-Expose-Headers", "PAYMENT-REQUIRED, PAYMENT-RESPONSE, Location, Retry-After, ETag, Content-Range")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	if r.Method != http.MethodOptions {
		g.routes.ServeHTTP(w, r)
		return
	}
	header.Set("Access-Control-Allow-Methods", "GET, POST")
	// The stock buyer sends the last of these as a request header.
	header.Set("Access-Control-Allow-Headers", "Content-Type, Idempotency-Key, Job-Token, PAYMENT-SIGNATURE, Range, If-Range, Access-Control-Expose-Headers")
	header.Set("Access-Control-Max-Age", "7200")
	w.WriteHeader(http.StatusNoContent)
}

func (g *Gateway) serveManifest(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Cache-Control", "max-age=60") // [M4]
	write(w, http.StatusOK, "application/json", g.Shop.manifestJSON)
}

func (g *Gateway) notFound(http.ResponseWriter, *http.Request) error {
	return problem(jobapi.CodeServiceNotFound, "Jobs are created with POST. The services are listed at "+g.Shop.ManifestURL+".")
}
