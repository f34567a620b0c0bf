package books

import (
	"encoding/base64"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/souk402/souk/facilitator/store"
)

const declared = `{"bazaar":{"routeTemplate":"/weather/:city","info":{"input":{"type":"http","method":"GET"}},"schema":{}}}`

func TestABuyersEchoNamesItsRoute(t *testing.T) {
	for url, route := range map[string]string{
		"https://shop.example/weather/oslo": "GET https://shop.example/weather/:city",
		"https://shop.example/other":        "GET https://shop.example/other",
		"javascript:alert(1)":               "",
	} {
		if got := nameOf(&store.Payment{Resource: []byte(`{"url":"` + url + `"}`), Extensions: []byte(declared)}); got.Route != route {
			t.Errorf("%s: got %+v", url, got)
		}
	}
}

// A name that Postgres refused would stop every seller's books.
func FuzzAnyPaymentHasANameThatCanBeStored(f *testing.F) {
	f.Add([]byte(echoed), []byte(declared), []byte(""))
	f.Add([]byte("{\"url\":\"https://a.example/\xff\\u0000\"}"), []byte("\x00"), []byte("[]"))
	f.Add([]byte("null"), []byte(""), []byte(`{"url":"mcp://a/b","tool":"\u0000\ud800`+strings.Repeat("𝒳", 300)+`","route":"/\u202e`+strings.Repeat("𝒳", 500)+`"}`))
	f.Fuzz(func(t *testing.T, resource, extensions, served []byte) {
		name := nameOf(&store.Payment{Resource: resource, Extensions: extensions, Served: base64.StdEncoding.AppendEncode(nil, served)})
		text := name.Operation + name.Resource + name.Route
		if !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) || len(name.Route) > utf8.UTFMax*maxRoute || (name.Route == "") != (name.NamedBy == "") {
			t.Errorf("got %q", name)
		}
	})
}
