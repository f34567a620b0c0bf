package batch

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/rpcqueue"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/internal/sandbox/soroban"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

func TestMain(m *testing.M) {
	slog.SetLogLoggerLevel(slog.LevelError)
	pgtest.Main(m)
}

const (
	price   = 10_000
	deposit = 100 * price
	funds   = 10 * deposit
)

// A world is a sandbox, a seller, and a database that the replicas share.
type world struct {
	*sandboxtest.Sandbox
	t        *testing.T
	database string
	db       *pgxpool.Pool
	sponsor  *keypair.Full
	settlers []*keypair.Full // by default, one derives from the sponsor
	seller   *keypair.Full
	settings Settings
	skew     atomic.Int64 // of the desks' clocks

	hourlyFees int64  // by default, there is no budget
	margin     uint32 // ledgers added to the default

	mu        sync.Mutex
	announced []*store.Payment
}

// newWorld has the default settings, under which nothing is redeemed until a test makes it due.
func newWorld(t *testing.T) *world {
	t.Parallel()
	return worldOn(t, pgtest.URL(t))
}

func worldOn(t *testing.T, database string) *world {
	w := &world{Sandbox: sandboxtest.Start(t, sandboxtest.LedgerTime(100*time.Millisecond)), t: t, database: database, sponsor: keypair.MustRandom(), settings: defaults}
	w.db, w.seller = pgtest.Open(t, w.database), w.NewAccount(0)
	w.Fund(w.sponsor.Address())
	w.Install(w.sponsor.Address(), Scheme{}.Wasm())
	return w
}

// begin returns a world with one replica, and a buyer whose first call has opened its channel.
func begin(t *testing.T) (*world, *replica, *buyer) {
	w := newWorld(t)
	r := w.start()
	return w, r, r.open()
}

func (w *world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) now() time.Time { return time.Now().Add(time.Duration(w.skew.Load())) }

// pass moves the clocks of the desks, the buyers and the chain.
func (w *world) pass(d time.Duration) {
	w.skew.Add(int64(d))
	w.AdvanceTime(d)
}

type replica struct {
	*world
	facilitator *facilitator.Facilitator
	desk        *Desk
	node        *sandbox.Node
	stop        func()
}

// start runs a replica with its own RPC node.
func (w *world) start() *replica {
	w.t.Helper()
	node, url := w.AddNode()
	rpc, err := rpcqueue.NewClient(w.Passphrase(), url)
	w.check(err)
	config := facilitator.Defaults(stellar.Testnet, Scheme{})
	config.Pool, config.RPC, config.Sponsor.Key, config.Sponsor.Channels = pgtest.Open(w.t, w.database), rpc, w.sponsor, 4
	config.Sponsor.SettlingKeys, config.Sponsor.Budget.Hourly = w.settlers, w.hourlyFees
	config.ExpirationMargin += w.margin
	config.OnSettled = func(_ context.Context, _ pgx.Tx, sales []*store.Payment) error {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.announced = append(w.announced, sales...)
		return nil
	}
	f, err := facilitator.New(facilitator.Config{Networks: []facilitator.NetworkConfig{config}})
	w.check(err)
	desk, err := NewDesk(f.Engine(stellar.Testnet), w.settings)
	w.check(err)
	desk.now, desk.policy.tick, desk.policy.payoutLife = w.now, 50*time.Millisecond, 3*time.Second

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { _ = f.Run(ctx) })
	running.Go(func() { _ = desk.Run(ctx) })
	r := &replica{world: w, facilitator: f, desk: desk, node: node, stop: func() { cancel(); running.Wait() }}
	w.t.Cleanup(r.stop)
	waitfor.True(w.t, "channel accounts", func() bool {
		_, err := desk.engine.CurrentRPC(0)
		return err == nil && w.count(`channels WHERE sequence IS NOT NULL`) >= config.Sponsor.Channels
	})
	return r
}

// cutOff makes the replica's node fail every call.
func (r *replica) cutOff() {
	r.node.SetFaults(func(sandbox.Request) sandbox.Fault { return sandbox.Unavailable })
}

// holdBack keeps the replica's transactions from the network.
func (r *replica) holdBack() {
	r.node.SetFaults(func(request sandbox.Request) sandbox.Fault {
		if request.Method == "sendTransaction" {
			return sandbox.Unavailable
		}
		return sandbox.NoFault
	})
}

// until waits for a row.
func (w *world) until(query string) {
	w.t.Helper()
	waitfor.True(w.t, query, func() bool { return w.count(query) > 0 })
}

func (w *world) count(query string, args ...any) (n int) {
	w.t.Helper()
	w.check(w.db.QueryRow(w.t.Context(), `SELECT count(*) FROM `+query, args...).Scan(&n))
	return n
}

// sales returns the calls, and their sum, that the books hold in a state.
func (w *world) sales(state string) (total [2]int64) {
	w.t.Helper()
	w.check(w.db.QueryRow(w.t.Context(), `SELECT coalesce(sum(calls), 0), coalesce(sum(amount), 0) FROM channel_sales WHERE state = $1`, state).Scan(&total[0], &total[1]))
	return total
}

// untilRedeemed waits until the books have so many calls redeemed and none earned, and holds the ledger to them.
func (w *world) untilRedeemed(calls, amount int64) {
	w.t.Helper()
	waitfor.True(w.t, "a redemption", func() bool { return w.sales("earned") == [2]int64{} })
	if books, paid := w.sales("redeemed"), w.Balance(w.USDC(), w.seller.Address()); books != [2]int64{calls, amount} || paid != amount {
		w.t.Fatalf("the books have %v redeemed and the seller holds %d, want %d calls for %d", books, paid, calls, amount)
	}
}

// A buyer keeps its tally as the binding says. It is safe for concurrent use.
type buyer struct {
	channel.Channel
	world   *world
	key     *keypair.Full
	session channel.SessionKey
	terms   x402.Requirements

	mu    sync.Mutex
	tally channel.Tally
}

// newBuyer returns a funded buyer on the terms that a seller makes from /supported.
func (r *replica) newBuyer() *buyer {
	r.t.Helper()
	b := &buyer{world: r.world, key: r.NewAccount(funds)}
	b.session = channel.DeriveSessionKey([]byte(b.key.Seed()))
	b.terms = x402.Requirements{
		Scheme: x402.SchemeBatch, Network: stellar.Testnet.ID, Asset: r.USDC(), PayTo: r.seller.Address(), Amount: channel.Units(price).String(), MaxTimeoutSeconds: 60,
		Extra: decode[channel.Supported](r.t, r.facilitator.Supported().Kinds[0].Extra).Extra(r.USDC(), channel.Units(price)).JSON(),
	}
	var err error
	b.Channel, err = channel.For(b.terms, stellar.MustAddress(b.key.Address()), b.session.Address(), channel.Salt{})
	r.check(err)
	return b
}

// open returns a buyer that has made a deposit, and been charged for one call.
func (r *replica) open() *buyer {
	r.t.Helper()
	b := r.newBuyer()
	r.pay(b.call().depositing(deposit))
	return b
}

func decode[T any](t *testing.T, raw jsontext.Value) (value T) {
	t.Helper()
	if err := json.Unmarshal(raw, &value); err != nil {
		t.Errorf("%v in %s", err, raw)
	}
	return value
}

// A payment is a payload on its way through a seller. Its methods return changed copies.
type payment struct {
	channel.Payload
	buyer          *buyer
	terms          x402.Requirements
	caller         access.Caller
	idempotencyKey string
	url            string
}

func (b *buyer) sign(ceiling int64) payment {
	b.mu.Lock()
	defer b.mu.Unlock()
	voucher := b.session.Sign(b.tally.Next(b.ID, channel.Units(ceiling), b.world.now()))
	return payment{Payload: b.Payload(voucher), buyer: b, terms: b.terms, url: "https://api.example/weather"}
}

func (b *buyer) call() payment { return b.sign(price) }

func (b *buyer) refund() payment { return b.sign(0) }

func (b *buyer) authorize(call channel.Call) xdr.SorobanAuthorizationEntry {
	entry := call.Authorization(stellar.CredentialsV1, rand.Int64(), b.world.Latest().Sequence+300)
	b.world.check(stellar.Testnet.Sign(&entry, b.key))
	return entry
}

// alone has the buyer make a call of the contract at its own cost.
func (b *buyer) alone(call channel.Call) {
	w := b.world
	w.t.Helper()
	envelope, err := w.Prepare(b.key, 1000, soroban.Operation(call.Args, b.authorize(call)))
	w.check(err)
	sequence := w.Account(b.key.Address()).SeqNum
	_, err = w.Submit(envelope)
	w.check(err)
	waitfor.True(w.t, "the buyer's transaction", func() bool { return w.Account(b.key.Address()).SeqNum > sequence })
}

func (b *buyer) onChain() channel.State {
	state, _ := channel.StateIn(b.world.Entry(b.Key()).Data.ContractData.Val)
	return state
}

func (b *buyer) balance() int64 { return b.world.Balance(b.world.USDC(), b.key.Address()) }

func (p payment) depositing(amount int64) payment {
	b := p.buyer
	var err error
	p.Payload, err = b.DepositPayload(p.Voucher, channel.Units(amount), b.authorize(b.Deposit(channel.Units(amount))))
	b.world.check(err)
	return p
}

func (p payment) charging(amount int64) payment {
	p.terms.Amount = channel.Units(amount).String()
	return p
}

func (p payment) cancelled() payment {
	p.Cancel = true
	return p.charging(0)
}

func (p payment) withoutPendingID() payment {
	p.PendingID = ""
	return p
}

func (p payment) keyed(idempotencyKey string) payment {
	p.idempotencyKey = idempotencyKey
	return p
}

// refused tells the buyer that its call was answered with a 402.
func (p payment) refused() {
	p.buyer.mu.Lock()
	defer p.buyer.mu.Unlock()
	p.buyer.tally.Release(p.Voucher)
}

func (p payment) request() *x402.Request {
	return &x402.Request{Version: x402.Version, Requirements: p.terms, Payload: x402.Payload{
		Version: x402.Version, Accepted: p.buyer.terms, Payload: p.JSON(), Resource: encode(x402.Resource{URL: p.url}),
	}}
}

func (r *replica) tryVerify(p payment) x402.VerifyResponse {
	response, _ := r.facilitator.Verify(r.t.Context(), p.request(), p.caller, p.idempotencyKey)
	return response
}

func (r *replica) trySettle(p payment) x402.SettleResponse {
	response, _ := r.facilitator.Settle(r.t.Context(), p.request(), p.caller, p.idempotencyKey)
	return response
}

// verify returns a valid payment with its pendingId.
func (r *replica) verify(p payment) payment {
	r.t.Helper()
	response := r.tryVerify(p)
	if !response.IsValid {
		r.t.Fatalf("not valid: %+v", response)
	}
	p.PendingID = decode[channel.Verified](r.t, response.Extra).PendingID
	return p
}

// settle expects a success, and gives the buyer its receipt.
func (r *replica) settle(p payment) x402.SettleResponse {
	r.t.Helper()
	response := r.trySettle(p)
	if !response.Success {
		r.t.Fatalf("not settled: %+v", response)
	}
	p.buyer.mu.Lock()
	defer p.buyer.mu.Unlock()
	p.buyer.tally.Charge(p.Voucher, new(decode[channel.Receipt](r.t, response.Extra)))
	return response
}

func (r *replica) pay(p payment) x402.SettleResponse {
	r.t.Helper()
	return r.settle(r.verify(p))
}

// invalid expects /verify to refuse a payment with a code, and returns the answer's extra.
func (r *replica) invalid(p payment, code string) jsontext.Value {
	r.t.Helper()
	response := r.tryVerify(p)
	if response.IsValid || response.InvalidReason != code || response.InvalidMessage == "" {
		r.t.Errorf("got %+v, want code %s", response, code)
	}
	return response.Extra
}

// unsettled expects /settle to refuse a payment with a code.
func (r *replica) unsettled(p payment, code string) {
	r.t.Helper()
	if response := r.trySettle(p); response.Success || response.ErrorReason != code {
		r.t.Errorf("got %+v, want code %s", response, code)
	}
}
