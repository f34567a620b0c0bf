package bazaartest_test

import (
	"fmt"
	"testing"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func content(path string, owner byte) bazaar.Content {
	return bazaar.Content{
		Resource: "https://shop.example.com/" + path, Kind: bazaar.HTTP, Method: "GET", Description: "About " + path,
		Accepts: []x402.Requirements{{
			Scheme: "exact", Network: stellar.Testnet.ID, Asset: stellar.Testnet.USDC, Amount: "1", MaxTimeoutSeconds: 60,
			PayTo: stellar.AccountAddress([32]byte{owner}).String(),
		}},
	}
}

func TestSeededListingsReadBackAndNothingIsDue(t *testing.T) {
	ctx, pool := t.Context(), pgtest.Pool(t)
	ids, err := bazaartest.SeedListings(ctx, pool,
		bazaartest.Listing{Content: content("a", 1)},
		bazaartest.Listing{Content: content("b", 1), State: bazaar.Pending},
		bazaartest.Listing{Content: content("c", 1), Trust: bazaar.DomainVerified, Facts: &bazaar.Facts{}},
		bazaartest.Listing{Content: content("d", 1)})
	if err == nil {
		err = bazaartest.Revise(ctx, pool, ids[0], content("a", 1), content("a", 2))
	}
	if err == nil {
		err = bazaartest.Quarantine(ctx, pool, ids[3])
	}
	if err != nil {
		t.Fatal(err)
	}
	page, err := bazaar.Changes(ctx, pool, bazaar.Cursor{}, 10)
	if err != nil || len(page.Listings) != len(ids) {
		t.Fatalf("got %d listings, %v", len(page.Listings), err)
	}
	for i, want := range []string{
		`published origin_verified 4 "About a"`, `pending settled 1 ""`, `published domain_verified 3 "About c"`, `quarantined origin_verified 3 "About d"`,
	} {
		l, err := bazaar.Get(ctx, pool, ids[i])
		if got := fmt.Sprintf("%s %s %d %q", l.State, l.Trust, l.Version, l.Content.Description); err != nil || got != want {
			t.Errorf("listing %d is %s, %v; want %s", i, got, err, want)
		}
	}
	var due int
	const count = `SELECT (SELECT count(*) FROM listings WHERE check_due_at IS NOT NULL OR facts_due_at IS NOT NULL) + (SELECT count(*) FROM river_job)`
	if err := pool.QueryRow(ctx, count).Scan(&due); err != nil || due != 0 {
		t.Errorf("%d pieces of work are due, %v", due, err)
	}
	if page, err = bazaar.Changes(ctx, pool, page.Next, 10); err != nil || len(page.Listings) != 0 {
		t.Errorf("then got %d changes, %v", len(page.Listings), err)
	}
}
