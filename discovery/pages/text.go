package pages

import (
	"cmp"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/internal/platform/shorten"
)

// displayNames are what pages call the API's states, trust levels and kinds.
var displayNames = map[string]string{
	string(bazaar.Pending): "Not listed yet", string(bazaar.Published): "Listed", string(bazaar.Quarantined): "Withdrawn",
	string(bazaar.Settled): "Unconfirmed", string(bazaar.OriginVerified): "Origin verified", string(bazaar.DomainVerified): "Domain verified",
	string(bazaar.HTTP): "HTTP API", string(bazaar.MCP): "MCP tool",
}

func displayName(term string) string { return cmp.Or(displayNames[term], term) }

func networkName(id string) string { return strings.TrimPrefix(id, "stellar:") }

func count(n any, noun string) string {
	if text := message.NewPrinter(language.English).Sprint(n); text != "1" {
		return text + " " + noun + "s"
	}
	return "1 " + noun
}

func shortAddress(address string) string { return shorten.Middle(address, 12) }
