package bazaar_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/market"
)

func TestMain(m *testing.M) { market.Main(m) }

type (
	object = market.Object
	goods  = market.Goods
)

const (
	bySale       = bazaar.CauseSettlement
	byOrigin     = bazaar.CauseOrigin
	byTransfer   = bazaar.CauseTransfer
	byQuarantine = bazaar.CauseQuarantine
)

func noWorker(s *market.Settings) { s.NoWorker = true }

func expectCode(t *testing.T, outcome bazaar.Outcome, status string, code bazaar.Code) {
	t.Helper()
	if outcome.Status != status || outcome.Code != code || (status == "rejected") != (outcome.RejectedReason != "") {
		t.Fatalf("outcome is %+v, want %s %s", outcome, status, code)
	}
}

func onPubnet(g *goods) {
	g.Accepts[0].Network, g.Accepts[0].Asset = stellar.Pubnet.ID, stellar.Pubnet.USDC
}

func at(url string) func(*goods) { return func(g *goods) { g.Resource["url"] = url } }

func withSchema(schema any) func(*goods) { return func(g *goods) { g.Bazaar["schema"] = schema } }

func asTool(name string) func(*goods) {
	return func(g *goods) { g.Input["type"], g.Input["toolName"], g.Input["inputSchema"] = "mcp", name, object{} }
}

func both(first, second func(*goods)) func(*goods) { return func(g *goods) { first(g); second(g) } }

// slowSchema doubles the validator's work at each of its levels.
func slowSchema() object {
	const levels = 40
	definitions := object{fmt.Sprint("d", levels): object{"type": "object"}}
	for i := range levels {
		next := object{"$ref": fmt.Sprint("#/$defs/d", i+1)}
		definitions[fmt.Sprint("d", i)] = object{"allOf": []any{next, next}}
	}
	return object{"$defs": definitions, "$ref": "#/$defs/d0"}
}

func TestEachRuleRejectsWithItsCodeAndNamesTheFault(t *testing.T) {
	t.Parallel()
	m := market.Open(t, noWorker)
	good := market.NewGoods("https://api.example.com/weather", market.Account())
	deep := jsontext.Value(strings.Repeat(`{"not":`, 32) + `{}` + strings.Repeat(`}`, 32))
	badURL := at("/relative")
	for _, tt := range []struct {
		change   func(*goods)
		code     bazaar.Code
		mentions string
	}{
		{func(g *goods) { g.Extensions["bazaar"] = "yes" }, rules.CodeExtensionMalformed, "extensions.bazaar"},
		{func(g *goods) { g.Bazaar["info"] = []any{} }, rules.CodeExtensionMalformed, "info"},
		{withSchema(true), rules.CodeExtensionMalformed, "schema"},
		{func(g *goods) { g.Bazaar["info"] = object{} }, rules.CodeInfoUnsupported, "info.input"},
		{func(g *goods) { g.Input["method"] = "get" }, rules.CodeInfoUnsupported, "upper case"},
		{func(g *goods) { g.Input["bodyType"] = "json" }, rules.CodeInfoUnsupported, "POST"},
		{asTool("two words"), rules.CodeInfoUnsupported, "toolName"},
		{asTool(strings.Repeat("t", 129)), rules.CodeInfoUnsupported, "128"},
		{withSchema(object{"title": strings.Repeat("x", 32<<10)}), rules.CodeSchemaTooLarge, "32768"},
		{func(g *goods) { g.Input["body"] = strings.Repeat("x", 32<<10) }, rules.CodeSchemaTooLarge, "info is"},
		{withSchema(deep), rules.CodeSchemaTooLarge, "32 levels"},
		{withSchema(object{"$ref": "https://example.com/schema.json"}), rules.CodeSchemaExternal, "$ref"},
		{withSchema(object{"$id": "urn:mine"}), rules.CodeSchemaExternal, "$id"},
		{withSchema(object{"type": 7}), rules.CodeSchemaInvalid, "2020-12"},
		{withSchema(object{"$ref": "#/$defs/lost"}), rules.CodeSchemaInvalid, "inline it."},
		{withSchema(wrapping("body")), rules.CodeSchemaInvalid, "#/properties/input/properties/body"},
		{withSchema(wrapping("queryParams")), rules.CodeSchemaInvalid, "#/properties/input/properties/queryParams"},
		{withSchema(object{"required": []string{"output"}}), rules.CodeInfoInvalid, "output"},
		{withSchema(slowSchema()), rules.CodeSchemaTimeout, "250ms"},
		{func(g *goods) { g.Resource = nil }, rules.CodeResourceInvalid, "SDK"},
		{badURL, rules.CodeResourceInvalid, "absolute"},
		{at("ftp://example.com/a"), rules.CodeResourceInvalid, "ftp"},
		{at("mcp://tool/weather"), rules.CodeResourceInvalid, "MCP tools only"},
		{at("https://me:pw@example.com/a"), rules.CodeResourceInvalid, "credentials"},
		{at("https://api.example.com/weather?a=\x00"), rules.CodeResourceInvalid, "control"},
		{at("https://api.example.com/weather?" + strings.Repeat("a", 2048)), rules.CodeResourceInvalid, "2048"},
		{both(onPubnet, at("http://api.example.com/a")), rules.CodeResourceInvalid, "X-Forwarded-Proto"},

		// The first failure in the specified order is the one reported.
		{both(badURL, func(g *goods) { g.Input["type"] = "ws"; g.Bazaar["schema"] = object{"type": 7} }), rules.CodeInfoUnsupported, "type"},
		{both(asTool("two words"), withSchema(object{"type": 7})), rules.CodeSchemaInvalid, "compile"},
		{both(asTool("two words"), badURL), rules.CodeInfoUnsupported, "toolName"},
		{both(onPubnet, at("http://localhost/a")), rules.CodeResourceInvalid, "https://"},
	} {
		// A good payment comes first, so that a result cached under too loose a key would show.
		m.Preview(t.Context(), m.Sale(good.With(at("https://api.example.com/weather?a=1"))))
		sale := m.Sale(good.With(tt.change))
		outcome := m.Settle(sale)
		if outcome.Status != "rejected" || outcome.Code != tt.code || !strings.Contains(outcome.RejectedReason, tt.mentions) {
			t.Errorf("got %+v, want %s mentioning %q", outcome, tt.code, tt.mentions)
		}
		if preview := m.Outcome(m.Preview(t.Context(), sale)); preview.Code != tt.code && tt.code != rules.CodeSchemaTimeout {
			t.Errorf("the preview is %+v, want %s", preview, tt.code)
		}
	}

	for _, host := range []string{
		"localhost", "a.localhost", "printer.local", "db.internal", "nas.home.arpa", "tv.lan", "intranet", "LOCALHOST.", "10.0.0.1", "127.1", "0x7f000001",
		"100.64.0.1", "169.254.0.1", "192.0.2.1", "198.18.0.1", "224.0.0.1", "240.0.0.1", "[::1]", "[fd00::1]", "[fe80::1]", "[2001:db8::1]", "[::ffff:10.0.0.1]",
	} {
		expectCode(t, m.Settle(m.Sale(good.With(at("https://"+host+"/a")))), "rejected", rules.CodeResourceUnsafe)
	}

	sale := m.Sale(good)
	sale.Version = 1
	expectCode(t, m.Settle(sale), "rejected", rules.CodeUnsupportedVersion)
	sale = m.Sale(good)
	sale.Extensions = jsontext.Value(`{"bazaar":{"info":{},"info":{},"schema":{}}}`)
	expectCode(t, m.Settle(sale), "rejected", rules.CodeExtensionMalformed)
	sale = m.Sale(good)
	sale.Payer = sale.Requirements.PayTo
	sale.Requirements.PayTo = muxed(sale.Payer, 7)
	expectCode(t, m.Settle(sale), "rejected", rules.CodeSelfPayment)

	if n := m.Count("listings"); n != 0 || len(m.Dialled()) != 0 {
		t.Errorf("rejected sales made %d listings and dialled %v", n, m.Dialled())
	}
}

func muxed(account string, id uint64) string {
	return stellar.MuxedAddress(stellar.MustAddress(account).Key(), id).String()
}

func TestAPaymentWithoutTheExtensionHasNoOutcome(t *testing.T) {
	t.Parallel()
	m := market.Open(t, noWorker)
	for _, extensions := range []string{``, `null`, `{}`, `[]`, `{"payment-identifier":{}}`} {
		sale := m.Sale(market.NewGoods("https://api.example.com/a", market.Account()))
		sale.Extensions = jsontext.Value(extensions)
		m.Commit(m.Catalog, sale)
		if header := m.Preview(t.Context(), sale) + m.Record(t.Context(), sale); header != "" {
			t.Errorf("extensions %s gave the header %q", extensions, header)
		}
	}
	if n := m.Count("river_job"); n != 0 {
		t.Errorf("%d jobs were enqueued", n)
	}
}

func TestInvalidMetadataIsDroppedAndTheRestPublished(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop := m.Shop()
	resource := func(field string, value any) func(*goods) { return func(g *goods) { g.Resource[field] = value } }
	keys := func(keys ...string) func(*goods) {
		return func(g *goods) {
			for _, key := range keys {
				g.Extensions[key] = object{"info": "never published"}
			}
		}
	}
	extra := func(size int) func(*goods) {
		return func(g *goods) {
			g.Accepts[0].Extra = market.JSON(object{"a": strings.Repeat("x", size-len(`{"a":""}`))})
		}
	}
	for i, tt := range []struct {
		change         func(*goods)
		dropped, shown string
	}{
		{resource("serviceName", "Weather Co"), "", `"serviceName":"Weather Co"`},
		{resource("serviceName", "Météo"), "serviceName", ""},
		{resource("tags", []any{"AI", "ai", 3, "b", "c", "d", "e", "f"}), "tags", `"tags":["AI","b","c","d","e"]`},
		{resource("tags", []any{}), "", ""},
		{resource("iconUrl", "https://example.com/i.png"), "", `"iconUrl":"https://example.com/i.png"`},
		{resource("iconUrl", "http://0x7f.1/i.png"), "iconUrl", ""},
		{resource("description", " a\x00b\r\n\tc  d "), "", `"description":"a b c d"`},
		{resource("description", strings.Repeat("é", 1000)), "", `"description":"éé`},
		{resource("description", strings.Repeat("é", 1001)), "description", ""},
		{resource("mimeType", "text/csv; charset=utf-8"), "", `"mimeType":"text/csv; charset=utf-8"`},
		{resource("mimeType", "json"), "mimeType", ""},
		{func(g *goods) { g.Bazaar["routeTemplate"] = "/other/:id" }, "routeTemplate", ""},
		{func(g *goods) { g.Input["queryParams"] = object{"nul": "\x00"} }, "", `"nul":"\u0000"`},
		{extra(2048), "", `"extra":{"a":"xx`},
		{extra(2049), "extra", `"extra":{}`},
		{keys("sign-in-with-x", "payment-identifier"), "", `"extensions":["payment-identifier","sign-in-with-x"]`},
		{keys("no spaces", "a"), "extensions", `"extensions":["a"]`},
		{keys(strings.Split("qponmlkjihgfedcba", "")...), "extensions", `"o","p"]`},
	} {
		path := fmt.Sprint("/", i)
		sold := market.NewGoods(shop.URL(path), market.Account()).With(tt.change)
		shop.Set(path, sold)
		outcome, want := m.Buy(sold), strings.Fields(tt.dropped)
		preview := m.Outcome(m.Preview(t.Context(), m.Sale(sold)))
		expectCode(t, preview, "processing", bazaar.CodeAwaitingSettlement)
		listing := m.Expect(outcome.ListingID, bazaar.Published, bySale, byOrigin)
		if !slices.Equal(outcome.Dropped, want) || !slices.Equal(preview.Dropped, want) || !slices.Equal(listing.Check.Dropped, want) {
			t.Errorf("case %d dropped %v at settle, %v at verify and %v at the origin, want %v", i, outcome.Dropped, preview.Dropped, listing.Check.Dropped, want)
		}
		content := string(market.JSON(listing.Content))
		if !strings.Contains(content, tt.shown) || tt.shown == "" && tt.dropped != "" && strings.Contains(content, `"`+tt.dropped+`"`) {
			t.Errorf("case %d published %.300s", i, content)
		}
	}
}

func TestHalfAnEmojiDoesNotCostAListing(t *testing.T) {
	t.Parallel()
	m := market.Open(t, noWorker)
	sale := m.Sale(market.NewTool("mcp://tool/sun", "sun", market.Account()).With(func(g *goods) { g.Input["description"] = "HALF" }).Described("Sun HALF"))
	sale.Resource = jsontext.Value(strings.ReplaceAll(string(sale.Resource), "HALF", `\ud83c`))
	sale.Extensions = jsontext.Value(strings.ReplaceAll(string(sale.Extensions), "HALF", `\ud83c`))
	outcome := m.Settle(sale)
	expectCode(t, outcome, "success", bazaar.CodeCataloged)
	if got := m.Listing(outcome.ListingID).Content.Description; got != "Sun \ufffd" {
		t.Errorf("description is %q", got)
	}
}

// A validator wraps the real schema checker, to observe or delay its checks.
type validator struct {
	// asked holds the digest of each distinct check.
	asked  sync.Map
	before func(ctx context.Context) error
}

func (v *validator) Check(ctx context.Context, lane string, schema, info []byte) error {
	if v.asked.Store(string(rules.Digest(schema, info)), true); v.before != nil {
		if err := v.before(ctx); err != nil {
			return err
		}
	}
	return market.Schemas.Check(ctx, lane, schema, info)
}

func (v *validator) install(s *market.Settings) { s.Schemas = v }

func TestRepeatsOfADeclarationShareOneSchemaCheckAndPreviewsNeedNoDatabase(t *testing.T) {
	t.Parallel()
	var schemas validator
	m := market.Open(t, noWorker, schemas.install)
	sale := func(n int) x402.Sale {
		return m.Sale(market.NewGoods(fmt.Sprint("https://api.example.com/weather?city=", n), market.Account()).With(func(g *goods) {
			g.Extensions["payment-identifier"] = object{"info": object{"id": n}}
			g.Resource["tags"] = 7
		}))
	}
	m.Pool.Close()
	waitfor.True(t, "a first verdict", func() bool { return m.Outcome(m.Preview(t.Context(), sale(0))).Dropped != nil })
	for n := range 5 {
		if outcome := m.Outcome(m.Preview(t.Context(), sale(n))); !slices.Equal(outcome.Dropped, []string{"tags"}) {
			t.Errorf("preview %d is %+v", n, outcome)
		}
	}
	if distinct := len(maps.Collect(schemas.asked.Range)); distinct != 1 {
		t.Errorf("repeats made %d distinct schema checks, so the checker's cache would not answer them", distinct)
	}
	expectCode(t, m.Outcome(m.Record(t.Context(), sale(6))), "rejected", bazaar.CodeUnavailable)
}

// wrapping puts a schema with definitions of its own where the stock packages would.
func wrapping(input string) object {
	own := object{"$defs": object{"a": object{}}, "items": object{"$ref": "#/$defs/a"}}
	return object{"properties": object{"input": object{"properties": object{input: own}}}}
}

func TestTheHeaderIsBounded(t *testing.T) {
	read := func(outcome bazaar.Outcome) bazaar.Outcome {
		var responses map[string]bazaar.Outcome
		header := bazaar.Header(outcome)
		if err := x402.DecodeHeader(header, &responses); err != nil || len(header) > 4096 {
			t.Fatalf("a header of %d bytes: %v", len(header), err)
		}
		return responses["bazaar"]
	}
	long := bazaar.Outcome{Status: "rejected", Code: rules.CodeInfoInvalid, RejectedReason: "\xff" + strings.Repeat("\x01🌧", 5000), Version: 3}
	if got := read(long); utf8.RuneCountInString(got.RejectedReason) != 300 {
		t.Errorf("the reason has %d characters", utf8.RuneCountInString(got.RejectedReason))
	}
	long.Dropped = slices.Repeat([]string{"description"}, 300)
	if got := read(long); got.Code != long.Code || got.Version != 3 || got.RejectedReason != "" || got.Dropped != nil {
		t.Errorf("the reduced outcome is %+v", got)
	}
}

func BenchmarkPreviewOfARepeat(b *testing.B) {
	m := market.Open(b, noWorker)
	sale := m.Sale(market.NewGoods("https://api.example.com/weather?city=Oslo", market.Account()).With(func(g *goods) {
		properties := object{}
		for i := range 12 {
			properties[fmt.Sprint("field", i)] = object{"type": "string", "description": "One of the fields of a request."}
		}
		g.Bazaar["schema"].(object)["properties"] = properties
	}))
	m.Settle(sale)
	b.ReportAllocs()
	for b.Loop() {
		m.Preview(b.Context(), sale)
	}
}
