package facilitator

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"testing"
	"testing/fstest"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/migrations"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// blockable returns an option, and a function that sets the accounts which are blocked.
func (w *world) blockable() (option, func(...string)) {
	var accounts []string
	list, err := access.NewBlocklist(w.t.Context(), func(context.Context) ([]string, error) { return accounts, nil })
	w.check(err)
	return with(func(c *NetworkConfig) { c.Blocked = list }), func(blocked ...string) {
		accounts = blocked
		w.check(list.Refresh(w.t.Context()))
	}
}

func TestABlockedAccountGetsNoSponsoredPayment(t *testing.T) {
	w := newWorld(t)
	blockable, block := w.blockable()
	r := w.start(blockable)
	muxed, err := xdr.MuxedAccountFromAccountId(w.seller, 7)
	w.check(err)

	verified := w.payment()
	r.verifies(verified, "")
	for _, account := range []string{w.buyer.Address(), w.seller} {
		block(account)
		for _, request := range []*x402.Request{verified, w.request(sandboxtest.Payment{To: muxed.Address()})} {
			r.call(request).expect(x402.CodeAccountBlocked)
			r.verifies(request, x402.CodeAccountBlocked)
		}
	}
	block("GOWNER")
	r.callAs(w.payment(), selfService("GOWNER", "192.0.2.1", sponsor.XLM), "").expect(x402.CodeAccountBlocked)
	w.expectLedger(0, 0)

	r.pay(verified)
	block(w.seller)
	r.callAs(w.payment(), access.Caller{Subject: "prepaid:withdrawal", IsPayer: true}, "").finish("")
	w.expectLedger(2, 2)
}

func TestAPaymentSentBeforeABlockIsFinishedAndCollected(t *testing.T) {
	w := newWorld(t)
	blockable, block := w.blockable()
	r, request := w.start(blockable), w.payment()
	first := r.send(request)
	block(w.buyer.Address(), w.seller)
	first.hangUp()
	first.expect(x402.CodePending)
	w.untilSettled(1)

	r.verifies(request, "")
	r.call(request).expect("")
	r.call(request).expect(x402.CodeAlreadySettled)
	w.expectLedger(1, 1)
}

func selfService(owner, address string, budget int64) access.Caller {
	return access.Caller{Subject: "key:" + owner, Address: address, Owner: owner, Network: stellar.Testnet.ID, HourlyFeeBudget: budget}
}

func TestSelfServiceKeysShareACappedBudget(t *testing.T) {
	const hourly = 2_000_000
	w, r := begin(t, with(func(c *NetworkConfig) { c.Sponsor.Budget.Hourly = hourly }))
	// It covers one payment and not two.
	small := selfService("small", "192.0.2.1", 60_000)
	r.callAs(w.payment(), small, "").finish("")
	r.callAs(w.payment(), small, "").expect(x402.CodeCallerBudgetExhausted)

	refused := 0
	for i := range 12 {
		c := r.callAs(w.payment(), selfService(fmt.Sprint("k", i), fmt.Sprint("198.51.100.", i), hourly), "")
		if w.stepUntil("an answer", c.isDone); !c.Success {
			c.expect(x402.CodeCallerBudgetExhausted)
			refused++
		}
	}
	fees, err := sponsor.FeesByKey(t.Context(), w.db, time.Time{}, time.Now().AddDate(0, 0, 1))
	w.check(err)
	var total int64
	for _, stroops := range fees {
		total += stroops
	}
	if refused == 0 || total > hourly/5 || total < hourly/10 {
		t.Errorf("%d keys were refused, and the rest reserved %d of a share of %d", refused, total, hourly/5)
	}
	r.pay(w.payment())
	r.callAs(w.payment(), access.Caller{Subject: "key:operator"}, "").finish("")
	// The catalog must not take a free key for one that the operator gave.
	if n := w.count(`payments WHERE subject = 'key:small' AND client = '192.0.2.1'`); n != 1 {
		t.Errorf("%d payments have the key's address as their sender", n)
	}
}

func TestSelfServiceKeysTakeOneTurnTogether(t *testing.T) {
	var waiting []*queuedPayment
	add := func(caller access.Caller) {
		waiting = append(waiting, &queuedPayment{Payment: new(scheme.Payment), share: caller.Share("G")})
	}
	for i := range 100 {
		add(selfService(fmt.Sprint(i), fmt.Sprint("198.51.100.", i), 1))
		add(access.Caller{Subject: access.Public, Address: "192.0.2.1"})
		add(access.Caller{Subject: "key:operator"})
	}
	turns := map[string]int{}
	for _, p := range inFairOrder(waiting, new(sponsor.Demand), 30) {
		turns[p.share[0]]++
	}
	if turns[access.SelfService] != 10 || turns[access.Public] != 10 || turns["key:operator"] != 10 {
		t.Errorf("got turns %v", turns)
	}
}

func TestBillsOutliveThePayments(t *testing.T) {
	w, r := begin(t)
	ctx, today := t.Context(), time.Now().UTC().Truncate(24*time.Hour)
	_, err := access.CreateKey(ctx, w.db, access.Key{Name: "shop", Network: stellar.Testnet.ID})
	w.check(err)
	keys, err := access.ListKeys(ctx, w.db)
	w.check(err)
	shop := access.Caller{Subject: keys[0].Subject()}
	for range 3 {
		r.callAs(w.payment(), shop, "").finish("")
	}
	r.pay(w.payment())
	w.untilChannelsAreFree()
	// The highest bid that was signed for a payment is billed, even if an earlier one landed.
	rows, _ := w.db.Query(ctx, `
		SELECT DISTINCT ON (t.id) envelope FROM transactions t
		JOIN payment_transactions ON transaction_id = t.id JOIN payments p ON p.id = payment_id
		WHERE subject = $1 ORDER BY t.id, bid DESC`, shop.Subject)
	envelopes, err := pgx.CollectRows(rows, pgx.RowTo[[]byte])
	w.check(err)
	if len(envelopes) != 3 {
		t.Fatalf("the key's three payments have %d transactions", len(envelopes))
	}
	var offered int64
	for _, signed := range envelopes {
		var envelope xdr.TransactionEnvelope
		w.check(envelope.UnmarshalBinary(signed))
		offered += int64(envelope.FeeBump.Tx.Fee)
	}

	then := today.AddDate(0, 0, -100)
	w.exec(`UPDATE payments SET created_at = $1`, then.Add(23*time.Hour))
	w.exec(`UPDATE payments SET state = 'failed', failure_code = 'x' WHERE id = (SELECT id FROM payments ORDER BY id LIMIT 1)`)
	w.exec(`UPDATE fee_spending SET minute = $1::timestamptz + (minute - (SELECT min(minute) FROM fee_spending))`, then.Add(23*time.Hour))
	expect := func(first, last time.Time, settled, failed, fees int64) {
		t.Helper()
		bills, err := Bills(ctx, w.db, first, last)
		w.check(err)
		if b := bills[0]; len(bills) != 1 || b.Settled != settled || b.Failed != failed || b.Fees != fees {
			t.Errorf("from %s through %s got %+v, want %d, %d and %d", first, last, bills, settled, failed, fees)
		}
	}
	for range 3 {
		expect(then, then, 2, 1, offered)
		expect(then.AddDate(0, 0, 1), today, 0, 0, 0)
		expect(time.Time{}, then.AddDate(0, 0, -1), 0, 0, 0)
		w.check(r.store.Prune(ctx, today.AddDate(2, 0, 0)))
		w.check(sponsor.Prune(ctx, w.db))
	}
	if left := w.count(`payments`) + w.count(`fee_spending`); left != 0 {
		t.Errorf("%d rows were not pruned", left)
	}
}

func TestAFailingHookChangesNoPayment(t *testing.T) {
	w, r := begin(t, with(func(c *NetworkConfig) {
		c.OnSettled = func(ctx context.Context, tx pgx.Tx, _ []*store.Payment) error {
			_, err := tx.Exec(ctx, `SELECT 1/0`)
			return err
		}
	}))
	r.pay(w.payment())
	w.expectLedger(1, 1)
}

func TestAnUpgradeBillsTheFeesOfEarlierPayments(t *testing.T) {
	t.Parallel()
	ctx, pool, released := t.Context(), pgtest.Open(t, pgtest.EmptyURL(t)), fstest.MapFS{}
	names, _ := fs.Glob(migrations.Files, "*.sql")
	for _, name := range names[:12] {
		data, _ := migrations.Files.ReadFile(name)
		released[name] = &fstest.MapFile{Data: data}
	}
	err := postgres.MigrateOnly(ctx, pool, released)
	// The older payment raised its bid once. The newer one's fee is still in fee_spending.
	_, seeded := pool.Exec(ctx, `
		INSERT INTO settlements (id, network, payer, nonce, digest, asset, pay_to, recipient, amount, simulated_ledger, expiration_ledger,
		                         subject, subject_budget, max_timeout_seconds, created_at)
		SELECT gen_random_uuid(), '', '', days, '', '', '', '', 1, 1, 2, 'key:1', 0, 60, now() - days * interval '1 day' FROM unnest('{0,3}'::int[]) AS days;
		INSERT INTO submissions SELECT id, attempt, '', '', 30000, 100 + 900 * attempt, 1, '' FROM settlements, generate_series(0, sign(nonce)::int) AS attempt;
		INSERT INTO fee_spending VALUES ('', date_trunc('minute', now()), 'key:1', false, 30200)`)
	if err := errors.Join(err, seeded, postgres.Migrate(ctx, pool)); err != nil {
		t.Fatal(err)
	}
	if fees, err := sponsor.FeesByKey(ctx, pool, time.Time{}, time.Now().AddDate(0, 0, 1)); err != nil || fees["key:1"] != 32000+30200 {
		t.Errorf("got %v, %v", fees, err)
	}
}
