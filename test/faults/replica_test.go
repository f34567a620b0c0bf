package faults

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/facilitator/batch"
	"github.com/souk402/souk/facilitator/exact"
	"github.com/souk402/souk/facilitator/upto"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/rpcqueue"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/sdk/stellar"
)

// A replica is one facilitator, from its start to its crash. It has its own connections to
// callers, Postgres and two RPC nodes, and dies by losing them all at once:
// from outside, that is kill -9.
type replica struct {
	run    *run
	number int
	url    string
	nodes  []*sandbox.Node

	dead atomic.Bool
	life context.Context
	end  context.CancelFunc
}

var errDead = errors.New("the replica is dead")

func (r *run) keepAlive(ctx context.Context, number int) {
	for ctx.Err() == nil {
		p := &replica{run: r, number: number}
		p.life, p.end = context.WithCancel(context.WithoutCancel(ctx))
		loops, pool := p.boot()
		r.replicas[number].Store(p)
		r.tasks.Go(func() {
			defer pool.Close()
			var running sync.WaitGroup
			for _, loop := range loops {
				running.Go(func() { _ = loop(p.life) }) // Each ends only with its context.
			}
			running.Wait()
		})
		select {
		case <-ctx.Done():
			p.kill()
		case <-p.life.Done():
		}
	}
}

func (p *replica) boot() (loops []func(context.Context) error, pool *pgxpool.Pool) {
	r := p.run
	var urls []string
	for range 2 {
		node := r.network.NewNode()
		node.SetFaults(p.atRPC)
		p.nodes, urls = append(p.nodes, node), append(urls, p.open(node)+"/")
	}
	database := must(pgxpool.ParseConfig(r.database.URL + "&target_session_attrs=read-write"))
	database.MaxConns, database.ConnConfig.Tracer, database.ConnConfig.DialFunc = 8, p, p.dial

	config := facilitator.Defaults(stellar.Testnet, exact.Scheme{}, upto.Scheme{})
	if r.paymentChannels {
		config.Serve(batch.Scheme{})
	}
	config.Pool, config.RPC = must(pgxpool.NewWithConfig(p.life, database)), must(rpcqueue.NewClient(r.network.Passphrase(), urls...))
	config.QueueTimeout, config.AnswerTimeout = 15*ledgerTime, 23*ledgerTime
	config.Sponsor.Key, config.Sponsor.SettlingKeys, config.Sponsor.Channels = r.sponsor, r.settlers, r.channels
	config.Sponsor.Fees.Ceiling = r.feeCeiling
	config.Sponsor.Budget.Hourly = r.hourlyBudget
	f := must(facilitator.New(facilitator.Config{Networks: []facilitator.NetworkConfig{config}, Catalog: r.catalog}))
	if loops = append(loops, f.Run); r.paymentChannels {
		loops = append(loops, must(batch.NewDesk(f.Engine(stellar.Testnet), channelSettings())).Run)
	}

	var readiness httpapi.Readiness
	f.AddChecks(&readiness)
	router := httpapi.NewRouter()
	router.Use(identify)
	f.Routes(router)
	router.GET("/ready", readiness.Handle)
	p.url = p.open(p.answerWhileAlive(router))
	return loops, config.Pool
}

// open serves a handler for as long as the replica lives. All replicas share one port, each under
// a path of its own, since a port that one gave up could pass to another while still being called.
func (p *replica) open(handler http.Handler) (url string) {
	name := rand.Text()
	p.run.handlers.Store(name, http.StripPrefix("/"+name, handler))
	context.AfterFunc(p.life, func() { p.run.handlers.Delete(name) })
	return p.run.url + "/" + name
}

func (r *run) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	name, _, _ := strings.Cut(request.URL.Path[1:], "/")
	handler, open := r.handlers.Load(name)
	if !open {
		panic(http.ErrAbortHandler)
	}
	handler.(http.Handler).ServeHTTP(w, request)
}

func (p *replica) answerWhileAlive(handler http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body) // A short body is the facilitator's to refuse.
		request.Body = io.NopCloser(bytes.NewReader(body))
		answer, answered := httptest.NewRecorder(), make(chan struct{})
		go func() {
			defer close(answered)
			handler.ServeHTTP(answer, request)
		}()
		select {
		case <-answered:
		case <-p.life.Done():
		}
		if !p.pass("before answering") {
			panic(http.ErrAbortHandler)
		}
		maps.Copy(w.Header(), answer.Header())
		w.WriteHeader(answer.Code)
		_, _ = answer.Body.WriteTo(w) // The caller may have left.
	}
}

func (p *replica) kill() {
	p.dead.Store(true)
	p.end()
}

func (p *replica) ready(ctx context.Context) bool {
	if p == nil {
		return false
	}
	response, err := http.DefaultClient.Do(must(http.NewRequestWithContext(ctx, http.MethodGet, p.url+"/ready", nil)))
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// pass marks a step at which the replica may crash or freeze. It reports whether it is still alive.
func (p *replica) pass(step string) bool {
	if p.dead.Load() {
		return false
	}
	crash, freeze := p.run.injector.atStep(p.number, step)
	if crash {
		p.kill()
	}
	time.Sleep(freeze)
	return !p.dead.Load()
}

func (p *replica) atRPC(request sandbox.Request) sandbox.Fault {
	if !p.pass("before " + request.Method) {
		return sandbox.LostRequest
	}
	var fault sandbox.Fault
	if request.Method == "sendTransaction" {
		fault = p.run.observeSend(request)
	}
	// A crash here leaves the call to take effect, with nobody to hear the answer.
	p.pass("during " + request.Method)
	return cmp.Or(fault, p.run.injector.atRPC())
}

func (p *replica) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(p.life, func() { conn.Close() })
	return &databaseConn{conn, p}, nil
}

type databaseConn struct {
	net.Conn
	replica *replica
}

// Write sometimes hangs up after a statement has left, so that even a commit's outcome is unknown.
func (c *databaseConn) Write(data []byte) (int, error) {
	if c.replica.dead.Load() {
		return 0, errDead
	}
	n, err := c.Conn.Write(data)
	if c.replica.run.injector.cutsConnection(bytes.Contains(data, []byte("commit\x00"))) {
		c.Close()
	}
	return n, err
}

type stepKey struct{}

// stepName is enough of a statement to tell it from the others.
func stepName(sql string) string {
	words := strings.Fields(sql)
	return strings.Join(words[:min(len(words), 6)], " ")
}

func (p *replica) enter(ctx context.Context, step string) context.Context {
	p.pass("before " + step)
	return context.WithValue(ctx, stepKey{}, step)
}

func (p *replica) leave(ctx context.Context) { p.pass("after " + ctx.Value(stepKey{}).(string)) }

func (p *replica) TraceQueryStart(ctx context.Context, conn *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	step := stepName(data.SQL)
	// A commit is known by what it commits.
	if previous, _ := conn.PgConn().CustomData()["step"].(string); data.SQL == "commit" {
		step = "commit of " + previous
	}
	conn.PgConn().CustomData()["step"] = step
	return p.enter(ctx, step)
}

func (p *replica) TraceBatchStart(ctx context.Context, conn *pgx.Conn, data pgx.TraceBatchStartData) context.Context {
	step := "an empty batch"
	if queries := data.Batch.QueuedQueries; len(queries) > 0 {
		step = stepName(queries[len(queries)-1].SQL)
	}
	conn.PgConn().CustomData()["step"] = step
	return p.enter(ctx, step)
}

func (p *replica) TraceQueryEnd(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryEndData) {
	p.leave(ctx)
}
func (p *replica) TraceBatchEnd(ctx context.Context, _ *pgx.Conn, _ pgx.TraceBatchEndData) {
	p.leave(ctx)
}
func (*replica) TraceBatchQuery(context.Context, *pgx.Conn, pgx.TraceBatchQueryData) {}
