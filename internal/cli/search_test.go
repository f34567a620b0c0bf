package cli

import (
	"strings"
	"testing"

	"github.com/souk402/souk/sdk/bazaar"
	"github.com/souk402/souk/sdk/x402"
)

func TestSearchWarnsOfOptionsThatPaySomeoneElse(t *testing.T) {
	page := bazaar.SearchPage{Resources: []bazaar.Item{{Resource: "https://sky.example/"}}}
	if text := describeFound(page); strings.Contains(text, "WARNING") {
		t.Errorf("it warns of a resource with one payee:\n%s", text)
	}
	page.Resources[0].Souk.OtherOptions = []x402.Requirements{{PayTo: "GOTHER\x1b", Network: "stellar:testnet"}}
	if text := describeFound(page); !strings.Contains(text, "WARNING: its 402 can also pay GOTHER\uFFFD on stellar:testnet") {
		t.Errorf("the other payee is not shown:\n%s", text)
	}
}
