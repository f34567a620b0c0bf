package pages_test

import (
	"encoding/xml"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/discovery/historyapi/historytest"
)

func TestAListingsFeedTellsItsChanges(t *testing.T) {
	s := start(t)
	hostile := content("a", "200000", 2)
	hostile.Bazaar.Info = []byte(`{"</content><script>\u0001":1}`)
	id := s.List(content("a", "100000", 1), content("a", "200000", 1), content("a", "200000", 2), hostile)
	links := s.listing(id).where("type", "application/atom+xml")
	if len(links) != 1 {
		t.Fatal("the page does not link to its feed")
	}
	request := httptest.NewRequest(http.MethodGet, attribute(links[0], "href"), nil)
	answer := s.Request(request)
	var feed struct {
		XMLName xml.Name `xml:"http://www.w3.org/2005/Atom feed"`
		ID      string   `xml:"id"`
		Entries []struct {
			ID      string    `xml:"id"`
			Title   string    `xml:"title"`
			Updated time.Time `xml:"updated"`
			Content string    `xml:"content"`
		} `xml:"entry"`
	}
	s.Must(xml.Unmarshal(answer.Body.Bytes(), &feed))
	if feed.ID != id.URN() || len(feed.Entries) != 5 || feed.Entries[0].ID == feed.Entries[1].ID || strings.Contains(answer.Body.String(), "<script") {
		t.Fatalf("got %s", answer.Body)
	}
	for i, want := range map[int]string{1: "Moved to a new owner.*payee went from .* to " + historytest.Account(2), 2: "Price changed.*from 0.01 USDC to 0.02 USDC"} {
		if got := feed.Entries[i].Title + feed.Entries[i].Content; !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("entry %d says %q, want %s", i, got, want)
		}
	}
	request.Header.Set("If-None-Match", answer.Header().Get("ETag"))
	if status := s.Request(request).Code; status != http.StatusNotModified {
		t.Errorf("an unchanged feed answers %d", status)
	}
	s.Block(id)
	if blocked := s.Request(request); blocked.Code != http.StatusOK || strings.Contains(blocked.Body.String(), "0.02 USDC") {
		t.Errorf("after a block: %d %s", blocked.Code, blocked.Body)
	}
}

func TestAListingsPageDrawsItsPrice(t *testing.T) {
	s := start(t)
	id := s.List(content("a", "100000", 1), content("a", "200000", 1), content("a", "200000", 2))
	s.listing(id).part("prices").omits("Withdrawn")
	s.Must(bazaartest.Quarantine(t.Context(), s.Pool, id))
	s.Revise(id, content("a", "50000", 2))
	chart := s.listing(id).part("prices")
	chart.says("0.005 USDC to 0.02 USDC", "Payee changed on", "Withdrawn on")
	var line string
	for n := range chart.root.Descendants() {
		line += attribute(n, "d")
	}
	// The highest price is at 10, and zero at 100. The line breaks while the listing is withdrawn.
	if !regexp.MustCompile(`^M0.0 55.0(H[\d.]+V10.0){2}H[\d.]+M[\d.]+ 77.5H100$`).MatchString(line) {
		t.Errorf("the line is %s", line)
	}
	for mark, version := range map[string]int{"payee": 4, "withdrawn": 5} {
		if got := attribute(chart.where("class", mark)[0], "href"); got != fmt.Sprintf("?version=%d#v%[1]d", version) {
			t.Errorf("the %s mark links to %s", mark, got)
		}
	}
	if s.Block(id); len(s.listing(id).where("id", "prices")) > 0 {
		t.Error("a blocked listing's prices are still drawn")
	}
}
