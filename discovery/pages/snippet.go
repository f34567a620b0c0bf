package pages

import (
	"cmp"
	_ "embed"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/internal/stellar"
	"github.com/souk402/souk/internal/terminal"
	"github.com/souk402/souk/internal/x402"
)

// Shells disagree on what a quote or a backslash means between single quotes,
// so a seller's URL and JSON are spelled without a quote to begin with.
var (
	urlSpelling  = strings.NewReplacer("'", "%27", `\`, "%5C")
	jsonSpelling = strings.NewReplacer("'", `\u0027`, `\\`, `\u005c`)
	// plainText cannot start with @, which would make `souk pay` send the buyer's file of that name.
	plainText = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\pL\pN][\pL\pN .,:;?()-]*$`) })
)

// payCommand returns a command that buys the seller's example, or nothing if
// no option is in a token that is known by name.
func (s *site) payCommand(item discovery.Item, input node) string {
	option, asset, ok := s.preferredOption(item.Accepts)
	amount, err := stellar.ParseAmount(option.Amount)
	network, networkErr := stellar.ParseNetwork(option.Network)
	if !ok || err != nil || networkErr != nil {
		return ""
	}
	words := []string{"souk", "pay", "--max", stellar.FormatUnits(amount, asset.Decimals)}
	if asset.Contract != network.USDC {
		words = slices.Insert(words, 0, fmt.Sprintf("%s_ASSETS=%s:%s:%d", strings.ToUpper(network.Name()), asset.Contract, asset.Symbol, asset.Decimals))
	}
	if network == stellar.Pubnet {
		words = append(words, "--pubnet")
	}
	// Only a provider on loopback can have a manifest that is not served over HTTPS.
	if slices.ContainsFunc(item.Souk.Listings, func(l discovery.ListingFacts) bool {
		return l.Standard != nil && strings.HasPrefix(l.Standard.Manifest, "http://")
	}) {
		words = append(words, "--dev")
	}
	if item.Souk.Method != http.MethodGet {
		words = append(words, "-X", terminal.Quote(item.Souk.Method))
	}
	target := cmp.Or(item.Souk.ExampleURL, item.Resource)
	if query := form(input.at("queryParams")); query != "" && !strings.Contains(target, "?") {
		target += "?" + query
	}
	words = append(words, terminal.Quote(urlSpelling.Replace(target)))
	return strings.Join(append([]string{strings.Join(words, " ")}, bodyFlags(input)...), " \\\n  ")
}

// preferredOption picks USDC, which `souk pay` knows with no setting, or else any accepted token.
func (s *site) preferredOption(options []x402.Requirements) (best x402.Requirements, asset stellar.Asset, found bool) {
	for _, option := range options {
		if known, ok := s.Assets.Find(option.Network, option.Asset); ok && (!found || (known.Symbol == "USDC" && asset.Symbol != "USDC")) {
			best, asset, found = option, known, true
		}
	}
	return best, asset, found
}

func form(object node) string {
	values := url.Values{}
	for name, value := range object.members() {
		if values[name] = value.strings(); jsontext.Value(value).Kind() != '[' {
			values.Set(name, value.String())
		}
	}
	return values.Encode()
}

func bodyFlags(input node) []string {
	body := input.at("body")
	if body == nil {
		return nil
	}
	data := func(text string) string { return "--data=" + terminal.Quote(text) }
	switch input.at("bodyType").String() {
	case "form-data":
		return []string{"-H 'Content-Type: application/x-www-form-urlencoded'", data(form(body))}
	case "text":
		text := body.String()
		if !plainText().MatchString(text) {
			text = "your text"
		}
		return []string{"-H 'Content-Type: text/plain'", data(text)}
	}
	return []string{data(jsonSpelling.Replace(string(body)))}
}

//go:embed templates/buy-tool.mjs
var buyTool string

// toolProgram returns a Node program that buys an MCP tool's example, or nothing if no option
// is in a token that is known by name. All that a seller wrote is in one JSON value.
func (s *site) toolProgram(item discovery.Item, input node) string {
	option, _, ok := s.preferredOption(item.Accepts)
	if !ok {
		return ""
	}
	arguments := input.at("example")
	if jsontext.Value(arguments).Kind() != '{' || len(arguments.indented()) > maxExampleLength/4 {
		arguments = node("{}")
	}
	listing := map[string]any{
		"call":   map[string]any{"name": item.Souk.ToolName, "arguments": jsontext.Value(arguments)},
		"listed": map[string]string{"network": option.Network, "asset": option.Asset, "payTo": option.PayTo, "amount": option.Amount},
	}
	if !strings.HasPrefix(item.Resource, "mcp://") {
		listing["server"] = item.Resource
	}
	value, _ := json.Marshal(listing, json.Deterministic(true)) // all of it has been JSON before
	return strings.Replace(buyTool, "LISTING", node(value).indented(), 1)
}
