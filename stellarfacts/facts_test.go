package stellarfacts_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/soroban"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/market"
)

func TestMain(m *testing.M) { market.Main(m) }

const (
	tomlPath = "/.well-known/stellar.toml"
	refresh  = 6 * time.Hour

	bySale   = bazaar.CauseSettlement
	byOrigin = bazaar.CauseOrigin
	byDomain = bazaar.CauseDomain
)

func withFacts(s *market.Settings) { s.Facts = true }

func claiming(accounts ...string) market.Text {
	return market.Text(`ACCOUNTS = ["` + strings.Join(accounts, `", "`) + `"]`)
}

func TestTokensAndWhoCanHoldThem(t *testing.T) {
	t.Parallel()
	m := market.Open(t, withFacts)
	chain := m.Chain
	holder, frozen, bare, missing := chain.NewAccount(0).Address(), chain.NewAccount(0).Address(), market.Account(), market.Account()
	chain.Freeze(chain.USDC(), frozen)
	chain.Fund(bare)
	token := func(name, symbol string) string {
		return chain.NewToken(soroban.Metadata{Name: name, Symbol: symbol, Decimals: 6})
	}
	const (
		usdc      = `"symbol":"USDC","name":"USDC:GBBD47IF6LWK7P7MDEVSCWR7DPUWV3NY3DTQEVFL4NAT4AQH3ZLLFLA5","decimals":7`
		xlm       = `"symbol":"native","name":"native","decimals":7`
		lookalike = `"decimals":6,"lookalike":true`
	)
	cases := []struct{ asset, payTo, want string }{
		{chain.USDC(), holder, usdc + `,"receivable":true`},
		{chain.USDC(), stellar.MuxedAddress(stellar.MustAddress(holder).Key(), 5).String(), usdc + `,"receivable":true`},
		{chain.USDC(), stellar.Testnet.USDCIssuer, usdc + `,"receivable":true`},
		{chain.USDC(), chain.NewSmartAccount(holder), usdc + `,"receivable":true`},
		{chain.USDC(), frozen, usdc + `,"receivable":false`},
		{chain.USDC(), bare, usdc + `,"receivable":false`},
		{chain.XLM(), bare, xlm + `,"receivable":true`},
		{chain.XLM(), missing, xlm + `,"receivable":false`},
		{token("Kale", "KALE"), holder, `"symbol":"KALE","name":"Kale","decimals":6`},
		{stellar.ContractAddress([32]byte{1}).String(), holder, ``},

		{chain.NewAsset("USDC", bare), holder, `"decimals":7,"lookalike":true,"receivable":false`},
		{token("USDC:"+stellar.Testnet.USDCIssuer, "USDC"), holder, lookalike},
		{token("Dollar", "u5d.c"), holder, lookalike},
		{token("Bridged USDC", "B"), holder, lookalike},
		{token("Doll\x00ar", "USD\u0421"), holder, `"decimals":6`},
	}
	chain.CloseLedger()
	var outcomes []bazaar.Outcome
	for i, tt := range cases {
		tool := market.NewTool("mcp://tool/t", fmt.Sprint(i), tt.payTo)
		tool.Accepts[0].Asset = tt.asset
		outcomes = append(outcomes, m.Settle(m.Sale(tool)))
	}
	m.AwaitIdle()
	for i, tt := range cases {
		listing := m.Expect(outcomes[i].ListingID, bazaar.Published, bySale)
		want := strings.TrimSuffix(fmt.Sprintf(`{"asset":%q,"payTo":%q,%s`, tt.asset, tt.payTo, tt.want), ",") + "}"
		if got := market.JSON(listing.Facts.Option(listing.Content.Accepts[0])); string(got) != want || listing.Facts.Domain != nil {
			t.Errorf("case %d:\n got %s\nwant %s", i, got, want)
		}
	}
}

func TestAMissingTrustlineIsReportedUntilItIsMade(t *testing.T) {
	t.Parallel()
	m := market.Open(t, withFacts)
	seller := market.Account()
	id := m.Buy(m.Shop().Sell("/a", seller)).ListingID
	if w := m.Listing(id).Check.Warnings; len(w) != 1 || w[0].Code != bazaar.CodeNotReceivable || !strings.Contains(w[0].Fix, "trustline") {
		t.Fatalf("the warnings are %+v", w)
	}

	// An RPC that is down changes nothing, and is asked again a minute later.
	m.Chain.Mint(m.Chain.USDC(), seller, 0)
	m.Chain.CloseLedger()
	m.Chain.SetFaults(func(sandbox.Request) sandbox.Fault { return sandbox.Unavailable })
	if m.Advance(refresh); m.Listing(id).Facts.Options[0].Symbol != "USDC" || len(m.Listing(id).Check.Warnings) != 1 {
		t.Fatalf("a failed read left %+v", m.Listing(id).Facts)
	}
	m.Chain.SetFaults(nil)
	m.Advance(time.Minute)
	if listing := m.Expect(id, bazaar.Published, bySale, byOrigin); len(listing.Check.Warnings) != 0 || !listing.Facts.CheckedAt.Equal(m.Now()) {
		t.Errorf("with a trustline, the facts are %+v", listing.Facts)
	}
}

func TestADomainsClaimRaisesTrustUntilItIsTakenBack(t *testing.T) {
	t.Parallel()
	m := market.Open(t, withFacts)
	shop, seller := m.Host("shop.example.com"), m.Chain.NewAccount(0).Address()
	file := claiming(market.Account(), seller)
	shop.Set(tomlPath, file)
	id := m.Buy(shop.Sell("/a", stellar.MuxedAddress(stellar.MustAddress(seller).Key(), 1).String())).ListingID
	listing := m.Expect(id, bazaar.Published, bySale, byOrigin, byDomain)
	if d := listing.Facts.Domain; listing.Trust != bazaar.DomainVerified || d.Host != shop.Name || !d.ClaimsOwner || *d.HomeDomainMatches {
		t.Fatalf("the listing is %s with %+v", listing.Trust, d)
	}
	if said := m.Records(id)[2].Evidence.Domain; !said.ClaimsOwner || said.Digest != logformat.Digest([]byte(file)) {
		t.Errorf("the evidence is %+v", said)
	}

	m.Chain.SetHomeDomain(seller, strings.ToUpper(shop.Name))
	m.Chain.CloseLedger()
	for _, failing := range []http.Handler{
		market.Status(http.StatusBadGateway), http.RedirectHandler("/moved", http.StatusFound),
		market.Text("ACCOUNTS = ["), market.Text("#" + strings.Repeat(" ", 100<<10)),
		"[DOCUMENTATION]\n" + claiming(seller), "[[CURRENCIES]]\n" + claiming(seller),
	} {
		shop.Set(tomlPath, failing)
		m.Advance(refresh)
		if d := m.Expect(id, bazaar.Published, bySale, byOrigin, byDomain).Facts.Domain; !d.ClaimsOwner || d.Problem == "" || !*d.HomeDomainMatches {
			t.Fatalf("after a failed read the domain is %+v", d)
		}
	}

	// A recheck shows an edit at once, or as soon as the read that listings share has aged.
	shop.Set(tomlPath, claiming(market.Account()))
	m.Skip(time.Second)
	m.RecheckAndWait(id)
	m.Advance(15 * time.Second)
	if listing = m.Expect(id, bazaar.Published, bySale, byOrigin, byDomain, byDomain); listing.Trust != bazaar.OriginVerified || len(shop.Seen("/moved")) != 0 {
		t.Errorf("with the claim gone the listing is %s", listing.Trust)
	}
}

func TestAClaimCoversOnlyItsOwnHostOwnerAndConfirmedListings(t *testing.T) {
	t.Parallel()
	m := market.Open(t, withFacts)
	shop, other, seller, heir := m.Shop(), m.Shop(), market.Account(), market.Account()
	shop.Set(tomlPath, claiming(seller))
	shop.Set("/mcp", market.Status(http.StatusServiceUnavailable))
	other.Set(tomlPath, market.Text("<!doctype html>"+seller))
	sold := shop.Sell("/a", seller)
	id := m.Settle(m.Sale(sold)).ListingID
	planted := m.Settle(m.Sale(market.NewTool(shop.URL("/mcp"), "t", seller))).ListingID
	if d := m.Expect(m.Buy(other.Sell("/a", seller)).ListingID, bazaar.Published, bySale, byOrigin).Facts.Domain; d.ClaimsOwner || d.Problem != "" {
		t.Errorf("a host with no file has the facts %+v", d)
	}
	if listing := m.Expect(planted, bazaar.Published, bySale); listing.Trust != bazaar.Settled || listing.Facts.Domain != nil {
		t.Errorf("an unconfirmed tool is %s, with the domain facts %+v", listing.Trust, listing.Facts.Domain)
	}

	shop.Set("/a", sold.PaidTo(heir))
	shop.Set(tomlPath, market.Status(http.StatusBadGateway))
	m.Skip(time.Minute)
	m.Buy(sold.PaidTo(heir))
	if listing := m.Expect(id, bazaar.Published, bySale, byOrigin, byDomain, bazaar.CauseTransfer); listing.Trust != bazaar.OriginVerified || listing.Facts.Domain.ClaimsOwner {
		t.Errorf("the new owner inherited %s and %+v", listing.Trust, listing.Facts.Domain)
	}
}

func TestListingsShareTheirReadsAndASlowHostDelaysNoOther(t *testing.T) {
	t.Parallel()
	m := market.Open(t, withFacts)
	shop, slow, release := m.Shop(), m.Shop(), make(chan struct{})
	slow.Set(tomlPath, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-release }))
	contents := []bazaar.Content{{Resource: slow.URL("/a"), Kind: bazaar.HTTP, Method: "GET", Accepts: []x402.Requirements{market.Option(market.Account())}}}
	const listings = 99
	for i := range listings {
		content := contents[0]
		content.Resource, content.Accepts = shop.URL(fmt.Sprint("/", i)), []x402.Requirements{market.Option(market.Account())}
		contents = append(contents, content)
	}
	_, err := bazaartest.Seed(t.Context(), m.Pool, contents)
	if err == nil {
		_, err = m.Pool.Exec(t.Context(), `UPDATE listings SET facts_due_at = $1`, m.Now())
	}
	if err = errors.Join(err, m.Sweep(t.Context())); err != nil {
		t.Fatal(err)
	}
	waitfor.True(t, "the quick host's facts", func() bool { return m.Count(`listings WHERE facts IS NOT NULL`) >= listings })
	close(release)
	m.AwaitIdle()
	// One call names the network, one reads the token, and one reads 200 accounts and trustlines.
	if calls, files := m.Chain.Stats().Total(), len(shop.Seen(tomlPath)); calls > 3 || files != 1 {
		t.Errorf("100 listings took %d RPC calls and %d reads of one stellar.toml", calls, files)
	}
}

func TestAProviderManifestIsAmongTheFacts(t *testing.T) {
	t.Parallel()
	var reads atomic.Int64
	standard := bazaar.Standard{Name: "stellar-agent-services/1", ChargeMode: "on-success", ExpectedSeconds: 20}
	m := market.Open(t, withFacts, func(s *market.Settings) {
		s.Manifests = func(context.Context, string, []x402.Requirements) (*bazaar.Standard, error) {
			switch reads.Load() {
			case 0:
				return &standard, nil
			case 1:
				return nil, errors.New("down")
			}
			return nil, nil
		}
	})
	id := m.Buy(m.Shop().Sell("/services/a/jobs", market.Account())).ListingID
	for _, want := range []*bazaar.Standard{&standard, &standard, nil} {
		if got := m.Listing(id).Facts.Standard; fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("after read %d the standard is %v, want %v", reads.Load(), got, want)
		}
		reads.Add(1)
		m.Advance(refresh)
	}
}
