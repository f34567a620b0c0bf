package pages

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"
	"pgregory.net/rapid"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/internal/platform/seeded"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

var (
	euro   = stellar.Asset{Contract: stellar.ContractAddress([32]byte{1}).String(), Symbol: "EURC", Decimals: 2}
	tether = stellar.Asset{Contract: stellar.ContractAddress([32]byte{2}).String(), Symbol: "USDT", Decimals: 18}
	prices = &site{Config: Config{Assets: map[string][]stellar.Asset{
		stellar.Testnet.ID: {euro, tether, stellar.Testnet.DefaultAsset()}, stellar.Pubnet.ID: {stellar.Pubnet.DefaultAsset()},
	}}}
	inUSDC, inEuros, unknown = costing("100000", stellar.Testnet.USDC), costing("5", euro.Contract), costing("1", stellar.Pubnet.USDC)
)

func costing(amount, asset string) x402.Requirements {
	return x402.Requirements{Network: stellar.Testnet.ID, Asset: asset, Amount: amount}
}

func selling(options ...x402.Requirements) discovery.Item {
	return discovery.Item{Resource: "https://a.example/", Accepts: options, Souk: discovery.Facts{
		Method: "POST", Listings: make([]discovery.ListingFacts, 1),
	}}
}

// declaring reads a contract from an example request, and the schemas of its parts.
func declaring(input, properties string) contract {
	return readContract(bazaar.Extension{
		Info: jsontext.Value(`{"input":` + input + `}`), Schema: jsontext.Value(`{"properties":{"input":{"properties":{` + properties + `}}}}`),
	})
}

func oneLine(command payCommand) string {
	return strings.NewReplacer("\\\n  ", "", uuid.Nil.String(), "ID").Replace(command.Text)
}

func TestACardShowsItsLowestPrice(t *testing.T) {
	for want, options := range map[string][]x402.Requirements{
		"0.01 USDC":                {unknown, inEuros, costing("900000", stellar.Testnet.USDC), inUSDC},
		"0.005 USDT":               {inUSDC, costing("5000000000000000", tether.Contract)},
		"0.05 EURC":                {unknown, costing("40", euro.Contract), inEuros},
		"1 units of CCW67T…SJMI75": {unknown},
	} {
		if c := prices.cards(selling(options...))[0]; c.Price != want || c.MorePrices != (len(options) > 1) {
			t.Errorf("got %q (more: %v), want %q", c.Price, c.MorePrices, want)
		}
	}
}

func TestPayCommand(t *testing.T) {
	onPubnet := x402.Requirements{Network: stellar.Pubnet.ID, Asset: stellar.Pubnet.USDC, Amount: "1"}
	for want, options := range map[string][]x402.Requirements{
		"souk pay ID --url http://s --max 0.01":                                             {unknown, inEuros, inUSDC},
		"souk pay ID --url http://s --max 0.0000001 --pubnet":                               {onPubnet},
		"TESTNET_ASSETS=" + euro.Contract + ":EURC:2 souk pay ID --url http://s --max 0.05": {inEuros},
		"": {unknown},
	} {
		if got := oneLine(prices.payCommand("http://s", selling(options...), contract{})); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestPayCommandCarriesTheExample(t *testing.T) {
	for _, tt := range []struct{ resource, input, schemas, want string }{
		{"", `{"queryParams":{"tag":["a b","c"],"n":1}}`, ``, `--query='n=1' --query='tag=a b' --query='tag=c'`},
		{"", `{"headers":{"X-Region":"eu"}}`, ``, `--header='X-Region: eu'`},
		{"", `{}`, `"headers":{"required":["X-Version"],"properties":{"X-Version":{"enum":["2"]}}}`, `--header='X-Version: 2'`},
		{"", `{}`, `"headers":{"required":["Souk-Payer-Secret"]}`, `--header='Souk-Payer-Secret: '"${INPUT_SOUK_PAYER_SECRET:?}"`},
		{"", `{}`, `"queryParams":{"required":["city"]}`, `--query='city='"${INPUT_CITY:?}"`},
		{"", `{"bodyType":"json","body":["a\nb"]}`, ``, `--data='["a\nb"]'`},
		{"", `{"bodyType":"text","body":"@me: hi!"}`, ``, `--text='@me: hi!'`},
		{"", `{"bodyType":"text"}`, ``, `--text="${INPUT_BODY:?}"`},
		{"", `{"bodyType":"text","body":"two\nlines","headers":{"A":"1"}}`, `"headers":{"required":["A","B"]}`, `--header='B: '"${INPUT_B:?}"`},
		{"", `{"bodyType":"form-data","body":{"to":"@me","scan":"a.pdf"}}`, `"body":{"properties":{"scan":{"format":"binary"}}}`,
			`--form='scan=@'"${INPUT_SCAN:?}" --form-string='to=@me'`},
		{"", `{"bodyType":"form-data","body":{"a=@key;type=":""}}`, `"body":{"required":["b=@key"],"properties":{"a=@key;type=":{"format":"binary"}}}`, ``},
		{"https://a.example/users/:id", `{}`, ``, `--param='id=a b'`},
		{"mcp://tool/rhyme", `{"inputSchema":{},"example":{"word":"a"}}`, ``, `--data='{"word":"a"}' --server="${MCP_URL:?}"`},
	} {
		item := selling(inUSDC)
		if tt.resource != "" {
			item.Resource, item.Souk.ExampleURL = tt.resource, "https://a.example/users/a%20b"
		}
		_, got, _ := strings.Cut(oneLine(prices.payCommand("http://s", item, declaring(tt.input, tt.schemas))), "--max 0.01 ")
		if got != tt.want {
			t.Errorf("%s: got %s, want %s", tt.input, got, tt.want)
		}
	}
}

// A real shell must read the command as the seller's example, or as none of it, and as nothing more.
func TestAShellReadsSellersTextAsOneWord(t *testing.T) {
	const harmless = "a@\"$`;&|<>(){}*!#-= é"
	text := rapid.OneOf(rapid.StringOf(rapid.RuneFrom([]rune(harmless))), rapid.StringOf(rapid.RuneFrom([]rune(harmless+"'\\\n\t"))))
	seeded.Check(t, func(t *rapid.T) {
		name, value := "n"+strings.ReplaceAll(text.Draw(t, "name"), "=", ""), text.Draw(t, "value")
		input, _ := json.Marshal(map[string]any{"queryParams": map[string]string{name: value}, "bodyType": "text", "body": value})
		command := prices.payCommand("http://s", selling(inUSDC), declaring(string(input), ""))
		// PATH is empty, so a command that escaped its quotes could start no program.
		output, err := exec.Command("/bin/sh", "-c", `PATH=; souk() { printf '%s\0' "$@"; }; `+command.Text).CombinedOutput()
		want := []string{"pay", uuid.Nil.String(), "--url", "http://s", "--max", "0.01"}
		if command.InputFlag == "" {
			want = append(want, "--query="+name+"="+value, "--text="+value)
		} else if strings.Trim(name[1:]+value, harmless) == "" && len(name+value) < maxInputLength/2 {
			t.Errorf("the example is left out of %s", command.Text)
		}
		if words := strings.Split(strings.TrimSuffix(string(output), "\x00"), "\x00"); err != nil || !slices.Equal(words, want) {
			t.Fatalf("%s\nran as %q, %v", command.Text, words, err)
		}
		if strings.Contains(command.Text, `\'`) || strings.Contains(command.Text, `\\`) {
			t.Errorf("fish would read %s differently", command.Text)
		}
	})
}
