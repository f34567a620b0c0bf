package facilitator

import (
	"cmp"
	"context"
	"log/slog"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/exact"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/rpcqueue"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

func TestMain(m *testing.M) {
	slog.SetLogLoggerLevel(slog.LevelError)
	pgtest.Main(m)
}

const price = 10_000

// A world is a sandbox whose ledgers the test closes, and a database that its replicas share.
type world struct {
	*sandboxtest.Sandbox
	t        *testing.T
	database string
	db       *pgxpool.Pool
	sponsor  *keypair.Full
	buyer    *keypair.Full
	seller   string
	replicas []*replica
}

type replica struct {
	stalled bool // its node shows no new ledgers, so step does not wait for it
	*Facilitator
	*network
	world *world
	stop  func()
}

// An option changes a replica before it starts.
type option func(*Config, *NetworkConfig)

func with(change func(*NetworkConfig)) option { return func(_ *Config, c *NetworkConfig) { change(c) } }

func channels(count int) option { return with(func(c *NetworkConfig) { c.Sponsor.Channels = count }) }

func (w *world) nodes(urls ...string) option {
	rpc, err := rpcqueue.NewClient(w.Passphrase(), urls...)
	w.check(err)
	return with(func(c *NetworkConfig) { c.RPC = rpc })
}

func (w *world) accepting(token string) option {
	return with(func(c *NetworkConfig) {
		c.Assets = append(c.Assets, stellar.Asset{Contract: token, Symbol: "TOKEN", Decimals: 7})
	})
}

func newWorld(t *testing.T, options ...sandboxtest.Option) *world {
	t.Helper()
	t.Parallel()
	w := &world{Sandbox: sandboxtest.Start(t, append(options, sandboxtest.Manual)...), t: t, database: pgtest.URL(t), sponsor: keypair.MustRandom()}
	w.db = pgtest.Open(t, w.database)
	w.buyer, w.seller = w.NewAccount(1000*price), w.NewAccount(0).Address()
	w.Fund(w.sponsor.Address())
	return w
}

// begin returns a new world with one ready replica.
func begin(t *testing.T, options ...option) (*world, *replica) {
	t.Helper()
	w := newWorld(t)
	return w, w.start(options...)
}

func (w *world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

// launch runs a replica, by default with two channels, and does not wait for it.
func (w *world) launch(options ...option) *replica {
	w.t.Helper()
	var config Config
	own := Defaults(stellar.Testnet, exact.Scheme{})
	own.Pool, own.Sponsor.Key, own.Sponsor.Channels = pgtest.Open(w.t, w.database), w.sponsor, 2
	own.QueueTimeout, own.AnswerTimeout = time.Minute, time.Minute
	// Ledgers closed by hand have no pace to judge an authorization's lifetime by.
	own.ExpirationSlack = 100
	for _, change := range append([]option{w.nodes(w.URL)}, options...) {
		change(&config, &own)
	}
	config.Networks = []NetworkConfig{own}
	f, err := New(config)
	w.check(err)

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { _ = f.Run(ctx) })
	r := &replica{Facilitator: f, network: f.networks[0], world: w}
	r.stop = func() {
		cancel()
		running.Wait()
		r.world = nil
	}
	w.t.Cleanup(r.stop)
	w.replicas = append(w.replicas, r)
	return r
}

// start runs a replica and waits until all of its channels are open.
func (w *world) start(options ...option) *replica {
	w.t.Helper()
	r := w.launch(options...)
	waitfor.True(w.t, "channels", func() bool {
		census, _ := r.sponsor.CountChannels(w.t.Context())
		_, funded := r.sponsor.Spendable()
		if census.Open < r.sponsor.Channels && w.Queued() > 0 {
			w.CloseLedger()
		}
		return census.Open >= r.sponsor.Channels && funded && r.follower.Latest() == w.Latest().Sequence
	})
	return r
}

// step closes a ledger and waits until the running replicas have acted on it.
func (w *world) step() {
	w.t.Helper()
	ledger := w.CloseLedger().Sequence
	for _, r := range w.replicas {
		waitfor.True(w.t, "a replica to act on a ledger", func() bool {
			if r.world == nil || r.stalled || r.isIdle(ledger) {
				return true
			}
			r.follower.Hurry()
			return false
		})
	}
}

func (r *replica) isIdle(ledger uint32) bool {
	r.tracker.mu.Lock()
	defer r.tracker.mu.Unlock()
	for _, w := range r.tracker.watches {
		if w.busy || w.ours && !w.ended && w.checked < ledger {
			return false
		}
	}
	return r.follower.Latest() >= ledger
}

// waiting is how many payments queue for a channel.
func (r *replica) waiting() int {
	r.queue.mu.Lock()
	defer r.queue.mu.Unlock()
	return r.queue.length
}

// stepUntil closes ledgers until the condition holds.
func (w *world) stepUntil(what string, condition func() bool) {
	w.t.Helper()
	waitfor.True(w.t, what, func() bool {
		if !condition() {
			w.step()
		}
		return condition()
	})
}

func (w *world) untilQueued(count int) {
	w.t.Helper()
	waitfor.True(w.t, "transactions in the network's queue", func() bool { return w.Queued() >= count })
}

// request returns a payment as a stock seller sends it. It defaults to the world's buyer, seller and price.
func (w *world) request(p sandboxtest.Payment) *x402.Request {
	p.Payer, p.To, p.Amount = cmp.Or(p.Payer, w.buyer), cmp.Or(p.To, w.seller), cmp.Or(p.Amount, price)
	terms := x402.Requirements{
		Scheme: x402.SchemeExact, Network: stellar.Testnet.ID, Asset: cmp.Or(p.Token, w.USDC()), PayTo: p.To,
		Amount: strconv.FormatInt(p.Amount, 10), MaxTimeoutSeconds: 300, Extra: x402.SponsoredFees(),
	}
	return &x402.Request{
		Version: x402.Version, Requirements: terms,
		Payload: x402.Payload{Version: x402.Version, Accepted: terms, Payload: x402.TransactionPayload(w.Pay(p))},
	}
}

func (w *world) payment() *x402.Request { return w.request(sandboxtest.Payment{}) }

// expiringIn returns a payment that lapses after so many more ledgers.
func (w *world) expiringIn(ledgers uint32) *x402.Request {
	return w.request(sandboxtest.Payment{Expiry: w.Latest().Sequence + ledgers})
}

// A call is a settlement in progress.
type call struct {
	x402.SettleResponse
	world      *world
	extensions string
	done       chan struct{}
	hangUp     func()
}

func (r *replica) call(request *x402.Request) *call { return r.callAs(request, access.Caller{}, "") }

func (r *replica) callAs(request *x402.Request, caller access.Caller, idempotencyKey string) *call {
	ctx, cancel := context.WithCancel(r.world.t.Context())
	c := &call{world: r.world, done: make(chan struct{}), hangUp: cancel}
	go func() {
		defer close(c.done)
		c.SettleResponse, c.extensions = r.Settle(ctx, request, caller, idempotencyKey)
	}()
	return c
}

// send starts a settlement and waits until its transaction is in the network's queue.
func (r *replica) send(request *x402.Request) *call {
	r.world.t.Helper()
	queued := r.world.Queued()
	c := r.call(request)
	waitfor.True(r.world.t, "a submission", func() bool { return r.world.Queued() > queued || c.isDone() })
	if c.isDone() {
		r.world.t.Fatalf("not sent: %+v", c.SettleResponse)
	}
	return c
}

func (c *call) isDone() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// finish closes ledgers until the call is answered with this code, or with success for "".
func (c *call) finish(code string) *call {
	c.world.t.Helper()
	c.world.stepUntil("an answer", c.isDone)
	return c.expect(code)
}

// expect is finish with no ledger closed.
func (c *call) expect(code string) *call {
	c.world.t.Helper()
	waitfor.True(c.world.t, "an answer", c.isDone)
	if c.ErrorReason != code || c.Success != (code == "") {
		c.world.t.Fatalf("got %+v, want code %q", c.SettleResponse, code)
	}
	return c
}

// pay settles a payment that is to succeed.
func (r *replica) pay(request *x402.Request) *call {
	r.world.t.Helper()
	return r.send(request).finish("")
}

func (r *replica) verifies(request *x402.Request, code string) x402.VerifyResponse {
	r.world.t.Helper()
	response, _ := r.Verify(r.world.t.Context(), request, access.Caller{}, "")
	if response.InvalidReason != code || response.IsValid != (code == "") || (response.InvalidMessage == "") != response.IsValid {
		r.world.t.Errorf("got %+v, want code %q", response, code)
	}
	return response
}

// sponsored returns the fee bumps that the sponsor has paid for, by the sandbox's account.
func (w *world) sponsored() (paid []sandbox.Transaction) {
	for _, tx := range w.Transactions(0) {
		if tx.FeeSource == w.sponsor.Address() && tx.Envelope.IsFeeBump() {
			paid = append(paid, tx)
		}
	}
	return paid
}

// expectLedger checks how many payments the seller has received, and how many fees the sponsor has paid.
func (w *world) expectLedger(payments, fees int) {
	w.t.Helper()
	if got := w.Balance(w.USDC(), w.seller); got != int64(payments)*price {
		w.t.Errorf("the seller holds %d, want %d payments of %d", got, payments, price)
	}
	if got := len(w.sponsored()); got != fees {
		w.t.Errorf("the sponsor paid %d fees, want %d", got, fees)
	}
}

func (w *world) count(query string, args ...any) (n int) {
	w.t.Helper()
	w.check(w.db.QueryRow(w.t.Context(), `SELECT count(*) FROM `+query, args...).Scan(&n))
	return n
}

func (w *world) exec(statement string, args ...any) {
	w.t.Helper()
	_, err := w.db.Exec(w.t.Context(), statement, args...)
	w.check(err)
}

func (w *world) untilChannelsAreFree() {
	w.t.Helper()
	w.stepUntil("free channels", func() bool { return w.count(`channels WHERE transaction_id IS NOT NULL`) == 0 })
}

func (w *world) untilSettled(count int) {
	w.t.Helper()
	w.stepUntil("settled payments", func() bool { return w.count(`payments WHERE state = 'settled'`) == count })
}
