package balances

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"pgregory.net/rapid"

	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/seeded"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

type sender interface {
	SendBatch(context.Context, *pgx.Batch) pgx.BatchResults
}

func post(ctx context.Context, db sender, e Entry) error {
	var batch pgx.Batch
	Post(&batch, e)
	return db.SendBatch(ctx, &batch).Close()
}

type fataler interface{ Fatal(...any) }

func check(t fataler, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

// open returns new accounts that each hold 100.
func open(t fataler, pool *pgxpool.Pool, n int) []string {
	var batch pgx.Batch
	accounts := make([]string, n)
	for i := range accounts {
		accounts[i] = uuid.NewString()
		Open(&batch, accounts[i])
		Post(&batch, Entry{Deposit, accounts[i], Treasury, accounts[i], 100})
	}
	check(t, pool.SendBatch(context.Background(), &batch).Close())
	return accounts
}

func TestSchemaRefusesWhatWouldUnbalanceTheBooks(t *testing.T) {
	t.Parallel()
	pool := pgtest.Pool(t)
	accounts := open(t, pool, 2)
	a, b := accounts[0], accounts[1]
	check(t, post(t.Context(), pool, Entry{A2A, "paid", a, b, 1}))
	for entry, constraint := range map[Entry]string{
		{A2A, "paid", a, b, 1}:              "prepaid_posted_once",
		{A2A, "x", a, b, 100}:               "prepaid_no_overdraft",
		{MCP, "x", a, b, 100}:               "prepaid_no_overdraft",
		{A2A, "x", a, b, 0}:                 "prepaid_entry_shape",
		{A2A, "x", a, b, -1}:                "prepaid_entry_shape",
		{A2A, "x", a, a, 1}:                 "prepaid_entry_shape",
		{A2A, "x", Treasury, a, 1}:          "prepaid_entry_shape",
		{Deposit, "x", b, a, 1}:             "prepaid_entry_shape",
		{A2A, "x", a, "nobody", 1}:          "prepaid_pockets_account_fkey",
		{Withdrawal, "x", a, Treasury, 100}: "prepaid_no_overdraft",
	} {
		if err := post(t.Context(), pool, entry); !postgres.Violates(err, constraint) {
			t.Errorf("%+v gave %v, want a violation of %s", entry, err, constraint)
		}
	}
	for _, sql := range []string{
		`UPDATE prepaid_pockets SET amount = amount + 1`, `DELETE FROM prepaid_pockets`, `INSERT INTO prepaid_pockets VALUES ('treasury', 99, 1)`,
		`UPDATE prepaid_entries SET amount = 2`, `DELETE FROM prepaid_entries`, `TRUNCATE prepaid_entries`,
		`UPDATE prepaid_holds SET amount = 2`, `SELECT prepaid_give('treasury', 1)`,
	} {
		if _, err := pool.Exec(t.Context(), sql); !postgres.Violates(err, "prepaid_entries_only") {
			t.Errorf("%s gave %v", sql, err)
		}
	}
	if _, err := pool.Exec(t.Context(), `INSERT INTO prepaid_holds VALUES ('x', $1, 100, now())`, a); !Overdrawn(err) {
		t.Errorf("holding too much gave %v", err)
	}
	check(t, Audit(t.Context(), pool))

	_, err := pool.Exec(t.Context(), `ALTER TABLE prepaid_pockets DISABLE TRIGGER refuse; UPDATE prepaid_pockets SET amount = amount + 1`)
	check(t, err)
	if err := Audit(t.Context(), pool); !errors.Is(err, ErrAltered) {
		t.Errorf("the audit of altered balances gave %v", err)
	}
}

func TestLedgerAgreesWithAModel(t *testing.T) {
	t.Parallel()
	pool, ctx := pgtest.Pool(t), t.Context()
	seeded.Check(t, func(t *rapid.T) {
		accounts := open(t, pool, 2)
		model := map[string]*Balance{accounts[0]: {Available: 100}, accounts[1]: {Available: 100}}
		var holds []Entry
		held := map[string]bool{}
		for range 8 {
			from := rapid.IntRange(0, 1).Draw(t, "from")
			e := Entry{MCP, uuid.NewString(), accounts[from], accounts[1-from], rapid.Int64Range(1, 120).Draw(t, "amount")}
			action := rapid.SampledFrom([]string{"pay", "hold", "spend", "release"}).Draw(t, "action")
			if (action == "spend" || action == "release") && len(holds) > 0 {
				e = holds[0]
			}
			payer := model[e.Debit]
			if held[e.Reference] {
				payer.Available, payer.Held, held[e.Reference] = payer.Available+e.Amount, payer.Held-e.Amount, false
			}

			var batch pgx.Batch
			reported := payer.Available
			covered, gains := payer.Available >= e.Amount, &model[e.Credit].Available
			switch action {
			case "release":
				check(t, Release(ctx, pool, e.Reference))
				continue
			case "hold":
				var err error
				reported, err = Hold(ctx, pool, e.Reference, e.Debit, e.Amount)
				check(t, err)
				holds, held[e.Reference], gains = append(holds, e), covered, &payer.Held
			case "spend":
				holds = holds[min(1, len(holds)):]
				fallthrough
			default:
				Post(&batch, e)
			}
			err, refused := pool.SendBatch(ctx, &batch).Close(), !covered && action != "hold"
			if (err != nil) != refused || Overdrawn(err) != refused || reported != payer.Available {
				t.Fatalf("%s of %d from %+v gave %v", action, e.Amount, payer, err)
			}
			if covered {
				payer.Available -= e.Amount
				*gains += e.Amount
			}
		}
		for account, want := range model {
			if got, err := BalanceOf(ctx, pool, account); err != nil || got != *want {
				t.Fatalf("got %+v, %v, want %+v", got, err, want)
			}
		}
	})
	check(t, Audit(ctx, pool))
}

func TestPayersDoNotWaitForEachOther(t *testing.T) {
	t.Parallel()
	pool := pgtest.Pool(t)
	accounts := open(t, pool, 5)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	// Every transaction stays open, so one that needed another's row would never get it.
	for _, payer := range accounts[1:] {
		tx, err := pool.Begin(ctx)
		check(t, err)
		defer func() { check(t, tx.Commit(t.Context())) }()
		check(t, post(ctx, tx, Entry{A2A, payer, payer, accounts[0], 100}))
	}
}

func TestAccountsThatPayEachOtherNeverDeadlock(t *testing.T) {
	t.Parallel()
	pool := pgtest.Pool(t)
	accounts := open(t, pool, 2)
	var all sync.WaitGroup
	for worker := range 8 {
		all.Go(func() {
			for i := range 50 {
				// Most of the balance, so that nearly every debit has to gather the pockets.
				e := Entry{A2A, fmt.Sprint(worker, "/", i), accounts[(worker+i)%2], accounts[(worker+i+1)%2], 70}
				if err := post(t.Context(), pool, e); err != nil && !Overdrawn(err) {
					t.Error(err)
				}
			}
		})
	}
	all.Wait()
	check(t, Audit(t.Context(), pool))
}
