package query

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/souk402/souk/internal/platform/seeded"
)

var symbols = []string{"USDC", "XLM", "EURC"}

// describe writes a query as "text | constraint | constraint".
func describe(q Query) string {
	parts := []string{q.Text}
	for _, value := range []string{q.Network, q.Type, q.Asset} {
		if value != "" {
			parts = append(parts, value)
		}
	}
	if q.MaxPrice != nil {
		parts = append(parts, q.MaxPrice.String())
	}
	return strings.Join(parts, " | ")
}

func TestConstraintsLeaveTheText(t *testing.T) {
	for text, want := range map[string]string{
		"weather on testnet":                     "weather | stellar:testnet",
		"testnet only weather":                   "weather | stellar:testnet",
		"weather not on mainnet":                 "weather | stellar:testnet",
		"weather not on testnet":                 "weather | stellar:pubnet",
		"weather on the Stellar public network":  "weather | stellar:pubnet",
		"weather, testnet":                       "weather | stellar:testnet",
		"MCP tools for weather":                  "weather | mcp",
		"weather as an mcp server":               "weather | mcp",
		"weather rest api":                       "weather | http",
		"weather over http":                      "weather | http",
		"weather, not an mcp tool":               "weather | http",
		"Show me all APIs on testnet":            " | stellar:testnet",
		"what is available under $1?":            " | 1 USD",
		"weather, mcp":                           "weather | mcp",
		"weather under 1¢":                       "weather | 0.01 USD",
		"weather below $0.05.":                   "weather | 0.05 USD",
		"weather below $0,05":                    "weather | 0.05 USD",
		"weather for $0.002 or less":             "weather | 0.002 USD",
		"weather under a tenth of a cent":        "weather | 0.001 USD",
		"weather under half a cent per call":     "weather | 0.005 USD",
		"weather no more than 1,000 dollars":     "weather | 1000 USD",
		"weather under $2 and under 5 cents":     "weather | 0.05 USD",
		"weather at most 2 XLM":                  "weather | XLM | 2 XLM",
		"weather paid in USDC":                   "weather | USDC",
		"weather that takes xlm":                 "weather | XLM",
		"weather accepting EURC":                 "weather | EURC",
		"weather, usdc":                          "weather | USDC",
		"weather, usdc, mcp, testnet":            "weather | stellar:testnet | mcp | USDC",
		"weather, testnet, mcp, usdc, under $1":  "weather | stellar:testnet | mcp | USDC | 1 USD",
		"天气预报 on\u00a0testnet":                   "天气预报 | stellar:testnet",
		"mcp tools on testnet under 2 cents":     " | stellar:testnet | mcp | 0.02 USD",
		"rain on testnet and snow under $.5":     "rain and snow | stellar:testnet | 0.5 USD",
		"convert usdc to xlm, paid in EURC only": "convert usdc to xlm | EURC",
	} {
		if got := describe(Parse(text, symbols)); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestMentionsStayText(t *testing.T) {
	for _, text := range []string{
		"testnet faucet", "usdc price", "what is mcp", "http header checker", "gas on ethereum mainnet",
		"summary under 200 words", "under 5", "takes screenshots", "paid in DOGE", "at most 2 DOGE",
		"companies under $5 million", "houses under $500k", "not under $1", "not paid in USDC",
		"weather on testnet or mainnet", "on testnet and on mainnet", "takes USDC or XLM",
		"redirect over http://example.com", "under a bridge", "the github-mcp server", "for the rest",
	} {
		if got := describe(Parse(text, symbols)); got != text {
			t.Errorf("%q: got %q", text, got)
		}
	}
}

func TestALimitWithNoCurrencyIsReported(t *testing.T) {
	for text, want := range map[string]string{
		"geocoder under 0.01": "under 0.01", "Below ,5 or max .5 on testnet": "max .5", "weather for 0,02 or less": "0,02 or less",
		"at most 2 DOGE": "at most 2", "under €1": "under €1",
		"under $0.01": "", "under 200 words for at most 1¢": "", "top 10 songs": "", "companies under $5 million": "",
	} {
		if got := Parse(text, symbols).NoCurrency; got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestParsePrice(t *testing.T) {
	for text, want := range map[string]string{
		".01": "0.01 EURC", "0,01": "0.01 EURC", "0,001": "0.001 EURC", "1,000": "1000 EURC", "010": "10 EURC",
		"$0.01": "0.01 USD", "$ .5": "0.5 USD", "0,01$": "0.01 USD", "1¢": "0.01 USD", "half a cent": "0.005 USD", "2 xlm": "2 XLM",
		"cheap": "", "-1": "", "1e3": "", "1/2": "", "1.2.3": "", "2 DOGE": "", "$5 million": "", "": "",
	} {
		got := ""
		if price := ParsePrice(text, "EURC", symbols); price != nil {
			got = price.String()
		}
		if got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestAnyTextParses(t *testing.T) {
	words := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{
		"on", "testnet", ",", "mcp", "under", "$", "1", "1,000.5", "¢", "not", "takes", "xlm", "or less", "K", "ſ",
	}))
	seeded.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(words).Draw(t, "words"), " ")
		q := Parse(text, symbols)
		if len(q.Text) > len(text) || q.MaxPrice != nil && q.MaxPrice.Amount.Sign() < 0 {
			t.Fatalf("%q became %q", text, describe(q))
		}
	})
}
