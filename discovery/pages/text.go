package pages

import (
	"cmp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/souk402/souk/bazaar"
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

// elide shortens a text in its middle, since texts that begin alike often end differently.
func elide(text string, length int) string {
	runes := []rune(text)
	if len(runes) <= length+1 {
		return text
	}
	return string(runes[:length/2]) + "…" + string(runes[len(runes)-length/2:])
}

func shortAddress(address string) string { return elide(address, 12) }

func clip(text string, length int) string {
	if utf8.RuneCountInString(text) <= length {
		return text
	}
	return string([]rune(text)[:length]) + "…"
}
