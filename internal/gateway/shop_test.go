package gateway_test

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/souk402/souk/internal/gateway"
	"github.com/souk402/souk/internal/gateway/gatewaytest"
	"github.com/souk402/souk/sdk/stellar"
)

var payee = stellar.AccountAddress([32]byte{1})

func edited(edits ...string) string {
	return strings.NewReplacer(append(edits, `pay_to = ""`, `pay_to = "`+payee.String()+`"`)...).Replace(gateway.Starter)
}

func load(t *testing.T, edits ...string) (*gateway.Shop, error) {
	return gateway.Load(t.Context(), gatewaytest.Schemas, edited(edits...), func(name string) string { return map[string]string{"MY_API_KEY": "k"}[name] })
}

func TestMistakesNameTheirKeyAndLine(t *testing.T) {
	t.Parallel()
	const service = "services.word-count."
	for _, tt := range []struct{ old, mistaken, key, says string }{
		{`pay_to = ""`, `pay_to = ""`, "pay_to", "required"},
		{`pay_to = ""`, `pay_to = "SECRETSECRET"`, "pay_to", "never a secret"},
		{`pay_to = ""`, `pay_to = "` + stellar.MuxedAddress([32]byte{1}, 7).String() + `"`, "pay_to", "G… or C…"},
		{`public_url = "http://127.0.0.1:8402"`, `public_url = "http://example.com"`, "public_url", "https"},
		{`public_url = "http://127.0.0.1:8402"`, `public_url = "https://example.com/a?b"`, "public_url", "query"},
		{`# network = "testnet"`, `network = "mainnet"`, "network", "pubnet"},
		{`# retention_seconds = 86400`, `retention_seconds = 60`, "retention_seconds", "from 3600"},
		{`# retention_seconds = 86400`, `retention = 86400`, "retention", "no such key"},
		{`# homepage = "https://example.com"`, `homepage = "http://example.com"`, "provider.homepage", "[M6]"},
		{`# terms_url = "https://example.com/terms"`, `terms_url = "terms"`, "provider.terms_url", "[M6]"},
		{`# stores_inputs = false`, `stores_inputs = "no"`, "provider.stores_inputs", "true or false"},
		{`[services.word-count]`, `[services.Word]`, "services.Word", "lower-case"},
		{`price = "0.01"`, `price = "0,01"`, service + "price", "such as 0.01"},
		{`price = "0.01"`, `price = "0.00000001"`, service + "price", "7 decimals"},
		{`price = "0.01"`, `price = 0`, service + "price", "above 0"},
		{`price = "0.01"`, `price = $1`, service + "price", "expected value"},
		{`tags = ["text"]`, `tags = ["Text"]`, service + "tags", "pattern"},
		{`# charge = "on-success"`, `charge = "later"`, service + "charge", "upfront"},
		{`# expected_duration_seconds = 1`, `expected_duration_seconds = 31`, service + "expected_duration_seconds", "would expire"},
		{`# concurrency = 8`, `concurrency = "8"`, service + "concurrency", "without quotes"},
		{`# method = "POST"`, `headers = { Authorization = "${UNSET}" }`, service + "headers.Authorization", "UNSET is not set"},
		{`upstream = "http://127.0.0.1:3000/count"`, `upstream = "http://{text}/count"`, service + "upstream", "only in its path"},
		{`upstream = "http://127.0.0.1:3000/count"`, `upstream = "http://127.0.0.1:3000/{id}"`, service + "upstream", "example_input"},
		{`# health_url = "http://127.0.0.1:3000/health"`, `health_url = "http://localhost:3000/health"`, service + "health_url", "host name of upstream"},
		{`example_input = { text = "Hello, world." }`, `example_input = { text = 1 }`, service + "example_input", "/text: got number, want string [S9]"},
		{`example_output = { words = 2 }`, `example_output = '{"words": 2,}'`, service + "example_output", "not JSON"},
		{"output_schema = '''\n{", "output_schema = '''\n{\"$ref\": \"other.json\",", service + "output_schema", "[S5]"},
	} {
		text := edited(tt.old, tt.mistaken)
		line := 1 + strings.Count(text[:strings.Index(text, "\n"+tt.mistaken)+1], "\n")
		_, err := load(t, tt.old, tt.mistaken)
		mistakes, _ := errors.AsType[gateway.Mistakes](err)
		if len(mistakes) != 1 || mistakes[0].Key != tt.key || mistakes[0].Line != line || !strings.Contains(mistakes[0].Message, tt.says) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%s: got %v, want line %d: %s: …%s…", tt.mistaken, err, line, tt.key, tt.says)
		}
	}
}

func TestAMissingKeyIsBlamedOnItsTable(t *testing.T) {
	t.Parallel()
	_, err := load(t, `price = "0.01"`, ``, `name = "My text tools"`, ``)
	if want := "line 19: provider.name: it is required; line 28: services.word-count.price: it is required"; err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestOtherSpellingsGiveTheSameManifest(t *testing.T) {
	t.Parallel()
	want, err := load(t)
	if err != nil {
		t.Fatal(err)
	}
	for _, edit := range [][]string{
		{"\n", "\r\n"},
		{`price = "0.01"`, `price = 0.01`},
		{`:8402"`, `:8402/ "`},
		{`example_input = { text = "Hello, world." }`, `example_input = '{ "text": "Hello, world." }'`},
		{`# network = "testnet"`, `network = "stellar:testnet"`, "# headers", "headers", "# method", "method", "# charge", "charge", "# expected", "expected",
			"# timeout", "timeout", "# health", "health", "# concurrency", "concurrency", "# max_queue", "max_queue", "# payment_timeout_seconds =", "payment_timeout_seconds =", "# retention", "retention", "# rate", "rate"},
	} {
		if got, err := load(t, edit...); err != nil || !reflect.DeepEqual(got.Manifest, want.Manifest) {
			t.Errorf("%q: got %+v, %v", edit, got, err)
		}
	}
}
