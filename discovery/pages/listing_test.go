package pages_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
)

func (s *site) listing(id uuid.UUID) page {
	s.t.Helper()
	return s.open("/listings/"+id.String(), 200)
}

func (p page) part(id string) page {
	p.t.Helper()
	found := p.where("id", id)
	if len(found) != 1 {
		p.t.Fatalf("%d elements have the id %q in: %s", len(found), id, textOf(p.root))
	}
	return page{p.t, found[0]}
}

func (p page) omits(phrases ...string) {
	p.t.Helper()
	for _, phrase := range phrases {
		if text := textOf(p.root); strings.Contains(text, phrase) {
			p.t.Errorf("%q is in: %s", phrase, strings.Join(strings.Fields(text), " "))
		}
	}
}

// leadsWith fails unless the element comes before the listing's terms.
func (p page) leadsWith(id string) page {
	p.t.Helper()
	part := p.part(id)
	if text := textOf(p.root); strings.Index(text, textOf(part.root)) > strings.Index(text, "Paid to") {
		p.t.Errorf("#%s comes after the terms", id)
	}
	return part
}

const timedOut = `UPDATE listings SET check_result = '{"result":"unreachable","reason":"It timed out.","checkedAt":"2026-01-01T00:00:00Z"}' WHERE id = $1`

func TestAListingThatIsOutOrFailingSaysSoFirst(t *testing.T) {
	s := start(t)
	offered := content("gone", "1", 1)
	ids, err := bazaartest.SeedListings(t.Context(), s.Pool, bazaartest.Listing{Content: offered, State: bazaar.Quarantined, Facts: &bazaar.Facts{
		Options: []bazaar.OptionFacts{{Asset: offered.Accepts[0].Asset, PayTo: offered.Accepts[0].PayTo, Receivable: new(true)}},
	}})
	s.Must(err)
	s.Exec(timedOut, ids[0])
	withdrawn := s.open("/listings/"+ids[0].String()+"?version=1", 200)
	withdrawn.leadsWith("why").says("The resource did not ask to be paid.", "HTTP 404")
	withdrawn.says("The latest check It timed out.", "Ask for a recheck", "Do not pay")
	withdrawn.omits("can receive")

	blocked := s.List(content("blocked", "1", 1))
	s.Block(blocked)
	p := s.listing(blocked)
	p.part("status").says("Blocked by the operator", "It broke the terms of use.")
	p.omits("Ask for a recheck")

	failing := s.List(content("failing", "1", 1))
	s.Exec(timedOut, failing)
	s.listing(failing).leadsWith("status").says("failed its latest check", "It timed out.")
}

func TestARecheckIsShownUntilItLeadsToItsResult(t *testing.T) {
	s := start(t)
	id := s.List(content("a", "1", 1))
	s.Exec(timedOut, id)
	asked := s.Request(post(fmt.Sprintf("/listings/%s/recheck", id), nil)).Header().Get("Location")
	reloads := func(path string) bool {
		return s.Request(httptest.NewRequest(http.MethodGet, path, nil)).Header().Get("Refresh") != ""
	}

	s.Exec(`UPDATE listings SET check_asked = 1 WHERE id = $1`, id)
	for _, p := range []page{s.open(asked, 200), s.listing(id)} {
		p.leadsWith("recheck").says("A recheck is waiting")
		p.omits("Ask for a recheck")
	}
	if !reloads(asked) || reloads("/listings/"+id.String()) {
		t.Error("only the visitor who asked should see the page reload")
	}

	s.Exec(`UPDATE listings SET check_asked = 0 WHERE id = $1`, id)
	s.open(asked, 200).part("recheck").says("The recheck is done", "It did not pass")
	s.Revise(id, content("a", "2", 1))
	done := s.open(asked, 200)
	done.part(strings.TrimPrefix(done.link("See what is new in version 3"), "#")).says("Price changed")
	if reloads(asked) {
		t.Error("the page goes on reloading")
	}
}

func TestHistoryShowsWhatChangedInAVisitorsWords(t *testing.T) {
	s := start(t)
	first, second := content("a", "1", 1), content("a", "1", 1)
	long := strings.Repeat("Forecasts for any city. ", 20)
	first.Description, second.Description = long+"Refunds are given. "+long, long+"Refunds are refused. "+long
	first.Bazaar = bazaar.Extension{Info: jsontext.Value(`{"days":1,"note":"a b"}`), Schema: jsontext.Value(`{}`)}
	second.Bazaar = bazaar.Extension{Info: jsontext.Value(`{"days":"1","note":"a\nb"}`), Schema: jsontext.Value(`{}`)}
	id := s.List(first, second)
	s.Must(bazaartest.Quarantine(t.Context(), s.Pool, id))
	p := s.listing(id)
	p.part("v3").says("Refunds are given.", "Refunds are refused.", `1 → "1"`, `"a b" → "a\nb"`)
	p.part("v3").omits(long)
	p.says("Unconfirmed → Origin verified", "Listed → Withdrawn")
	p.part("v2").omits("settled", "pending")
	p.omits("quarantined", "published", "origin_verified")
}

func TestOtherPayeesAreAWarningAboveTheTerms(t *testing.T) {
	s := start(t)
	offered, other := content("a", "1", 1), content("a", "200000", 2).Accepts[0]
	id := s.List(offered)
	s.listing(id).omits("someone else")
	for position, heading := range []string{"Most buyers would pay someone else", "It also asks for payment to someone else"} {
		offered.OtherOptions = []bazaar.OtherOption{{Requirements: other, Position: position}}
		s.Revise(id, offered)
		s.listing(id).leadsWith("others").says(heading, "0.02 USDC to "+other.PayTo)
	}
}

func TestATextBodyIsAnInput(t *testing.T) {
	s := start(t)
	offered := content("a", "1", 1)
	offered.Method = "POST"
	offered.Bazaar = bazaar.Extension{Info: jsontext.Value(`{"input":{"bodyType":"text","body":"It's\ntwo lines"}}`), Schema: jsontext.Value(`{}`)}
	p := s.listing(s.List(offered))
	p.part("input").says("text body", "It's two lines")
	p.part("pay").says("It sends the seller’s example as it is listed", "--text=…")
	p.omits("declares no")
}
