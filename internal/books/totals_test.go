package books

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/big"
	"slices"
	"testing"
	"testing/fstest"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/stellar/go-stellar-sdk/keypair"
	"pgregory.net/rapid"

	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/seeded"
	"github.com/souk402/souk/internal/signin"
	"github.com/souk402/souk/migrations"
)

func newBooks(t *testing.T) *Books {
	t.Parallel()
	return New(Config{Pool: pgtest.Open(t, pgtest.URL(t)), IsSale: func(*store.Payment) bool { return true }})
}

func TestTotalsOfAnyPeriodAreTheSumsOfItsSales(t *testing.T) {
	b, ctx, now := newBooks(t), t.Context(), time.Now()
	seller, kept := signin.Identity{Network: testnet, Account: keypair.MustRandom().Address()}, keptPeriod(now)
	var rows []row
	seeded.Check(t, func(t *rapid.T) {
		for range 3 {
			r := row{
				at:    kept.start.Add(time.Duration(rapid.IntRange(0, KeptDays).Draw(t, "day"))*day + rapid.SampledFrom([]time.Duration{0, day - time.Microsecond}).Draw(t, "time")),
				payTo: seller.Account, asset: rapid.SampledFrom([]string{usdc, "COTHER"}).Draw(t, "asset"),
				amount: rapid.StringMatching(`[1-9][0-9]{0,37}`).Draw(t, "amount"), resource: "https://shop.example/" + rapid.StringMatching(`[a-c]`).Draw(t, "path"),
			}
			// A repeat changes the payment again, and must not count twice.
			id := insert(ctx, b.Pool, r)
			if rapid.Bool().Draw(t, "repeated") {
				_ = b.CatchUp(ctx)
				must(b.Pool.Exec(ctx, `UPDATE payments SET collected_at = NULL WHERE id = $1`, id))
			}
			rows = append(rows, r)
		}
		if err := b.CatchUp(ctx); err != nil {
			t.Fatal(err)
		}
		first := rapid.IntRange(0, KeptDays).Draw(t, "first")
		p := period{kept.start.AddDate(0, 0, first), kept.end.AddDate(0, 0, -rapid.IntRange(0, KeptDays-first).Draw(t, "last"))}

		want, got := map[Sum]Sum{}, map[Sum]Sum{}
		for _, r := range rows {
			if r.at.Before(p.start) || !r.at.Before(p.end) {
				continue
			}
			for _, key := range []Sum{{Asset: r.asset}, {Asset: r.asset, Day: r.at.Format(time.DateOnly)}, {Asset: r.asset, Route: r.resource, NamedBy: ByBuyer}} {
				before, _ := new(big.Int).SetString("0"+want[key].Amount, 10)
				amount, _ := new(big.Int).SetString(r.amount, 10)
				want[key] = Sum{Sales: want[key].Sales + 1, Amount: amount.Add(amount, before).String()}
			}
		}
		totals := must(b.totals(ctx, query{seller: seller, period: p}, maxLimit))
		for _, s := range slices.Concat(totals.Total, totals.Days, totals.Routes) {
			got[Sum{Day: s.Day, Route: s.Route, NamedBy: s.NamedBy, Asset: s.Asset}] = Sum{Sales: s.Sales, Amount: s.Amount}
		}
		if !maps.Equal(got, want) {
			t.Fatalf("got  %v\nwant %v", got, want)
		}
	})
}

func TestEndlessRoutesAreSummedTogetherAndCannotCrowdOutTheSellers(t *testing.T) {
	b, ctx, now := newBooks(t), t.Context(), time.Now()
	sell := func(source Source, amount string, from, to int) {
		var entries []entry
		for i := from; i < to; i++ {
			sale := Sale{ID: uuid.New(), Time: now, State: Collected, Asset: usdc, Amount: amount, Calls: 1, Forfeited: "0", Name: Name{Route: fmt.Sprint("https://shop.example/", i), NamedBy: source}}
			entries = append(entries, entry{"G", testnet, sale})
		}
		if err := pgx.BeginFunc(ctx, b.Pool, func(tx pgx.Tx) error { return enter(ctx, tx, entries) }); err != nil {
			t.Fatal(err)
		}
	}
	sell(ByBuyer, "1", 0, 600)
	sell(ByBuyer, "1", 600, 1200)
	sell(ByBuyer, "1", 1200, 1300)
	sell(ByBuyer, "9", 5, 6)
	sell(BySeller, "20", 2000, 2001)

	var stored int
	if err := b.Pool.QueryRow(ctx, `SELECT count(*) FROM sale_totals WHERE kind = 'route month'`).Scan(&stored); err != nil || stored != maxRoutesPerMonth+2 {
		t.Errorf("%d routes are stored (%v)", stored, err)
	}
	got := must(b.totals(ctx, query{seller: signin.Identity{Network: testnet, Account: "G"}, period: keptPeriod(now)}, 2)).Routes
	if want := []Sum{
		{Route: "https://shop.example/2000", NamedBy: BySeller, Asset: usdc, Sales: 1, Amount: "20"},
		{Route: "https://shop.example/5", NamedBy: ByBuyer, Asset: usdc, Sales: 2, Amount: "10"},
		{Route: OtherRoutes, Asset: usdc, Sales: 1299, Amount: "1299"},
	}; !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestPaymentsOfAnEarlierReleaseAppear(t *testing.T) {
	t.Parallel()
	ctx, pool, earlier := t.Context(), pgtest.Open(t, pgtest.EmptyURL(t)), fstest.MapFS{}
	for _, name := range must(fs.Glob(migrations.Files, "*.sql"))[:13] {
		earlier[name] = &fstest.MapFile{Data: must(fs.ReadFile(migrations.Files, name))}
	}
	if err := postgres.MigrateOnly(ctx, pool, earlier); err != nil {
		t.Fatal(err)
	}
	seller := signin.Identity{Network: testnet, Account: keypair.MustRandom().Address()}
	insert(ctx, pool, row{payTo: seller.Account, at: time.Now().Add(-80 * day), uncollected: true})
	insert(ctx, pool, row{payTo: seller.Account, resource: "https://shop.example/a"})
	b := New(Config{Pool: pool, IsSale: func(*store.Payment) bool { return true }})
	if err := errors.Join(postgres.Migrate(ctx, pool), b.CatchUp(ctx)); err != nil {
		t.Fatal(err)
	}
	sales := must(b.sales(ctx, query{seller: seller, period: keptPeriod(time.Now())}, cursor{}, 9))
	if len(sales) != 2 || sales[0].Resource != "https://shop.example/a" || sales[0].State != Collected || sales[1].Name != (Name{}) || sales[1].State != Uncollected {
		t.Errorf("got %+v", sales)
	}
}
