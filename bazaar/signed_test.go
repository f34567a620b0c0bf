package bazaar_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/strkey"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/test/market"
)

func withLedger(s *market.Settings) { s.Facts = true }

func TestTheLedgerSaysWhoSignsForAnOwner(t *testing.T) {
	t.Parallel()
	m := market.Open(t, withLedger)
	master, successor, cosigner := m.Chain.NewAccount(0), keypair.MustRandom(), keypair.MustRandom()
	hashLock := strkey.MustEncode(strkey.VersionByteHashX, make([]byte, 32))
	m.Chain.SetSigners(master.Address(), 11, map[string]byte{successor.Address(): 10, cosigner.Address(): 1, hashLock: 11})
	id := m.Buy(market.NewTool("mcp://tool/t", "t", master.Address())).ListingID
	path := "/discovery/resources/" + id.String() + "/withdraw"
	by := func(key *keypair.Full) bazaar.Withdrawal {
		signature, _ := key.Sign(bazaar.WithdrawalDigest(id, 1))
		return bazaar.Withdrawal{Signature: signature}
	}
	m.ExpectRefusal(path, by(master), http.StatusForbidden, bazaar.CodeBadSignature)
	m.ExpectRefusal(path, by(cosigner), http.StatusForbidden, bazaar.CodeBadSignature)
	m.Post(path, by(successor))
	m.Expect(id, bazaar.Quarantined, bySale, byQuarantine)
}

func TestOnlyItsOwnerWithdrawsAnUnconfirmedTool(t *testing.T) {
	t.Parallel()
	m := market.Open(t, withLedger)
	owner := keypair.MustRandom()
	signed := func(key *keypair.Full, id uuid.UUID, version int) (string, bazaar.Withdrawal) {
		signature, _ := key.Sign(bazaar.WithdrawalDigest(id, version))
		return "/discovery/resources/" + id.String() + "/withdraw", bazaar.Withdrawal{Signature: signature}
	}
	refused := func(status int, code string) func(string, bazaar.Withdrawal) {
		return func(path string, body bazaar.Withdrawal) { m.ExpectRefusal(path, body, status, code) }
	}
	forged := market.NewTool("mcp://tool/t", "t", owner.Address())
	id := m.Buy(forged).ListingID
	refused(http.StatusForbidden, bazaar.CodeBadSignature)(signed(keypair.MustRandom(), id, 1))
	refused(http.StatusForbidden, bazaar.CodeBadSignature)(signed(owner, id, 2))
	refused(http.StatusNotFound, bazaar.CodeListingNotFound)(signed(owner, uuid.New(), 1))
	refused(http.StatusConflict, bazaar.CodeNotWithdrawable)(signed(owner, m.Buy(m.Shop().Sell("/a", owner.Address())).ListingID, 2))

	if answer := m.Post(signed(owner, id, 1)); answer.Code != http.StatusOK || !strings.Contains(answer.Body.String(), `"quarantined"`) {
		t.Fatalf("the withdrawal answered %d %s", answer.Code, answer.Body)
	}
	m.Buy(forged)
	if listing := m.Expect(id, bazaar.Quarantined, bySale, byQuarantine); !listing.ContentWithheld || m.Records(id)[1].Evidence.Code != "withdrawn_by_owner" {
		t.Errorf("the withdrawn tool is %+v", listing)
	}
}

func TestOnlyItsOwnerReplacesWhatTheFirstPayerSaidOfATool(t *testing.T) {
	t.Parallel()
	m := market.Open(t, withLedger)
	owner := keypair.MustRandom()
	signed := func(key *keypair.Full, id uuid.UUID, version int, tool *goods) (string, bazaar.Description) {
		demand := market.JSON(tool.Demand())
		signature, _ := key.Sign(bazaar.DescriptionDigest(id, version, demand))
		return "/discovery/resources/" + id.String() + "/describe", bazaar.Description{Demand: demand, Signature: signature}
	}
	refused := func(status int, code string) func(string, bazaar.Description) {
		return func(path string, body bazaar.Description) { m.ExpectRefusal(path, body, status, code) }
	}
	badSignature, impossible := refused(http.StatusForbidden, bazaar.CodeBadSignature), refused(http.StatusConflict, bazaar.CodeNotDescribable)
	genuine := market.NewTool("mcp://tool/t", "t", owner.Address())
	forged := genuine.Described("Forged").With(priced("1"))
	id := m.Buy(forged).ListingID

	badSignature(signed(keypair.MustRandom(), id, 1, genuine))
	path, swapped := signed(owner, id, 1, genuine)
	swapped.Demand = market.JSON(forged.Demand())
	badSignature(path, swapped)
	refused(http.StatusUnprocessableEntity, string(rules.CodeOwnerNotNamed))(signed(owner, id, 1, genuine.PaidTo(market.Account())))
	refused(http.StatusUnprocessableEntity, string(rules.CodeResourceMismatch))(signed(owner, id, 1, genuine.With(asTool("other"))))
	impossible(signed(owner, m.Buy(m.Shop().Sell("/a", owner.Address())).ListingID, 2, genuine))

	m.Post(signed(owner, id, 1, genuine.PaidTo(market.Account(), owner.Address())))
	badSignature(signed(owner, id, 1, forged))
	m.Buy(forged)
	listing := m.Expect(id, bazaar.Published, bySale, byOrigin)
	if c := listing.Content; c.Description != "Current weather" || len(c.Accepts) != 1 || c.Accepts[0].Amount != "100000" || listing.Trust != bazaar.Settled {
		t.Errorf("the described tool is %+v", listing)
	}

	lifted := block(t, m, id.String(), 1)
	impossible(signed(owner, id, 3, genuine))
	if _, err := m.Unblock(t.Context(), lifted); err != nil {
		t.Fatal(err)
	}
	m.Post(signed(owner, id, 3, genuine))
	m.Expect(id, bazaar.Published, bySale, byOrigin, byQuarantine, byOrigin)

	for version := 4; version < 10; version++ {
		m.Post(signed(owner, id, version, genuine.Described(fmt.Sprint(version))))
	}
	refused(http.StatusTooManyRequests, "rate_limited")(signed(owner, id, 10, genuine))
	m.Skip(time.Minute)
	if m.Post(signed(owner, id, 10, genuine)); m.Listing(id).Version != 11 {
		t.Error("a minute later the tool still cannot be described")
	}
}
