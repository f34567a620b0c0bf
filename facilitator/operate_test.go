package facilitator

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

func TestFreshSponsorBecomesReadyThroughAnOutage(t *testing.T) {
	w := newWorld(t)
	w.sponsor = keypair.MustRandom()
	w.SetFaults(func(sandbox.Request) sandbox.Fault { return sandbox.Unavailable })
	r := w.launch(channels(120))
	w.launch(channels(120))
	var ready httpapi.Readiness
	r.AddChecks(&ready)
	for name, status := range ready.Report(t.Context()).Checks {
		if status.OK || status.Detail == "" {
			t.Errorf("%s is %+v with no RPC", name, status)
		}
	}

	w.SetFaults(nil)
	w.stepUntil("all channels", func() bool { return w.count(`channels WHERE sequence IS NOT NULL`) == 120 })
	w.stepUntil("readiness", func() bool { return ready.Report(t.Context()).Ready })
	if created := w.Transactions(0); len(created) != 2 || !created[0].Successful || !created[1].Successful {
		t.Errorf("two replicas made 120 channels in %d transactions", len(created))
	}
	if w.count(`fee_spending WHERE subject = 'channels'`) == 0 {
		t.Error("their fees are not counted")
	}
	r.pay(w.payment())
}

func TestChannelsAreAdoptedWithANewDatabase(t *testing.T) {
	w, old := begin(t)
	old.pay(w.payment())
	old.stop()
	w.database = pgtest.URL(t)
	r := w.start(with(func(c *NetworkConfig) { c.Sponsor.AutoProvision = false }))
	r.pay(w.payment())
	r.pay(w.payment())
	if all := w.Transactions(0); len(all) != 4 {
		t.Errorf("%d transactions for one creation and three payments", len(all))
	}
}

// during closes ledgers until the work is done.
func (w *world) during(work func() error) {
	w.t.Helper()
	done := make(chan error, 1)
	go func() { done <- work() }()
	// The work may look at a ledger just before a channel is released, and then needs another.
	idle := time.Tick(500 * time.Millisecond)
	waitfor.True(w.t, "the work to end", func() bool {
		select {
		case <-idle:
			w.step()
		default:
		}
		if w.Queued() > 0 {
			w.step()
		}
		return len(done) > 0
	})
	w.check(<-done)
}

func TestChannelsGrowAndCloseUnderARunningReplica(t *testing.T) {
	w, r := begin(t)
	ctx := t.Context()
	operator := sponsor.New(stellar.Testnet, w.db, r.config.RPC, r.sponsor.Config)
	w.during(func() error { return operator.Grow(ctx, 25) })

	var calls []*call
	for range 25 {
		calls = append(calls, r.call(w.payment()))
	}
	w.untilQueued(25)
	before := w.Balance(w.XLM(), w.sponsor.Address())
	w.during(func() error { return operator.Close(ctx, 1) })
	for _, c := range calls {
		c.expect("")
	}
	if returned := w.Balance(w.XLM(), w.sponsor.Address()) - before; returned < 23*sponsor.XLM+sponsor.XLM/2 {
		t.Errorf("24 channels returned %d stroops", returned)
	}

	// A restart does not reopen what an operator has closed.
	r.stop()
	r = w.launch()
	r.pay(w.payment())
	report, err := operator.Report(ctx)
	w.check(err)
	if report.Channels != (sponsor.ChannelCounts{Wanted: 1, Open: 1}) || w.Account(r.sponsor.Signers()[2]) != nil {
		t.Errorf("got %+v", report.Channels)
	}
	for _, finding := range operator.Findings(report) {
		if finding.Advice != "" {
			t.Errorf("all is well, and yet: %+v", finding)
		}
	}
}

func TestRotatedSponsorFinishesTheOldOnesPayments(t *testing.T) {
	w, old := begin(t)
	request := w.payment()
	old.sendNowhere(request).hangUp()
	old.stop()
	w.SetFaults(nil)
	w.sponsor = keypair.MustRandom()
	w.start().call(request).finish("")
	w.untilChannelsAreFree()
}

func TestRetentionKeepsWhatIsOpen(t *testing.T) {
	w, r := begin(t)
	settled, open := w.payment(), w.payment()
	settled.Payload.Resource, open.Payload.Resource = []byte(`{}`), []byte(`{}`)
	r.pay(settled)
	r.sendNowhere(open)

	for _, tt := range []struct{ days, rows, withMetadata int }{{6, 2, 2}, {8, 2, 1}, {91, 1, 1}} {
		w.check(r.store.Prune(t.Context(), time.Now().AddDate(0, 0, tt.days)))
		if rows, with := w.count(`payments`), w.count(`payments WHERE resource IS NOT NULL`); rows != tt.rows || with != tt.withMetadata {
			t.Errorf("after %d days: %d rows, %d with metadata", tt.days, rows, with)
		}
	}
	r.call(settled).expect(x402.CodeNonceUsed)
}

func TestUnsafeSettingsAreNamed(t *testing.T) {
	for name, change := range map[string]func(*NetworkConfig){
		"":                               func(*NetworkConfig) {},
		"SPONSOR_SECRET":                 func(c *NetworkConfig) { c.Sponsor.Key = nil },
		"MAX_SPONSOR_SPEND_XLM_PER_HOUR": func(c *NetworkConfig) { c.Sponsor.Budget.Hourly = 0 },
		"MIN_SPONSOR_BALANCE_XLM":        func(c *NetworkConfig) { c.Sponsor.MinBalance = 0 },
		"EXPIRATION_MARGIN_LEDGERS":      func(c *NetworkConfig) { c.ExpirationMargin = 0 },
		"CHANNEL_COUNT":                  func(c *NetworkConfig) { c.Sponsor.Channels = 1001 },
		"INCLUSION_FEE_CAP_STROOPS":      func(c *NetworkConfig) { c.Sponsor.Fees.Floor = 20_000 },
		"INCLUSION_FEE_PERCENTILE":       func(c *NetworkConfig) { c.Sponsor.Fees.Percentile = "p91" },
		"MAX_TX_FEE_STROOPS":             func(c *NetworkConfig) { c.Sponsor.Fees.Ceiling = 500 },
		"TIMEOUT_MAX_SECONDS":            func(c *NetworkConfig) { c.MinTimeoutSeconds = 3601 },
	} {
		config := Defaults(stellar.Pubnet)
		config.Sponsor.Key, config.Sponsor.Budget.Hourly = keypair.MustRandom(), sponsor.XLM
		change(&config)
		got := ""
		if bad, ok := errors.AsType[setting.Error](config.Validate()); ok {
			got, _, _ = strings.Cut(strings.TrimPrefix(bad.Error(), "PUBNET_"), ":")
		}
		if got != name {
			t.Errorf("blamed %q, want %q", got, name)
		}
	}
	if minimum := Defaults(stellar.Pubnet).Assets[0].Min; minimum.Int64() != 10_000 {
		t.Errorf("pubnet's minimum is %s", minimum)
	}
}

func TestLongHistoryIsNotRead(t *testing.T) {
	const history = 5000
	w, r := begin(t)
	w.exec(`ALTER TABLE payments SET (autovacuum_enabled = false); ALTER TABLE transactions SET (autovacuum_enabled = false)`)
	// Postgres may keep a statement's plan from its sixth run. Here it keeps the first, made while the tables are tiny.
	w.exec(`DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET plan_cache_mode = force_generic_plan', current_database()); END $$`)
	r.store.Pool.Reset()
	work := func() {
		for range 6 {
			c := r.pay(w.payment())
			r.ask(keyless, "/settlements/"+c.Transaction, "", new(any))
		}
	}
	work()
	w.exec(`
		WITH past AS (
		    INSERT INTO payments (id, network, payer, nonce, digest, asset, pay_to, recipient, amount, simulated_ledger, expiration_ledger,
		                             subject, subject_budget, max_timeout_seconds, scheme, state, transaction_hash, transfer_index, ledger, finished_at)
		    SELECT lpad(to_hex(i), 32, '0')::uuid, $1, $2, i, '', $3, $4, $4, 1, i, i, 'public', 0, 60, 'exact', 'settled', i::text, 0, i + 1, now()
		    FROM generate_series(1, $5::integer) AS i RETURNING id, transaction_hash),
		links AS (INSERT INTO payment_transactions SELECT id, id FROM past)
		INSERT INTO transactions SELECT id, 1, transaction_hash, transaction_hash, 1, 1, 1, '' FROM past`,
		stellar.Testnet.ID, w.buyer.Address(), w.USDC(), w.seller, history)
	work()
	w.exec(`ANALYZE`)
	for range 6 {
		r.ask(keyless, "/settlements?limit=2&payTo="+w.seller, "", new(any))
		r.ask(keyless, "/settlements?payTo="+w.buyer.Address(), "", new(any))
	}

	// A backend reports its counts as it ends.
	r.stop()
	r.store.Pool.Close()
	w.db.Reset()
	waitfor.True(t, "the backends to end", func() bool { return w.count(`pg_stat_activity WHERE datname = current_database()`) == 1 })
	var read int
	w.check(w.db.QueryRow(t.Context(), `
		SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_user_tables WHERE relname IN ('payments', 'payment_transactions', 'transactions')`).Scan(&read))
	// The foreign key reads each seeded row once.
	if read -= history; read <= 0 || read > history/2 {
		t.Errorf("twelve payments and their lookups read %d rows", read)
	}
}
