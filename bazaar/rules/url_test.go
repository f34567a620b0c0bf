package rules_test

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/internal/platform/seeded"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/test/market"
)

var canonicalURLs = map[string]string{
	"HTTPS://API.Example.com:443":            "https://api.example.com/",
	"http://example.com:80/a/?q=1#f":         "http://example.com/a/",
	"https://example.com:80/a":               "https://example.com:80/a",
	"https://Bücher.example/%7euser/%c3%a9":  "https://xn--bcher-kva.example/~user/%C3%A9",
	"https://faß.example/é ü":                "https://xn--fa-hia.example/%C3%A9%20%C3%BC",
	"https://example.com/a/%2e%2E/./b/.%2e/": "https://example.com/",
	"https://example.com/a%2fb|c":            "https://example.com/a%2Fb%7Cc",
	"https://example.com/100%/%%36%31":       "https://example.com/100%25/%2561",
	"https://my_api.example.com/a//b":        "https://my_api.example.com/a//b",
	"https://[2606:4700:0:0::1]:443/":        "https://[2606:4700::1]/",
	"MCP://Tool/Get_Weather?x":               "mcp://tool/Get_Weather",
	"mcp://weather":                          "mcp://weather",
}

func TestLocate(t *testing.T) {
	for raw, want := range canonicalURLs {
		if got, err := rules.Locate(raw); err != nil || got.String() != want {
			t.Errorf("Locate(%q) = %q, %v; want %q", raw, got, err, want)
		}
	}
}

func TestEverySpellingOfAURLHasOneCanonicalForm(t *testing.T) {
	segment := rapid.StringOfN(rapid.RuneFrom([]rune("abcXYZ019-_~é雨 |%/?#")), 1, 6, -1)
	seeded.Check(t, func(t *rapid.T) {
		either := func(a, b string) string { return rapid.SampledFrom([]string{a, b}).Draw(t, "spelling") }
		want := "https://xn--mto-bmab.example.com"
		spelled := either("https", "HTTPS") + "://" + either("Météo", "XN--mto-bmab") + ".exAmple.com" + either("", ":443")
		for _, name := range rapid.SliceOfN(segment, 1, 5).Draw(t, "path") {
			want += "/" + url.PathEscape(name)
			spelled += either("", either("/.", "/detour/"+either("..", "%2e%2E"))) + "/"
			for _, r := range name {
				var escaped string
				for _, b := range []byte(string(r)) {
					escaped += fmt.Sprintf(either("%%%02x", "%%%02X"), b)
				}
				if spelled += escaped; !strings.ContainsRune("%/?# ", r) {
					spelled = strings.TrimSuffix(spelled, escaped) + either(escaped, string(r))
				}
			}
		}
		spelled += either("", "?a=/../b") + either("", "#c")
		if got, err := rules.Locate(spelled); err != nil || got.String() != want {
			t.Fatalf("Locate(%q) = %q, %v; want %q", spelled, got, err, want)
		}
	})
}

func FuzzLocate(f *testing.F) {
	for raw := range canonicalURLs {
		f.Add(raw)
	}
	f.Add("http://0{/")
	f.Fuzz(func(t *testing.T, raw string) {
		location, err := rules.Locate(raw)
		if err != nil {
			if _, coded := errors.AsType[*rules.Problem](err); !coded {
				t.Fatalf("uncoded error %v", err)
			}
			return
		}
		canonical := location.String()
		if again, err := rules.Locate(canonical); err != nil || again != location {
			t.Fatalf("%q became %q, and then %q, %v", raw, canonical, again, err)
		}
		// The HTTP client must go where the catalog thinks it does.
		parsed, err := url.Parse(canonical)
		if err != nil || parsed.String() != canonical || location.Host != "" && strings.TrimSuffix(parsed.Hostname(), ".") != location.Host && !strings.Contains(canonical, "[") {
			t.Fatalf("net/url reads %q as %v, %v", canonical, parsed, err)
		}
	})
}

func TestATemplateMustBeValidAndMatchThePath(t *testing.T) {
	for _, tt := range []struct {
		template, path string
		want           bool
	}{
		{"/users/:id", "/users/42", true},
		{"/caf%c3%a9/:id/", "/caf%C3%A9/a%2Fb/", true},
		{"/users/:id", "/users/", false},
		{"/users/:id", "/users/4/2", false},
		{"/users/:id", "/Users/42", false},
		{"/users/:", "/users/42", false},
		{"/%252e%252e/:id", "/%252e%252e/1", false},
		{"/a%5Cb/:id", "/a%5Cb/1", false},
		{"/a%00/:id", "/a%00/1", false},
		{"/a%2F/:id", "/a%2F/1", false},
	} {
		if got := rules.ValidTemplate(tt.template) && rules.TemplateMatches(tt.template, tt.path); got != tt.want {
			t.Errorf("%s for %s is %v", tt.template, tt.path, got)
		}
	}
}

func FuzzTemplate(f *testing.F) {
	f.Add("/users/:id", "/users/42")
	f.Add("/a/%2e%2e/:b", "/a/x/y")
	f.Fuzz(func(t *testing.T, template, path string) {
		paid, err := rules.Locate("https://example.com/" + strings.TrimPrefix(path, "/"))
		if err != nil || !rules.ValidTemplate(template) || !rules.TemplateMatches(template, paid.Path) {
			return
		}
		route, err := rules.Locate(paid.Origin + template)
		if err == nil && (route.Origin != paid.Origin || strings.Count(route.Path, "/") != strings.Count(paid.Path, "/")) {
			t.Fatalf("the template %q leads from %s to %s", template, paid, route)
		}
	})
}

// anySchema lets the fuzzer spend its time on our own parsers.
type anySchema struct{}

func (anySchema) Check(context.Context, string, []byte, []byte) error { return nil }

func FuzzDemand(f *testing.F) {
	sold := market.NewGoods("https://example.com/users/1", market.Account()).With(func(g *market.Goods) {
		g.Bazaar["routeTemplate"], g.Resource["tags"], g.Resource["iconUrl"] = "/users/:id", []string{"a"}, "https://example.com/i.png"
		g.Input["queryParams"] = market.Object{"n": "HUGE"}
	})
	seed := string(market.JSON(sold.Demand()))
	f.Add(seed)
	f.Add(strings.Replace(seed, `"HUGE"`, "1e999999", 1))
	validator := rules.NewValidator(anySchema{}, outbound.Policy{})
	f.Fuzz(func(t *testing.T, demand string) {
		subject := rules.Subject{Network: stellar.Testnet.ID, URL: sold.URL(), Kind: rules.HTTP, Operation: "GET"}
		offer, err := validator.ReadOffer(t.Context(), subject, []byte(demand))
		if _, refused := errors.AsType[*rules.Problem](err); refused {
			return
		}
		if err == nil {
			_, err = logformat.Canonical(offer.Content)
		}
		if err != nil {
			t.Fatalf("neither refused nor storable: %v", err)
		}
	})
}
