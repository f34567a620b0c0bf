package facilitator

import (
	"context"
	"maps"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/fair"
	"github.com/souk402/souk/internal/platform/ledgerwatch"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/internal/platform/rpcqueue"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

const (
	// retryInterval is how soon a failed check is repeated if no ledger closes first.
	retryInterval = 300 * time.Millisecond
	quickRetries  = 3
	// checkTimeout bounds one check of a group of payments. What it has read of the chain stays cached.
	checkTimeout = time.Minute
	// rememberedHashes is five minutes of full ledgers.
	rememberedHashes = 1 << 14
)

// A tracker checks each open payment once per ledger. It takes this replica's payments at once, and
// other replicas' when they are overdue, which is how a crashed replica's work gets finished.
type tracker struct {
	policy    scheme.Policy
	store     store.Store
	rpc       *stellarrpc.Client
	finder    *landing.Finder
	follower  *ledgerwatch.Follower
	sponsor   *sponsor.Sponsor
	simulator *simulator
	catalog   safeCatalog
	onSettled SettledHook
	log       *errorLog

	hashes   *lru.Cache[claim, string] // of recent payments from any replica, for when the database is down
	released chan struct{}             // signalled when a channel account has been freed
	wake     chan struct{}
	checks   sync.WaitGroup

	mu      sync.Mutex // guards the map, and every watch in it
	watches map[claim]*watch
}

func newTracker(c NetworkConfig, follower *ledgerwatch.Follower, sponsor *sponsor.Sponsor, simulator *simulator, catalog safeCatalog) *tracker {
	hashes, _ := lru.New[claim, string](rememberedHashes) // It fails only on a size below 1.
	return &tracker{
		policy: c.Policy, store: store.Store{Pool: c.Pool}, rpc: c.RPC, finder: landing.NewFinder(c.RPC, c.Network),
		follower: follower, sponsor: sponsor, simulator: simulator, catalog: catalog, onSettled: c.OnSettled, log: newErrorLog(c.Network.ID),
		hashes: hashes, released: make(chan struct{}, 1), wake: make(chan struct{}, 1), watches: map[claim]*watch{},
	}
}

// A claim identifies an authorization on one network.
type claim struct {
	payer stellar.Address
	nonce int64
}

func claimOf(a landing.Authorization) claim { return claim{a.From, a.Nonce} }

func (t *tracker) rememberHash(c claim, hash string) { t.hashes.Add(c, hash) }

func (t *tracker) recentHash(c claim) (string, bool) { return t.hashes.Get(c) }

// A watch is what this replica remembers of an open payment. Losing it costs only time.
type watch struct {
	done  chan struct{}  // closed when the payment is no longer pending
	final *store.Payment // set before done closes, if this replica recorded the outcome
	ended bool

	ours     bool   // it was sent from here, or a caller waits for it here
	busy     bool   // a check is running
	checked  uint32 // the ledger of the last check
	failures int    // of checks, in a row

	awaited  *stellar.Transfer // the transfer that probe looks for; nil unless ours is set and our transaction may land
	sweep    landing.Sweep     // the latest events that probe has fetched for it
	lastSend sendResult
	progress progress
}

func (w *watch) end(final *store.Payment) {
	if !w.ended {
		w.ended, w.final = true, final
		close(w.done)
	}
}

// watchLocked returns a payment's watch, and makes one if there is none.
func (t *tracker) watchLocked(c claim) *watch {
	w := t.watches[c]
	if w == nil {
		w = &watch{done: make(chan struct{})}
		t.watches[c] = w
	}
	return w
}

// watch has a pending payment checked from this replica at every ledger.
func (t *tracker) watch(c claim) *watch {
	t.mu.Lock()
	defer t.mu.Unlock()
	w := t.watchLocked(c)
	if !w.ours {
		w.ours = true
		retry.Wake(t.wake)
	}
	t.follower.Hurry()
	return w
}

// forget drops a watch that has ended though its payment is pending, as after a failover.
func (t *tracker) forget(c claim, w *watch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.watches[c] == w {
		delete(t.watches, c)
	}
}

// start sends a payment's first transaction, which has just been stored.
func (t *tracker) start(ctx context.Context, a landing.Authorization, first sponsor.Submission, share fair.Share, ledger uint32) {
	c := claimOf(a)
	t.rememberHash(c, first.Hash)
	t.mu.Lock()
	if w := t.watches[c]; w != nil && w.ended {
		delete(t.watches, c)
	}
	w := t.watchLocked(c)
	w.ours, w.checked, w.awaited = true, ledger, &a.Transfer
	t.mu.Unlock()
	t.follower.Hurry()
	go t.send(ctx, w, first, share)
}

func (t *tracker) run(ctx context.Context) {
	defer t.checks.Wait()
	ctx = rpcqueue.WithPriority(ctx, rpcqueue.Finishing, fair.Share{})
	for ctx.Err() == nil {
		ledger, next := t.follower.Next()
		// An idle follower sees few ledgers, and another replica may crash meanwhile.
		pause := stellarrpc.TargetInterval
		if err := t.startChecks(ctx, ledger); err != nil {
			t.log.report(ctx, "settlement", err)
			pause = retryInterval
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		case <-next:
		case <-t.wake:
		}
	}
}

// startChecks reads the open payments, and starts a check of those that are due one. It never waits for the RPC.
func (t *tracker) startChecks(ctx context.Context, ledger uint32) error {
	// Only watches that are older than the query may be dropped. A newer one may be for a row that the query did not see.
	t.mu.Lock()
	noLongerOpen := maps.Clone(t.watches)
	t.mu.Unlock()
	reading, cancel := context.WithTimeout(ctx, databaseTimeout)
	defer cancel()
	open, err := t.store.Open(reading, t.policy.Network.ID)
	if err != nil {
		return err
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	var due []*inFlight
	pending := 0
	for i := range open {
		p := &inFlight{OpenPayment: &open[i], authorization: open[i].Authorization()}
		c := claimOf(p.authorization)
		delete(noLongerOpen, c)
		t.hashes.ContainsOrAdd(c, p.Transaction.Hash)
		w := t.watchLocked(c)
		if p.isPending() {
			pending++
		} else {
			w.end(nil)
		}
		if p.needsChecks(ledger) {
			t.follower.Wake()
		}
		if w.awaited = nil; w.ours && p.isLive() {
			w.awaited = &p.authorization.Transfer
			t.follower.Hurry()
		}
		if !w.busy && ledger != 0 && isDue(p, w, ledger) {
			p.watch, p.sweep, p.progress = w, w.sweep, w.progress
			if w.lastSend.hash == p.Transaction.Hash {
				p.lastSend = w.lastSend
			}
			w.busy, w.checked = true, ledger
			due = append(due, p)
		}
	}
	for c, w := range noLongerOpen {
		if w.end(nil); t.watches[c] == w {
			delete(t.watches, c)
		}
	}
	settlementsPending.WithLabelValues(t.policy.Network.ID).Set(float64(pending))
	if len(due) > 0 {
		t.checks.Go(func() { t.check(ctx, ledger, due) })
	}
	return nil
}

func isDue(p *inFlight, w *watch, ledger uint32) bool {
	if p.predatesReset(ledger) {
		return p.needsChecks(ledger) && ledger != w.checked
	}
	return ledger > w.checked && (w.ours || ledger >= p.Transaction.SignedLedger+sponsor.StuckLedgers)
}

// check settles the payments that the ledger's events prove, and examines the rest one by one.
func (t *tracker) check(ctx context.Context, ledger uint32, payments []*inFlight) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	proven, unproven := t.proveByEvents(ctx, ledger, payments)
	var settling sync.WaitGroup
	settling.Go(func() { t.settleAll(ctx, ledger, proven) })
	t.examineAll(ctx, ledger, unproven)
	settling.Wait()
}

// endCheck must end every check. After an error the payments get a few more before the next ledger.
func (t *tracker) endCheck(ctx context.Context, ledger uint32, err error, payments ...*inFlight) {
	t.log.report(ctx, "settlement", err)
	behind := t.follower.Latest() != ledger
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range payments {
		w := p.watch
		w.busy, w.progress = false, p.progress
		if err == nil {
			w.failures = 0
		} else if w.failures++; w.failures <= quickRetries {
			time.AfterFunc(retryInterval, func() { t.checkAgain(w, ledger) })
		}
		if behind && !w.ended {
			retry.Wake(t.wake)
		}
	}
}

func (t *tracker) checkAgain(w *watch, ledger uint32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if w.checked == ledger {
		w.checked--
		retry.Wake(t.wake)
	}
}
