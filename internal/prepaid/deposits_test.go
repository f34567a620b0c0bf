package prepaid

import (
	"encoding/binary"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/prepaid/balances"
	"github.com/souk402/souk/internal/prepaid/treasury"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/migrations"
	"github.com/souk402/souk/sdk/stellar"
)

const day = 24 * time.Hour

// idAged returns a settlement's id as it would have been made some time ago.
func idAged(age time.Duration) uuid.UUID {
	id := uuid.Must(uuid.NewV7())
	binary.BigEndian.PutUint64(id[:], uint64(time.Now().Add(-age).UnixMilli())<<16|0x7000)
	return id
}

// payTreasury settles a payment to the treasury, and returns its transaction.
func (w *world) payTreasury(u *user, amount int64) string {
	payment := w.payment(sandboxtest.Payment{Payer: u.key, To: w.config.Treasury.Address(), Amount: amount})
	return w.post("/settle", "", payment).want(200, `"success":true`).text("transaction")
}

// backdate gives a settlement the id of an older one. The rows that refer to it keep the first id.
func (w *world) backdate(transaction string, age time.Duration) {
	w.exec(`SET LOCAL session_replication_role = replica;
		UPDATE payments SET id = '` + idAged(age).String() + `' WHERE transaction_hash = '` + transaction + `'`)
}

func (w *world) awaitBalance(address string, want int64) {
	w.t.Helper()
	waitfor.True(w.t, "a credit", func() bool { return must(balances.BalanceOf(w.t.Context(), w.db, address)).Available == want })
}

func TestPaymentsSettleWhileThePrepaidTablesAreLocked(t *testing.T) {
	w := newWorld(t, liveChain)
	w.startFacilitator()
	u := w.newUser(0)
	lock := must(pgtest.Open(t, w.database).Begin(t.Context()))
	defer func() { _ = lock.Rollback(t.Context()) }()
	must(lock.Exec(t.Context(), `LOCK prepaid_book, prepaid_transfers, prepaid_entries`))
	w.payTreasury(u, dollar)
	w.check(lock.Rollback(t.Context()))

	w.startFollower()
	w.startFollower()
	w.awaitBalance(u.address, dollar)
	w.wantReconciled(dollar)
}

func TestDepositsMadeWhileNoFollowerRanAreCreditedOnce(t *testing.T) {
	w := newWorld(t, liveChain)
	w.startFacilitator()
	u := w.newUser(0)
	w.exec(`UPDATE prepaid_book SET deposits_since = now() - interval '30 days'`)
	w.backdate(w.payTreasury(u, 50*dollar), 31*day) // Prepaid had never been on.
	w.backdate(w.payTreasury(u, dollar), 29*day)
	w.check(treasury.OpenBook(t.Context(), w.db, w.accounts.Book)) // A restart keeps the position.
	stop := w.startFollower()
	w.awaitBalance(u.address, dollar)
	waitfor.True(t, "the position to advance", func() bool {
		return w.count(`SELECT count(*) FROM prepaid_book WHERE deposits_since > now() - interval '2 days'`) == 1
	})
	stop()

	// After a failover, a claim may be written again with a date that the follower has passed.
	w.backdate(w.payTreasury(u, 2*dollar), time.Hour)
	stop = w.startFollower()
	w.awaitBalance(u.address, 3*dollar)
	stop()

	// A crash can come between the credits and the write of the position.
	w.exec(`UPDATE prepaid_book SET deposits_since = now() - interval '30 days'`)
	w.payTreasury(u, 4*dollar)
	w.startFollower()
	w.awaitBalance(u.address, 7*dollar)
}

func TestFollowerDoesNotPassAPendingDeposit(t *testing.T) {
	w := newWorld(t)
	w.exec(`UPDATE prepaid_book SET deposits_since = now() - interval '30 days'`)
	w.background(w.config.Facilitator.Run)
	u := w.newUser(0)
	go w.post("/settle", "", w.payment(sandboxtest.Payment{Payer: u.key, To: w.config.Treasury.Address(), Amount: dollar}))
	waitfor.True(t, "the claim", func() bool {
		pending := w.count(`SELECT count(*) FROM payments`) == 1
		if !pending {
			w.CloseLedger()
		}
		return pending
	})
	old := idAged(10 * day).String()
	w.exec(`SET LOCAL session_replication_role = replica; UPDATE payments SET id = '` + old + `', state = 'pending', finished_at = NULL, ledger = NULL`)
	w.startFollower()
	waitfor.True(t, "the position to advance", func() bool {
		return w.count(`SELECT count(*) FROM prepaid_book WHERE deposits_since > now() - interval '12 days'`) == 1
	})
	if w.count(`SELECT count(*) FROM prepaid_book WHERE deposits_since < now() - interval '10 days'`) != 1 {
		t.Error("the stored position has passed a pending deposit")
	}
}

func TestUpgradeCreditsTheDepositsThatHadJobs(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	w := &world{t: t, database: pgtest.EmptyURL(t)}
	w.db = pgtest.Open(t, w.database)
	must(must(rivermigrate.New(riverpgxv5.New(w.db), nil)).Migrate(ctx, rivermigrate.DirectionUp, nil))
	firstRelease := must(goose.NewProvider(goose.DialectPostgres, stdlib.OpenDBFromPool(w.db), migrations.Files))
	must(firstRelease.UpTo(ctx, 7))
	w.check(firstRelease.Close())

	payer, vault, asset := keypair.MustRandom().Address(), keypair.MustRandom().Address(), stellar.Testnet.DefaultAsset()
	must(w.db.Exec(ctx, `INSERT INTO prepaid_book VALUES (true, $1, $2, $3, $4, $5)`, stellar.Testnet.ID, asset.Contract, asset.Symbol, asset.Decimals, vault))
	settle := func(age time.Duration, amount int64) string {
		id := idAged(age).String()
		must(w.db.Exec(ctx, `
			INSERT INTO settlements (id, network, payer, nonce, digest, asset, pay_to, recipient, amount, simulated_ledger, expiration_ledger,
				subject, subject_budget, max_timeout_seconds, state, transaction, transfer_index, ledger, finished_at)
			VALUES ($1::text::uuid, $2, $3, $6::bigint, '', $4, $5, $5, $6, 1, 9, 'public', 0, 60, 'settled', $1, 0, 2, now())`,
			id, stellar.Testnet.ID, payer, asset.Contract, vault, amount))
		return id
	}
	settle(9*day, 100) // Prepaid had never been on.
	queued, credited := settle(8*day, 1), settle(7*day, 10)
	for _, id := range []string{queued, credited} {
		must(w.db.Exec(ctx, `INSERT INTO river_job (kind, queue, max_attempts, args)
			VALUES ('prepaid_deposit', 'prepaid', 25, jsonb_build_object('settlement', $1::text))`, id))
	}
	w.exec(`INSERT INTO prepaid_accounts VALUES ('` + payer + `');
		INSERT INTO prepaid_transfers VALUES ('` + credited + `', '` + credited + `', '` + payer + `', 10, 'service');
		INSERT INTO prepaid_entries (kind, reference, debit, credit, amount) VALUES ('deposit', '` + credited + `', 'treasury', '` + payer + `', 10)`)

	w.check(postgres.Migrate(ctx, w.db))
	w.startFollower()
	w.awaitBalance(payer, 11)
	if left := w.count(`SELECT count(*) FROM river_job`); left != 0 {
		t.Errorf("%d jobs are left that no worker knows", left)
	}
}
