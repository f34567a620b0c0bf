package facilitator

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
	"github.com/souk402/souk/sdk/x402"
)

// sendNowhere starts a settlement whose transactions a node accepts and then loses.
func (r *replica) sendNowhere(request *x402.Request) *call {
	w := r.world
	w.SetFaults(failing("sendTransaction", sandbox.Swallowed))
	sent := w.Stats().Calls["sendTransaction"]
	c := r.call(request)
	waitfor.True(w.t, "a submission", func() bool { return w.Stats().Calls["sendTransaction"] > sent })
	return c
}

// stored returns the latest submission, which anyone who has seen it can pass on.
func (w *world) stored() (envelope xdr.TransactionEnvelope) {
	var raw []byte
	w.check(w.db.QueryRow(w.t.Context(), `SELECT envelope FROM transactions ORDER BY id DESC, attempt DESC LIMIT 1`).Scan(&raw))
	w.check(xdr.SafeUnmarshal(raw, &envelope))
	return envelope
}

func (w *world) land(request *x402.Request) string {
	w.t.Helper()
	hash, err := w.Land(envelopeOf(w.t, request))
	w.check(err)
	return hash
}

func (w *world) record(request *x402.Request) *store.Payment {
	w.t.Helper()
	p, err := w.replicas[0].config.Check(request, w.replicas[0].sponsor.Owns)
	w.check(err)
	record, err := store.Store{Pool: w.db}.Find(w.t.Context(), stellar.Testnet.ID, p.Payer, p.Nonce)
	if record == nil {
		w.t.Fatalf("the payment is not on record: %v", err)
	}
	return record
}

func (w *world) settlement(request *x402.Request) Settlement { return settlementOf(*w.record(request)) }

func TestFaultyCallsOnlyDelayAPayment(t *testing.T) {
	for name, fault := range map[string]sandbox.Fault{
		"rate limit": sandbox.RateLimited, "503": sandbox.Unavailable, "lost request": sandbox.LostRequest,
		"overload": sandbox.Overloaded, "swallowed": sandbox.Swallowed, "lost answer": sandbox.LostAnswer,
		"garbled": sandbox.Garbled, "timeout": sandbox.TimedOut,
	} {
		t.Run(name, func(t *testing.T) {
			w, r := begin(t)
			for _, method := range []string{"simulateTransaction", "sendTransaction", "getEvents", "getTransaction", "getLedgerEntries"} {
				w.FailNext(method, fault)
			}
			c := r.call(w.request(sandboxtest.Payment{Expiry: w.Latest().Sequence + 100}))
			waitfor.True(t, "a submission", func() bool { return w.Stats().Calls["sendTransaction"] > 1 })
			c.finish("")
			w.expectLedger(1, 1)
			w.untilChannelsAreFree()
		})
	}
}

func TestAnswerForAnotherHashIsNoProof(t *testing.T) {
	w, r := begin(t)
	r.pay(w.payment())
	c, asked := r.sendNowhere(w.expiringIn(6)), w.Stats().Calls["getTransaction"]
	w.SetFaults(func(request sandbox.Request) sandbox.Fault {
		return max(failing("sendTransaction", sandbox.Swallowed)(request), failing("getTransaction", sandbox.WrongTransaction)(request))
	})
	// At expiry its hash is looked up, and the node answers with the first payment.
	w.stepUntil("lookups", func() bool { return c.isDone() || w.Stats().Calls["getTransaction"] > asked+2 })
	if c.isDone() {
		t.Fatalf("answered %+v", c.SettleResponse)
	}
	w.SetFaults(failing("sendTransaction", sandbox.Swallowed))
	c.finish(x402.CodeTransactionExpired)
	w.expectLedger(1, 1)
}

func TestFailureIsStatedOnlyAtExpiry(t *testing.T) {
	w, r := begin(t, channels(1))
	request := w.expiringIn(4)
	c := r.sendNowhere(request)
	for range 3 {
		w.step()
	}
	if state := w.settlement(request).State; state != store.Pending {
		t.Fatalf("%s with a ledger still to go", state)
	}
	if c.finish(x402.CodeTransactionExpired); c.Transaction == "" {
		t.Error("the hash is lost")
	}
	r.call(request).expect(x402.CodeTransactionExpired)
	r.verifies(request, x402.CodeTransactionExpired)

	w.SetFaults(nil)
	r.pay(w.payment())
	w.expectLedger(1, 1)
}

func TestStrangerLandsThePayment(t *testing.T) {
	for name, land := range map[string]func(*world, *x402.Request) string{
		"in a transaction of its own": (*world).land,
		"in its own fee bump of ours": func(w *world, _ *x402.Request) string {
			hash, err := w.Submit(w.Bump(w.stored(), w.NewAccount(0), 500))
			w.check(err)
			return hash
		},
		"in the very last ledger": func(w *world, request *x402.Request) string {
			for range 4 {
				w.step()
			}
			return w.land(request)
		},
	} {
		t.Run(name, func(t *testing.T) {
			w, r := begin(t, channels(1))
			w.SetEvents(false)
			request := w.expiringIn(5)
			c := r.sendNowhere(request)
			hash := land(w, request)
			if c.finish(""); c.Transaction != hash || w.settlement(request).SettledBy != "third_party" {
				t.Errorf("landed in %s, and got %+v", hash, w.settlement(request))
			}
			w.expectLedger(1, 0)
			w.untilChannelsAreFree()
			w.SetFaults(nil)
			r.pay(w.payment())
		})
	}
}

func TestOurOwnEarlierBidIsNotCreditedToAStranger(t *testing.T) {
	w, r := begin(t)
	request := w.payment()
	c := r.sendNowhere(request)
	first := w.stored()
	w.stepUntil("a higher bid", func() bool { return w.count(`transactions`) > 1 })
	hash, err := w.Submit(first)
	w.check(err)
	if c.finish(""); c.Transaction != hash || w.settlement(request).SettledBy != "souk" {
		t.Errorf("landed in %s, and got %+v", hash, w.settlement(request))
	}
}

func TestFailureOnChainDoesNotEndThePayment(t *testing.T) {
	// failOnChain drains the payer between simulation and the ledger.
	failOnChain := func(t *testing.T) (*world, *x402.Request, *call) {
		w, r := begin(t)
		request := w.expiringIn(12)
		c := r.send(request)
		w.Mint(w.USDC(), w.buyer.Address(), -w.Balance(w.USDC(), w.buyer.Address()))
		w.untilChannelsAreFree()
		if s := w.settlement(request); s.State != store.Pending || s.ErrorReason != "" || c.isDone() {
			t.Fatalf("got %+v while the authorization is usable", s)
		}
		return w, request, c
	}
	t.Run("it lapses", func(t *testing.T) {
		w, _, c := failOnChain(t)
		w.Mint(w.USDC(), w.buyer.Address(), price)
		if c.finish(x402.CodeInsufficientFunds); c.Transaction != w.sponsored()[0].Hash {
			t.Errorf("told %s", c.Transaction)
		}
		w.expectLedger(0, 1)
	})
	t.Run("a stranger lands it", func(t *testing.T) {
		w, request, c := failOnChain(t)
		w.Mint(w.USDC(), w.buyer.Address(), price)
		if hash := w.land(request); c.finish("").Transaction != hash {
			t.Errorf("told %s, not %s", c.Transaction, hash)
		}
		w.expectLedger(1, 1)
	})
}

func TestEqualPaymentsNeverShareATransfer(t *testing.T) {
	w, r := begin(t)
	used, carried := w.expiringIn(8), w.expiringIn(8)
	usedCall, carriedCall := r.sendNowhere(used), r.sendNowhere(carried)

	// One transfer, in a transaction that shows both authorizations.
	envelope := envelopeOf(t, used)
	invoke := envelope.V1.Tx.Operations[0].Body.InvokeHostFunctionOp
	invoke.Auth = append(invoke.Auth, envelopeOf(t, carried).V1.Tx.Operations[0].Body.InvokeHostFunctionOp.Auth...)
	_, err := w.Land(envelope)
	w.check(err)

	usedCall.finish("")
	carriedCall.finish(x402.CodeTransactionExpired)
	w.expectLedger(1, 0)
}

func TestNonceSpentOnSomethingElseIsNoSuccess(t *testing.T) {
	w, r := begin(t)
	c := r.sendNowhere(w.request(sandboxtest.Payment{Nonce: 7}))
	w.land(w.request(sandboxtest.Payment{Nonce: 7, Amount: 1, To: w.NewAccount(0).Address()}))
	// An equal payment in the same ledger must not be mistaken for it.
	w.land(w.payment())
	c.finish(x402.CodeNonceUsed)
	w.untilChannelsAreFree()
}

func TestOutcomeIsFoundAfterTheNonceIsForgotten(t *testing.T) {
	w, crashed := begin(t)
	landed, lapsed := w.expiringIn(5), w.expiringIn(5)
	crashed.sendNowhere(landed)
	crashed.sendNowhere(lapsed)
	crashed.stop()
	w.CloseLedgers(2)
	hash := w.land(landed)
	w.CloseLedgers(800)

	r := w.start()
	if c := r.call(landed).expect(""); c.Transaction != hash {
		t.Errorf("told %s, not %s", c.Transaction, hash)
	}
	r.call(lapsed).expect(x402.CodeTransactionExpired)
	w.untilChannelsAreFree()
}

func TestSecondNodeTakesOver(t *testing.T) {
	for name, breakFirst := range map[string]func(*world){
		"from one that is down":     func(w *world) { w.SetFaults(func(sandbox.Request) sandbox.Fault { return sandbox.LostRequest }) },
		"from one that has stalled": func(w *world) { w.Stall() },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			_, url := w.AddNode()
			r := w.start(w.nodes(w.URL, url))
			r.pay(w.payment())
			r.pay(w.payment())
			breakFirst(w)
			r.pay(w.payment())
			w.expectLedger(3, 3)
		})
	}
}

func TestNodeWithoutEventsStillConfirmsABurst(t *testing.T) {
	w, r := begin(t, channels(4))
	w.SetEvents(false)
	var calls []*call
	for range 4 {
		calls = append(calls, r.send(w.payment()))
	}
	w.CloseLedger()
	for _, c := range calls {
		c.expect("")
	}
}

func TestBidFollowsTheMarket(t *testing.T) {
	t.Parallel()
	bids := func(w *world) (offered []int64) {
		w.check(w.db.QueryRow(w.t.Context(), `SELECT array_agg(bid ORDER BY id, attempt) FROM transactions`).Scan(&offered))
		return offered
	}
	t.Run("it opens above the going rate", func(t *testing.T) {
		w, r := begin(t)
		w.SetMinimumBid(300)
		w.stepUntil("fee statistics", func() bool { return r.sponsor.Bid() >= 300 })
		r.pay(w.payment())
		if len(bids(w)) != 1 {
			t.Errorf("bids: %v", bids(w))
		}
	})
	t.Run("a stuck transaction is bid up to the cap", func(t *testing.T) {
		w, r := begin(t)
		c := r.send(w.payment())
		w.SetMinimumBid(9000)
		c.finish("")
		w.expectLedger(1, 1)
		offered := bids(w)
		if offered[1] != 10*offered[0] || offered[len(offered)-1] > r.sponsor.Fees.Cap {
			t.Errorf("bids: %v", offered)
		}
		if w.count(`(SELECT FROM fee_spending WHERE subject = 'public' HAVING sum(stroops) >= $1) AS enough`, w.sponsored()[0].Envelope.FeeBumpFee()) != 1 {
			t.Error("the higher bid was not reserved")
		}
	})
	t.Run("and no further", func(t *testing.T) {
		w, r := begin(t)
		c := r.send(w.expiringIn(12))
		w.SetMinimumBid(r.sponsor.Fees.Cap + 1)
		c.finish(x402.CodeTransactionExpired)
		w.expectLedger(0, 0)
	})
}

func TestDroppedTransactionIsSentAgain(t *testing.T) {
	w, r := begin(t, with(func(c *NetworkConfig) { c.Sponsor.Fees.Cap = c.Sponsor.Fees.Floor }))
	c := r.send(w.payment())
	w.DropQueue()
	c.finish("")
	w.expectLedger(1, 1)
}

func TestTakenSequenceNumberDoesNotPinAChannel(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]int64{"ahead": 5, "behind": -5} {
		t.Run(name, func(t *testing.T) {
			w, r := begin(t, channels(1))
			w.EditAccount(r.sponsor.Signers()[1], func(account *xdr.AccountEntry) { account.SeqNum += xdr.SequenceNumber(change) })
			before := w.Latest().Sequence
			c := r.call(w.payment())
			waitfor.True(t, "a submission", func() bool { return w.count(`transactions`) > 0 })
			c.finish("")
			if took := w.Latest().Sequence - before; took > 20 {
				t.Errorf("took %d ledgers", took)
			}
			r.pay(w.payment())
			w.expectLedger(2, 2)
		})
	}
}

func TestHungSendKeepsItsChannel(t *testing.T) {
	w, r := begin(t, channels(1))
	release := make(chan struct{})
	var hung atomic.Bool
	w.SetFaults(func(request sandbox.Request) sandbox.Fault {
		if request.Method == "sendTransaction" && !hung.Swap(true) {
			<-release
		}
		return sandbox.NoFault
	})
	first := r.call(w.payment())
	waitfor.True(t, "the send to hang", hung.Load)
	second := r.call(w.payment())
	first.finish("")
	close(release)
	second.finish("")
	w.expectLedger(2, 2)
}

func TestPostgresRestartLosesNothing(t *testing.T) {
	w, r := begin(t)
	c := r.send(w.payment())
	terminate := func() {
		w.exec(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()`)
		w.db.Reset()
	}
	terminate()
	w.CloseLedger()
	c.expect("")
	terminate()
	r.pay(w.payment())
	w.expectLedger(2, 2)
}

func TestPaymentThatCannotBeStoredIsNotSent(t *testing.T) {
	w, r := begin(t, with(func(c *NetworkConfig) { c.QueueTimeout = 2 * time.Second }))
	request, sent := w.payment(), w.Stats().Calls["sendTransaction"]
	w.exec(`ALTER TABLE transactions ADD CONSTRAINT broken CHECK (false)`)
	r.call(request).expect(x402.CodeSigningFailed)

	// When it is the commit that fails, nobody can be sure.
	w.exec(`
		ALTER TABLE transactions DROP CONSTRAINT broken;
		CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE EXCEPTION ''no''; END';
		CREATE CONSTRAINT TRIGGER broken AFTER INSERT ON transactions INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION refuse()`)
	waitfor.True(t, "a pending answer", func() bool {
		c := r.call(request)
		<-c.done
		// Time can also run out between two commits, and then the refusal is sure.
		return c.ErrorReason != x402.CodeSigningFailed && c.expect(x402.CodePending).Transaction != ""
	})
	if w.Stats().Calls["sendTransaction"] != sent || w.count(`payments`)+w.count(`channels WHERE transaction_id IS NOT NULL`) != 0 {
		t.Error("something was sent or kept")
	}
	w.exec(`DROP TRIGGER broken ON transactions`)
	r.pay(request)
}

func TestTransactionDroppedAtTheCapIsNotLeftBanned(t *testing.T) {
	w, r := begin(t, with(func(c *NetworkConfig) { c.Sponsor.Fees.Floor = c.Sponsor.Fees.Cap }))
	before := w.Latest().Sequence
	c := r.send(w.payment())
	w.SetMinimumBid(2 * r.sponsor.Fees.Cap)
	for range 4 {
		w.step()
	}
	w.SetMinimumBid(100)
	c.finish("")
	if tx, _ := w.Transaction(c.Transaction); tx.Ledger.Sequence-before > 12 {
		t.Errorf("took %d ledgers", tx.Ledger.Sequence-before)
	}
}

// lastSend is that of the replica's only payment.
func (r *replica) lastSend() (last sendResult) {
	r.tracker.mu.Lock()
	defer r.tracker.mu.Unlock()
	for _, w := range r.tracker.watches {
		last = w.lastSend
	}
	return last
}

func TestReplacementDroppedWithItsSlotIsNotLeftBanned(t *testing.T) {
	// One tenfold rise fits under the cap, and no second.
	w, r := begin(t, with(func(c *NetworkConfig) { c.Sponsor.Fees.Floor = 500 }))
	c := r.send(w.payment())
	w.SetMinimumBid(2 * r.sponsor.Fees.Cap)
	closeUntil := func(ledgers, attempt int, status string) {
		for range ledgers {
			ledger := w.CloseLedger().Sequence
			waitfor.True(t, "a look at the payment", func() bool { return r.isIdle(ledger) })
		}
		waitfor.True(t, status, func() bool {
			last := r.lastSend()
			return last.status == status && w.count(`transactions WHERE attempt = $1 AND hash = $2`, attempt, last.hash) == 1
		})
	}
	closeUntil(2, 2, stellarrpc.SendPending)
	closeUntil(2, 2, stellarrpc.SendLater)
	closeUntil(1, 3, stellarrpc.SendPending)
	w.SetMinimumBid(100)
	c.finish("")
}
