package cli

import (
	"regexp"
	"strings"
	"testing"

	"github.com/souk402/souk/sdk/bazaar"
	"github.com/souk402/souk/sdk/x402"
)

func TestSearchWarnsOfOptionsThatPaySomeoneElse(t *testing.T) {
	page := bazaar.SearchPage{Resources: []bazaar.Item{{Resource: "https://sky.example/"}}}
	if text := describeFound(page, true); strings.Contains(text, "WARNING") {
		t.Errorf("it warns of a resource with one payee:\n%s", text)
	}
	page.Resources[0].Souk.OtherOptions = []x402.Requirements{{PayTo: "GOTHER\x1b", Network: "stellar:testnet"}}
	if text := describeFound(page, true); !strings.Contains(text, "WARNING: its 402 can also pay GOTHER\uFFFD on stellar:testnet") {
		t.Errorf("the other payee is not shown:\n%s", text)
	}
}

func TestSearchSetsWeakResultsApart(t *testing.T) {
	strong := bazaar.Item{Resource: "https://sky.example/", Souk: bazaar.Facts{Match: bazaar.MatchStrong}}
	weak := bazaar.Item{Resource: "https://sea.example/", Souk: bazaar.Facts{Match: bazaar.MatchWeak}}
	for _, tt := range []struct {
		items     []bazaar.Item
		firstPage bool
		want      string
	}{
		{[]bazaar.Item{strong, weak, weak}, true, `^ https://sky\S+\n\n--- Weak matches.*\n\n https://sea\S+\n\n https://sea\S+\n$`},
		{[]bazaar.Item{weak}, true, `^--- There is no close match.*English`},
		{[]bazaar.Item{weak}, false, `^--- Weak matches`},
	} {
		if text := describeFound(bazaar.SearchPage{Resources: tt.items}, tt.firstPage); !regexp.MustCompile(tt.want).MatchString(text) {
			t.Errorf("got %q, want %s", text, tt.want)
		}
	}
}
