package pages

import (
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"pgregory.net/rapid"

	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/internal/seeded"
	"github.com/souk402/souk/internal/stellar"
	"github.com/souk402/souk/internal/x402"
)

var (
	euro   = stellar.Asset{Contract: stellar.ContractAddress([32]byte{1}).String(), Symbol: "EURC", Decimals: 2}
	prices = &site{Config: Config{Assets: map[string][]stellar.Asset{
		stellar.Testnet.ID: {euro, stellar.Testnet.DefaultAsset()}, stellar.Pubnet.ID: {stellar.Pubnet.DefaultAsset()},
	}}}
	inUSDC = x402.Requirements{Network: stellar.Testnet.ID, Asset: stellar.Testnet.USDC, Amount: "100000"}
)

func selling(method, resource string, options ...x402.Requirements) discovery.Item {
	return discovery.Item{About: discovery.About{Resource: resource}, Accepts: options, Souk: discovery.Facts{Call: discovery.Call{Method: method}}}
}

func TestPayCommand(t *testing.T) {
	inEuros := x402.Requirements{Network: stellar.Testnet.ID, Asset: euro.Contract, Amount: "5"}
	onPubnet := x402.Requirements{Network: stellar.Pubnet.ID, Asset: stellar.Pubnet.USDC, Amount: "1"}
	unknown := x402.Requirements{Network: stellar.Testnet.ID, Asset: stellar.Pubnet.USDC, Amount: "1"}
	for want, item := range map[string]discovery.Item{
		"souk pay --max 0.01 https://a.example/":                                             selling("GET", "https://a.example/", unknown, inEuros, inUSDC),
		"souk pay --max 0.0000001 --pubnet -X PUT https://a.example/":                        selling("PUT", "https://a.example/", onPubnet),
		"TESTNET_ASSETS=" + euro.Contract + ":EURC:2 souk pay --max 0.05 https://a.example/": selling("GET", "https://a.example/", inEuros),
		"": selling("GET", "https://a.example/", unknown),
	} {
		if got := prices.payCommand(item, nil); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

// A real shell must read the command as the seller's example and nothing more.
func TestAShellReadsSellersTextAsOneWord(t *testing.T) {
	text := rapid.StringOf(rapid.RuneFrom([]rune("a@'\"\\$`;&|<>(){}*!#-= \n\té")))
	seeded.Check(t, func(t *rapid.T) {
		path, value, bodyType := text.Draw(t, "path"), text.Draw(t, "value"), rapid.SampledFrom([]string{"json", "text"}).Draw(t, "type")
		input, _ := json.Marshal(map[string]any{"queryParams": map[string]string{"q": value}, "bodyType": bodyType, "body": value})
		command := prices.payCommand(selling("POST", "https://a.example/"+path, inUSDC), input)
		// PATH is empty, so a command that escaped its quotes could start no program.
		output, err := exec.Command("/bin/sh", "-c", `PATH=; souk() { printf '%s\0' "$@"; }; `+command).CombinedOutput()
		words := strings.Split(strings.TrimSuffix(string(output), "\x00"), "\x00")
		if err != nil || len(words) != map[string]int{"json": 7, "text": 9}[bodyType] || !slices.Equal(words[:5], []string{"pay", "--max", "0.01", "-X", "POST"}) {
			t.Fatalf("%s\nran as %q, %v", command, words, err)
		}
		if !strings.HasPrefix(words[5], "https://a.example/") || !strings.HasSuffix(words[5], "?q="+url.QueryEscape(value)) {
			t.Errorf("the URL is %q", words[5])
		}
		data := strings.TrimPrefix(words[len(words)-1], "--data=")
		var sent string
		if strings.HasPrefix(data, "@") || (bodyType == "json" && (json.Unmarshal([]byte(data), &sent) != nil || sent != value)) {
			t.Errorf("the body is %q", data)
		}
		if strings.Contains(command, `\'`) || strings.Contains(command, `\\`) {
			t.Errorf("fish would read %s differently", command)
		}
	})
}
