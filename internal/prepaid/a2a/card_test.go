package a2a

import (
	"errors"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
)

func parse(t *testing.T, members string) (card Card) {
	t.Helper()
	if err := json.Unmarshal([]byte("{"+members+"}"), &card); err != nil {
		t.Fatal(err)
	}
	return card
}

func encode(card Card) string {
	data, _ := json.Marshal(card, json.Deterministic(true))
	return string(data)
}

func extension(members string) string {
	return `"extensions":[{"uri":"https://example.com/other"},{"uri":"` + ExtensionURI + `",` + members + `}]`
}

func TestPrice(t *testing.T) {
	priced := extension(`"params":{"base_rate":"0.5","currency":"USDC"}`)
	for _, tt := range []struct {
		name, card string
		want       Price
		err        error
	}{
		{"no price", `"name":"a"`, Price{}, nil},
		{"extension", priced, Price{"0.5", "USDC", PerRequest, true}, nil},
		{"defaults and a number", extension(`"required":false,"params":{"base_rate":2}`), Price{"2", "AVT", PerRequest, false}, nil},
		{"required alone", extension(`"required":true`), Price{}, nil},
		{"zero", extension(`"params":{"base_rate":"0.0"}`), Price{}, nil},
		{"exponent", extension(`"params":{"base_rate":"1e3"}`), Price{}, nil},
		{"only under capabilities", `"capabilities":{` + priced + `}`, Price{"0.5", "USDC", PerRequest, true}, nil},
		{"legacy", `"pricing":{"base_rate":0.25,"currency":"usdc","model":"per_call","payment_required":true}`, Price{"0.25", "USDC", "per_call", true}, nil},
		{"legacy, not required", `"pricing":{"base_rate":"1"}`, Price{}, nil},
		{"legacy rate wins", priced + `,"pricing":{"base_rate":"3"}`, Price{"3", "AVT", PerRequest, true}, nil},
		{"legacy with no rate yields", priced + `,"pricing":{"currency":"EUR"}`, Price{"0.5", "USDC", PerRequest, true}, nil},
		{"legacy of the wrong type", priced + `,"pricing":"free"`, Price{"0.5", "USDC", PerRequest, true}, nil},
		{"required with no rate", priced + `,"pricing":{"payment_required":true}`, Price{}, errNoRate},
	} {
		if got, err := parse(t, tt.card).Price(); got != tt.want || !errors.Is(err, tt.err) {
			t.Errorf("%s: got %+v, %v, want %+v, %v", tt.name, got, err, tt.want, tt.err)
		}
	}
}

func TestDerived(t *testing.T) {
	const legacy = `"pricing":{"base_rate":0.5,"currency":"usdc","model":"per_call"}`
	got := encode(parse(t, legacy+`,"extensions":[{"uri":"x"}]`).Derived())
	want := `"extensions":[{"uri":"x"},{"params":{"base_rate":"0.5","currency":"USDC","pricing_model":"per_call"},"required":false,"uri":"` + ExtensionURI + `"}]`
	if !strings.Contains(got, want) {
		t.Errorf("got %s", got)
	}
	for _, members := range []string{
		`"pricing":{"payment_required":true}`,
		`"pricing":{"base_rate":"free","payment_required":true}`,
		legacy + "," + extension(`"required":true`),
		legacy + `,"capabilities":{` + extension(`"required":true`) + `}`,
	} {
		if before, after := encode(parse(t, members)), encode(parse(t, members).Derived()); before != after {
			t.Errorf("%s became %s", before, after)
		}
	}
}

func TestProxiedCardLeadsOnlyToTheProxy(t *testing.T) {
	card := parse(t, `"url":"http://agent/grpc","preferredTransport":"GRPC","signatures":[{}],"capabilities":{"extendedAgentCard":true},
		"additionalInterfaces":[{"url":"http://agent/rpc","transport":"JSONRPC"}],"size":12345678901234567890,
		"supportedInterfaces":[{"url":"http://agent/rest","protocolBinding":"HTTP+JSON"},{"url":"http://agent/rpc","protocolBinding":"JSONRPC","protocolVersion":"1.0"}]`)
	const want = `{"capabilities":{},"did":"did:a:payee","preferredTransport":"JSONRPC","size":12345678901234567890,` +
		`"supportedInterfaces":[{"protocolBinding":"JSONRPC","protocolVersion":"1.0","url":"https://shop"}],"url":"https://shop"}`
	if got := encode(card.Proxied("https://shop", "did:a:payee")); got != want {
		t.Errorf("got %s", got)
	}
}
