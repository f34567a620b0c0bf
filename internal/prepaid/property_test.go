package prepaid

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/prepaid/a2a"
	"github.com/souk402/souk/internal/prepaid/balances"
	"github.com/souk402/souk/internal/prepaid/mcpbilling"
	"github.com/souk402/souk/internal/prepaid/prepaidapi"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/x402"
)

var (
	stormSeed  = flag.Uint64("storm.seed", 1, "the seed of the storm's operations and crashes")
	stormSteps = flag.Int("storm.steps", 30, "operations for each of the storm's callers")
)

// A crasher kills the service as kill -9 would, just before or after a write to Postgres:
// its connections drop, and no request in flight gets to clean up or to answer.
type crasher struct {
	mu       sync.Mutex
	random   *rand.Rand
	armed    bool
	down     bool
	life     int
	conns    []net.Conn
	crashes  int
	requests sync.RWMutex
	// restart runs while the service is down.
	restart func()
}

// errCrashed is final, since a dead process tries nothing again.
var errCrashed = finalError{errors.New("crashed")}

type finalError struct{ error }

func (finalError) Final() {}

func (c *crasher) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.down {
		return nil, errors.Join(errCrashed, conn.Close())
	}
	c.conns = append(c.conns, conn)
	return fragileConn{conn, c}, nil
}

type fragileConn struct {
	net.Conn
	*crasher
}

func (f fragileConn) Write(p []byte) (n int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.armed || f.down || f.random.IntN(150) > 0 {
		return f.Conn.Write(p)
	}
	if f.random.IntN(4) > 0 { // Mostly the write arrives, so a commit may go unacknowledged.
		n, _ = f.Conn.Write(p)
	}
	f.down, f.life, f.crashes = true, f.life+1, f.crashes+1
	for _, conn := range f.conns {
		_ = conn.Close()
	}
	f.conns = nil
	go func() {
		f.requests.Lock()
		defer f.requests.Unlock()
		f.restart()
		f.mu.Lock()
		defer f.mu.Unlock()
		f.down = false
	}()
	return n, errCrashed
}

func (c *crasher) state() (life int, down bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.life, c.down
}

func (c *crasher) arm(armed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.armed = armed
}

func (c *crasher) wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		c.requests.RLock()
		defer c.requests.RUnlock()
		born, wasDown := c.state()
		held := httptest.NewRecorder()
		if !wasDown {
			next.ServeHTTP(held, r)
		}
		if life, _ := c.state(); wasDown || life != born {
			panic(http.ErrAbortHandler)
		}
		maps.Copy(rw.Header(), held.Header())
		rw.WriteHeader(held.Code)
		_, _ = held.Body.WriteTo(rw)
	})
}

// A storm is callers who pay each other, and keep their own books from what they are told.
type storm struct {
	*world
	users []*user

	mu       sync.Mutex
	expected map[*user]int64
	tokens   map[string]func() // by id: what paying it does to the books
	settled  map[string]bool   // tokens that a caller was told are settled
	receipts map[string]bool
	refused  atomic.Int32
}

func (s *storm) note(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

// insist sends up to three copies of a request at once, each until it is given a definite answer.
func (s *storm) insist(random *rand.Rand, request func() answer) []answer {
	answers := together(1+random.IntN(3), func() (a answer) {
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
			if a = request(); a.status != 0 && a.status != 500 && !bytes.Contains(a.body, []byte("still in progress")) {
				return a
			}
		}
		s.t.Errorf("no definite answer: %d %s", a.status, a.body)
		return a
	})
	s.refused.Add(int32(tally(answers, 402, "nsufficient")))
	return answers
}

// once insists on a request under one idempotency key, and returns its one success, if any.
func (s *storm) once(random *rand.Rand, path, bearer string, body any) (success answer, ok bool) {
	key := uuid.NewString()
	for _, a := range s.insist(random, func() answer { return s.post(path, bearer, body, keyHeader, key) }) {
		if a.status/100 != 2 {
			continue
		}
		if ok && !bytes.Equal(a.body, success.body) {
			s.t.Errorf("one key gave two answers:\n%s\n%s", a.body, success.body)
		}
		success, ok = a, true
	}
	return success, ok
}

func (s *storm) payByToken(random *rand.Rand, payer, payee *user) {
	amount := (1 + random.Int64N(40)) * cent
	issued, ok := s.once(random, authorizePath, payer.Bearer, object{"target_agent_did": payee.did, "amount": s.accounts.Book.Decimal(amount)})
	if !ok {
		return
	}
	token, id := issued.text("token"), issued.text("token_id")
	s.note(func() { s.tokens[id] = func() { s.expected[payer] -= amount; s.expected[payee] += amount } })

	// Settling races a verification, and sometimes a release.
	rivals := []func() answer{
		func() answer { return s.verify(token, payee.did) },
		func() answer { return s.release(payer, token) },
		func() answer { return s.settle(payer, token, false) },
	}
	var rival answer
	var racing sync.WaitGroup
	request := rivals[max(0, random.IntN(6)-3)]
	racing.Go(func() { rival = request() })
	answers := s.insist(random, func() answer { return s.settle(payer, token, true) })
	racing.Wait()
	released := rival.text("status") == "released" && rival.at("valid") == nil
	if won := tally(answers, 200, `"settling"`); won > 1 || won == 1 && released {
		s.t.Errorf("token %s was ended twice: %s, and %s", id, answers[0].body, rival.body)
	}
	if tally(answers, 200, `"settled"`) > 0 {
		s.note(func() { s.settled[id] = true })
	}
}

func (s *storm) payForTool(random *rand.Rand, payer, payee *user) {
	path, body := mcpbilling.ProxyPath, object{"tool_name": payee.address, "input": object{"isError": random.IntN(5) == 0}}
	if random.IntN(4) == 0 {
		path = mcpbilling.Path + "/meter"
	}
	if billed, ok := s.once(random, path, payer.consumer, body); ok {
		s.note(func() {
			s.receipts[billed.text("meta", "receipt", "receipt_id")+billed.text("receipt", "receipt_id")] = true
			s.expected[payer] -= 15 * cent
			s.expected[payee] += 15 * cent
		})
	}
}

func (s *storm) step(random *rand.Rand) {
	pair := random.Perm(len(s.users))
	payer, payee := s.users[pair[0]], s.users[pair[1]]
	switch kind := random.IntN(20); {
	case kind == 0:
		payment := must(x402.EncodeHeader(s.payment(sandboxtest.Payment{Payer: payer.key, To: s.config.Treasury.Address(), Amount: 20 * cent}).Payload))
		s.insist(random, func() answer {
			return s.post(prepaidapi.Path+"/deposits?amount=0.2", "", nil, x402.HeaderPaymentSignature, payment)
		})
	case kind == 1:
		s.once(random, withdrawalsPath, payer.Bearer, object{"amount": "0.25"})
	case kind < 11:
		s.payByToken(random, payer, payee)
	default:
		s.payForTool(random, payer, payee)
	}
}

func TestStormOfCallersDuplicatesAndCrashesKeepsTheBooks(t *testing.T) {
	const users, callers, opening = 4, 6, 50 * cent
	t.Logf("seed %d", *stormSeed)
	crash := &crasher{random: rand.New(rand.NewPCG(*stormSeed, 0))}
	w := newWorld(t, liveChain, func(w *world) {
		config := must(pgxpool.ParseConfig(w.database))
		config.ConnConfig.DialFunc, config.MaxConns = crash.dial, 6
		w.config.Pool, w.wrap = must(pgxpool.NewWithConfig(t.Context(), config)), crash.wrap
		t.Cleanup(w.config.Pool.Close)
	})
	// What the dead process held lapses, as it would a minute later.
	crash.restart = func() {
		w.config.Pool.Reset()
		_, err := w.db.Exec(context.Background(), `UPDATE prepaid_replies SET expires_at = now() WHERE reply IS NULL`)
		if err != nil {
			t.Error(err)
		}
	}
	s := &storm{world: w, expected: map[*user]int64{}, tokens: map[string]func(){}, settled: map[string]bool{}, receipts: map[string]bool{}}
	w.openTool(mcpbilling.ProtocolJSONRPC, bareEcho)
	for range users {
		u := w.newUser(opening)
		w.put("/provider", u.provider, object{"name": "Peer", "endpoint_url": "https://example.com", "protocol": "jsonrpc", "default_price_cents": 15}).want(200)
		w.put("/tools/"+u.address, u.provider, "{}").want(200)
		s.users, s.expected[u] = append(s.users, u), opening
	}
	w.startFacilitator()
	w.startWorker()
	w.startSender()
	// Jobs are lost, and claims and holds expire early, even while their calls are still running.
	stopClock := w.background(func(ctx context.Context) error {
		for ctx.Err() == nil {
			_, _ = w.db.Exec(ctx, `DELETE FROM river_job WHERE kind = 'prepaid_withdrawal' AND state = 'running'`)
			_, _ = w.db.Exec(ctx, `UPDATE prepaid_replies SET expires_at = now() WHERE reply IS NULL AND expires_at < now() + interval '58 seconds'`)
			_, _ = w.db.Exec(ctx, `UPDATE prepaid_holds SET expires_at = now() WHERE id IN (SELECT id FROM prepaid_holds FOR UPDATE SKIP LOCKED)`)
			_ = balances.ReleaseExpired(ctx, w.db)
			if err := balances.Audit(ctx, w.db); errors.Is(err, balances.ErrAltered) {
				return err
			}
			time.Sleep(50 * time.Millisecond)
		}
		return nil
	})

	crash.arm(true)
	// Whether a later withdrawal finds the funds is a matter of timing.
	s.once(rand.New(rand.NewPCG(*stormSeed, 0)), withdrawalsPath, s.users[0].Bearer, object{"amount": "0.05"})
	var all sync.WaitGroup
	for caller := range uint64(callers) {
		all.Go(func() {
			random := rand.New(rand.NewPCG(*stormSeed, 1+caller))
			for range *stormSteps {
				s.step(random)
			}
		})
	}
	all.Wait()
	crash.arm(false)
	waitfor.True(t, "the last deposit, withdrawal and hold", func() bool {
		_, down := crash.state()
		report, err := w.auditor.Reconcile(t.Context())
		return !down && err == nil && report.Pending == 0 && len(report.Unbooked) == 0 && report.Owed == report.Held &&
			w.count(`SELECT (SELECT count(*) FROM prepaid_holds) + (SELECT count(*) FROM payments WHERE state = 'pending')`) == 0
	})
	stopClock()
	s.checkBooks()
	summary := fmt.Sprintf("%d crashes, %d tokens, %d receipts, %d refusals for lack of funds, %d withdrawals", crash.crashes, len(s.tokens), len(s.receipts),
		s.refused.Load(), w.count(`SELECT count(*) FROM prepaid_withdrawals WHERE status = $1`, prepaidapi.Paid))
	if t.Log(summary); strings.Contains(" "+summary, " 0 ") {
		t.Error("the storm was too mild to prove anything")
	}
}

func (s *storm) checkBooks() {
	if stored := s.count(`SELECT count(*) FROM prepaid_tokens`); stored != int64(len(s.tokens)) {
		s.t.Errorf("%d tokens are stored, and callers were given %d", stored, len(s.tokens))
	}
	for id, pay := range s.tokens {
		settled := s.count(`SELECT count(*) FROM prepaid_tokens WHERE id = $1 AND stage = $2`, id, string(a2a.Settled))
		if entries := s.count(`SELECT count(*) FROM prepaid_entries WHERE kind = 'a2a' AND reference = $1`, id); entries != settled || s.settled[id] && settled == 0 {
			s.t.Errorf("token %s: settled %d, paid %d times, said to be settled: %v", id, settled, entries, s.settled[id])
		}
		if settled == 1 {
			pay()
		}
	}
	paired := s.count(`SELECT count(*) FROM prepaid_receipts r JOIN prepaid_entries e ON e.kind = 'mcp' AND e.reference = r.id AND e.amount = r.cost * 10`)
	if stored := s.count(`SELECT count(*) FROM prepaid_receipts`); stored != paired || stored != int64(len(s.receipts)) {
		s.t.Errorf("%d receipts are stored, %d have an entry, and callers were given %d", stored, paired, len(s.receipts))
	}
	// Whatever left or reached a user on chain must have entered or left its balance.
	for _, u := range s.users {
		want := s.expected[u] + 100*dollar - s.onChain(u.address)
		if s.wantBalance(u, want); want < 0 {
			s.t.Errorf("a user spent %d more than it had", -want)
		}
	}
	if sum := s.count(`SELECT sum(amount)::bigint FROM prepaid_pockets`); sum != 0 {
		s.t.Errorf("the balances add up to %d", sum)
	}
}
