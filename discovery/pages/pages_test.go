package pages_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"
	"golang.org/x/net/html"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/bazaar/history"
	"github.com/souk402/souk/discovery/historyapi/historytest"
	"github.com/souk402/souk/discovery/pages"
	"github.com/souk402/souk/docs"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

var content = historytest.Content

// A site stands in for the origin check, whose real answers the browser tests read.
type site struct {
	*historytest.Site
	t        *testing.T
	answer   error
	requests []string
}

func (s *site) DryRun(ctx context.Context, url, method, toolName string) (bazaar.Report, error) {
	s.requests = append(s.requests, cmp.Or(toolName, method)+" "+url)
	report := bazaar.Report{Check: bazaar.Check{Result: bazaar.Refused, Problem: bazaar.Problem{Reason: "It answered <b>200</b>.", Fix: "Ask for payment."}}}
	listings, _ := bazaar.Find(ctx, s.Pool, url) // a URL that cannot be listed has none
	for _, listing := range listings {
		report.Listings = append(report.Listings, listing.Status())
	}
	return report, s.answer
}

func (s *site) Recheck(_ context.Context, id uuid.UUID) error {
	s.requests = append(s.requests, id.String())
	return s.answer
}

func start(t *testing.T) *site {
	t.Parallel()
	s := &site{Site: historytest.Start(t), t: t}
	pages.Routes(s.Router, pages.Config{
		Catalog: s.Catalog, History: history.NewReader(s.Pool), Sellers: s, Assets: historytest.Assets, OpenAPI: docs.OpenAPI,
	})
	s.AwaitListed(0)
	return s
}

type page struct {
	t    *testing.T
	root *html.Node
}

func (s *site) send(request *http.Request, status int) page {
	s.t.Helper()
	answer := s.Request(request)
	if policy := answer.Header().Get("Content-Security-Policy"); answer.Code != status || !strings.HasPrefix(policy, "default-src 'none'") {
		s.t.Fatalf("%s: got status %d and policy %q: %s", request.URL, answer.Code, policy, answer.Body)
	}
	root, err := html.Parse(answer.Body)
	s.Must(err)
	return page{s.t, root}
}

func (s *site) open(path string, status int) page {
	s.t.Helper()
	return s.send(httptest.NewRequest(http.MethodGet, path, nil), status)
}

func post(path string, form url.Values) *http.Request {
	request := httptest.NewRequest(http.MethodPost, path, strings.NewReader(form.Encode()))
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	return request
}

func textOf(node *html.Node) string {
	var text strings.Builder
	for n := range node.Descendants() {
		if n.Type == html.TextNode {
			text.WriteString(n.Data)
		}
	}
	return text.String()
}

func attribute(node *html.Node, name string) string {
	for _, a := range node.Attr {
		if a.Key == name {
			return a.Val
		}
	}
	return ""
}

func (p page) where(name, value string) (found []*html.Node) {
	for n := range p.root.Descendants() {
		if slices.Contains(strings.Fields(attribute(n, name)), value) {
			found = append(found, n)
		}
	}
	return found
}

func (p page) says(phrases ...string) {
	p.t.Helper()
	text := strings.Join(strings.Fields(textOf(p.root)), " ")
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			p.t.Errorf("%q is missing from: %s", phrase, text)
		}
	}
}

func TestTheCatalogSearchesFiltersAndPages(t *testing.T) {
	s := start(t)
	s.open("/", 200).says("Nothing is listed yet", "http://example.com")
	contents := []bazaar.Content{content("weather", "100000", 1)}
	for i := range 24 {
		contents = append(contents, content(fmt.Sprint("poem", i), "5000000", 2))
	}
	_, err := bazaartest.Seed(t.Context(), s.Pool, contents)
	s.Must(err)
	s.AwaitListed(25)

	first := s.open("/?q=&type=http&network=&maxPrice=", 200)
	first.says("25 resources", "0.01 USDC", "0.5 USDC", "Origin verified")
	second := s.open(attribute(first.where("rel", "next")[0], "href"), 200)
	if a, b := len(first.where("class", "card")), len(second.where("class", "card")); a != 20 || b != 5 || second.where("rel", "next") != nil {
		t.Errorf("the pages have %d and %d cards", a, b)
	}
	for _, query := range []string{"q=weather", "maxPrice=0.01", "payTo=" + historytest.Account(1)} {
		if cards := s.open("/?"+query, 200).where("class", "card"); len(cards) != 1 || !strings.Contains(textOf(cards[0]), "Sells weather") {
			t.Errorf("%s gives %d cards", query, len(cards))
		}
	}
	s.open("/?q=weather&type=mcp", 200).says("Nothing matches", "clear the filters")
	s.open("/?maxPrice=cheap", 400).says("“Up to” takes a price")
}

func TestAListingShowsItsContractFactsAndHistory(t *testing.T) {
	s := start(t)
	offered := content("weather", "100000", 1)
	offered.Bazaar = bazaar.Extension{
		Info: jsontext.Value(`{"input":{"queryParams":{"city":"Oslo"}},"output":{"example":{"celsius":4}}}`),
		Schema: jsontext.Value(`{"properties":{"input":{"properties":{"queryParams":
			{"required":["city"],"properties":{"city":{"type":"string","description":"Where to look"}}}}}}}`),
	}
	option := offered.Accepts[0]
	ids, err := bazaartest.SeedListings(t.Context(), s.Pool, bazaartest.Listing{Content: offered, Facts: &bazaar.Facts{
		Options:  []bazaar.OptionFacts{{Asset: option.Asset, PayTo: option.PayTo, Receivable: new(false)}},
		Standard: &bazaar.Standard{Name: "stellar-agent-services/provider@1", ChargeMode: "before-work", ExpectedSeconds: 90},
	}})
	s.Must(err)
	offered.Accepts[0].Amount = "200000"
	s.Revise(ids[0], offered)
	s.open("/listings/"+ids[0].String(), 200).says(
		"Where to look", "required", `"celsius": 4`, "cannot receive", "provider@1", "before-work", "1m30s",
		"souk pay "+ids[0].String(), "--max 0.02", "--query='city=Oslo'", "Price changed", "0.01 USDC → 0.02 USDC", "Log entry 2",
	)
	s.open("/listings/"+uuid.NewString(), 404).says("No listing has this id")
}

func TestHistoryPagesCoverEveryChangeOnce(t *testing.T) {
	s := start(t)
	var later []bazaar.Content
	for price := range 43 {
		later = append(later, content("a", fmt.Sprint(price+2), 1))
	}
	path := "/listings/" + s.List(content("a", "1", 1), later...).String()
	changes := map[string]int{}
	for query := "?version=999"; query != ""; {
		p := s.open(path+query, 200)
		for _, n := range p.where("class", "money") {
			if n.Data == "li" {
				changes[attribute(n, "id")]++
			}
		}
		if query = ""; p.where("rel", "next") != nil {
			query = strings.TrimSuffix(attribute(p.where("rel", "next")[0], "href"), "#history")
		}
	}
	for version := 3; version <= 45; version++ {
		if shown := changes[fmt.Sprint("v", version)]; shown != 1 {
			t.Errorf("the price change of version %d is shown %d times", version, shown)
		}
	}
}

func TestSellersTextStaysText(t *testing.T) {
	s := start(t)
	const attack = `"'></pre></title><script>alert(1)</script><img src=//evil.example onerror=x>` + "\u202e"
	quoted, _ := json.Marshal(attack)
	hostile := content("a", "1", 1)
	hostile.ServiceName, hostile.Description, hostile.MimeType, hostile.Tags, hostile.IconURL = attack, attack, attack, []string{attack}, "https://evil.example/i.png"
	hostile.Method = http.MethodPost
	hostile.Bazaar.Info = fmt.Appendf(nil, `{"input":{"body":{%s:%[1]s}},"output":{"example":%[1]s}}`, quoted)
	hostile.Bazaar.Schema = fmt.Appendf(nil, `{"properties":{"input":{"properties":{"body":{"properties":{%s:{"type":%[1]s,"description":%[1]s}}}}}}}`, quoted)
	id := s.List(content("a", "1", 1), hostile)
	waitfor.True(t, "the revision to be listed", func() bool { return strings.Contains(textOf(s.open("/", 200).root), "alert") })
	for _, p := range []page{
		s.open("/?q="+url.QueryEscape(attack), 200), s.open("/", 200), s.open("/listings/"+id.String(), 200),
		s.send(post("/check", url.Values{"url": {attack}, "tool": {attack}}), 200),
	} {
		for n := range p.root.Descendants() {
			for _, target := range []string{attribute(n, "href"), attribute(n, "src"), attribute(n, "action")} {
				if u, err := url.Parse(target); err != nil || u.Host != "" || u.Scheme != "" {
					t.Errorf("<%s> points at %q", n.Data, target)
				}
			}
			if (n.Type == html.ElementNode && n.Data == "script") || attribute(n, "onerror") != "" || strings.Contains(n.Data, "\u202e") {
				t.Errorf("the attack reached the page as %q", n.Data)
			}
		}
	}
}

func TestWithheldTextIsOnNoPage(t *testing.T) {
	s := start(t)
	echoed := content("a", "1", 1)
	echoed.Description = "secret"
	pending, err := bazaartest.SeedListings(t.Context(), s.Pool, bazaartest.Listing{Content: echoed, State: bazaar.Pending})
	s.Must(err)
	echoed.Resource += "2"
	blocked := s.List(content("a2", "1", 1), echoed)
	s.Block(blocked)
	for id, state := range map[uuid.UUID]string{pending[0]: "Not listed yet", blocked: "It broke the terms of use."} {
		p := s.open("/listings/"+id.String(), 200)
		if p.says(state, "withheld"); strings.Contains(textOf(p.root), "secret") || p.where("id", "pay") != nil {
			t.Errorf("the page shows too much: %s", textOf(p.root))
		}
	}
}

func TestOnlyTheSellersOwnFormSendsARequest(t *testing.T) {
	s := start(t)
	id := s.List(content("a", "1", 1))
	recheck := "/listings/" + id.String() + "/recheck"
	s.open("/check?url=https://shop.example.com/a", 200)
	s.send(post("/check", url.Values{"url": {" "}}), 400).says("Paste the URL")
	s.send(post("/check", url.Values{"url": {"a"}, "method": {"TRACE"}}), 400)
	s.send(post("/check", url.Values{"url": {strings.Repeat("a", 20<<10)}}), 400)
	foreign := post(recheck, nil)
	foreign.Header.Set("Sec-Fetch-Site", "cross-site")
	s.send(foreign, 403)

	s.send(post("/check", url.Values{"url": {" shop.example.com/a\n"}, "method": {"PUT"}}), 200).says("It does not pass", "It answered <b>200</b>.", "Ask for payment.", "Not in the catalog", "Other listings", "Listed")
	s.open(s.Request(post(recheck, nil)).Header().Get("Location"), 200)
	if want := []string{"PUT https://shop.example.com/a", id.String()}; !slices.Equal(s.requests, want) {
		t.Errorf("got requests %q, want %q", s.requests, want)
	}

	s.answer = &httpapi.Error{Status: 429, Reason: "Try again in a minute."}
	s.send(post("/check", url.Values{"url": {"https://shop.example.com/a"}}), 429).says("It was not checked", "Try again in a minute.")
	s.answer = errors.New("postgres://secret")
	if text := textOf(s.send(post(recheck, nil), 500).root); strings.Contains(text, "secret") {
		t.Errorf("an internal error is shown: %s", text)
	}
}

func TestTheReferenceShowsEveryOperationAndItsLinksLead(t *testing.T) {
	p := start(t).open("/reference", 200)
	var document struct {
		Paths map[string]map[string]jsontext.Value `json:"paths"`
	}
	if err := json.Unmarshal(docs.OpenAPI(), &document); err != nil {
		t.Fatal(err)
	}
	for path, operations := range document.Paths {
		delete(operations, "parameters")
		for method := range operations {
			p.says(strings.ToUpper(method) + " " + path + " ")
		}
	}
	for n := range p.root.Descendants() {
		if id, ok := strings.CutPrefix(attribute(n, "href"), "#"); ok && len(p.where("id", id)) != 1 {
			t.Errorf("%d elements have the id %q", len(p.where("id", id)), id)
		}
	}
	p.says("Authorization: Bearer TOKEN", "souk keys create")
	p.part("post-settle").says("Where the operator requires it, send apiKey", `curl -X POST "$SOUK_URL/settle"`, `"paymentPayload": {`, `"success": true`)
	p.part("get-usage").says("Send apiKey", `-H "Authorization: Bearer $TOKEN"`)
	p.part("get-discovery-log-consistency").says(`curl "$SOUK_URL/discovery/log/consistency?from=$FROM&to=$TO"`)
}

func TestAnUnconfirmedToolIsMarkedWhereverItIsShown(t *testing.T) {
	s := start(t)
	tool := content("", "1", 1)
	tool.Resource, tool.Kind, tool.Method, tool.ToolName = "mcp://tool/rhyme", bazaar.MCP, "", "rhyme"
	tool.Bazaar.Info = jsontext.Value(`{"input":{"inputSchema":{"properties":{"word":{"description":"What to rhyme with"}}},"example":{"word":"orange"}}}`)
	tool.Bazaar.Schema = jsontext.Value(`{}`)
	id := s.List(tool)
	s.AwaitListed(1)
	if card := textOf(s.open("/", 200).where("class", "card")[0]); !strings.Contains(card, "Unconfirmed") {
		t.Errorf("the card reads %q", card)
	}
	p := s.open("/listings/"+id.String(), 200)
	if p.says("What to rhyme with", `--data='{"word":"orange"}'`, "First set MCP_URL"); !strings.Contains(textOf(p.where("class", "notice")[0]), "no server has confirmed") {
		t.Error("the page does not warn of it")
	}
}

func TestPagesSayWhetherAKeyIsNeeded(t *testing.T) {
	s := start(t)
	for _, path := range []string{"/", "/check"} {
		s.open(path, http.StatusOK).part("keys").says("You need no API key", "Ask this service's operator for one.")
	}
}
