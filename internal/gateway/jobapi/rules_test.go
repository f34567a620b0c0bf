package jobapi

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/souk402/souk/internal/platform/schemacheck"
	"github.com/souk402/souk/sdk/httpclient"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

var schemas = schemacheck.New()

const (
	at      = "https://shop.example" + ManifestPath
	service = `{"name":"echo","description":"Echoes.\n","price":{"amount":"5"},"examples":[{"input":{"a":"x"},"output":{}}],
		"inputSchema":{"type":"object","properties":{"a":{"type":"string"}}},"outputSchema":{"type":"object"}}`
)

var (
	payee  = stellar.AccountAddress([32]byte{1}).String()
	option = `{"scheme":"exact","network":"stellar:testnet","asset":"` + stellar.Testnet.USDC + `","payTo":"` + payee +
		`","maxTimeoutSeconds":60,"extra":{"areFeesSponsored":true}}`
	sample = `{"standard":"` + Standard + `","provider":{"name":"Shop"},"baseUrl":"https://shop.example/agent",
		"payment":{"protocol":"x402","x402Version":2,"accepts":[` + option + `]},"services":[` + service + `]}`
)

func brokenRules(t *testing.T, err error) (rules []string) {
	t.Helper()
	violations, ok := errors.AsType[Violations](err)
	if err != nil && !ok {
		t.Fatal(err)
	}
	for _, v := range violations {
		rules = append(rules, v.Rule)
	}
	return slices.Compact(rules)
}

func TestManifestRules(t *testing.T) {
	t.Parallel()
	const name, base, output = `"name":"Shop"`, `https://shop.example/agent`, `"outputSchema":{"type":"object"`
	for _, tt := range []struct {
		rule, what string
		edits      []string
	}{
		{"", "M8 X1 unknown fields are ignored", []string{name, name + `,"motto":1`, `"services"`, `"extensions":{"com.example":1},"services"`}},
		{"", "60.0 is an integer", []string{":60,", ":60.0,"}},
		{"", "the default port", []string{base, "https://SHOP.example:443"}},
		{"", "pubnet's USDC", []string{"stellar:testnet", "stellar:pubnet", stellar.Testnet.USDC, stellar.Pubnet.USDC}},
		{"", "a contract is paid", []string{payee, stellar.ContractAddress([32]byte{1}).String()}},
		{"", "a property called $ref", []string{output, output + `,"properties":{"$ref":{}}`}},
		{"M3", "too large", []string{name, name + strings.Repeat(" ", MaxManifestBytes)}},
		{"M3", "a duplicate key", []string{name, name + "," + name}},
		{"M3", "a lone surrogate", []string{"Shop", `\ud800`}},
		{"M3", "not UTF-8", []string{"Shop", "\xff"}},
		{"M5", "another origin", []string{base, "https://other.example/agent"}},
		{"M5", "another port", []string{base, "https://shop.example:8443"}},
		{"M5", "plain HTTP", []string{base, "http://shop.example/agent"}},
		{"M5", "user info", []string{base, "https://me@shop.example/agent"}},
		{"M5", "a query", []string{base, base + "?a"}},
		{"M5", "a fragment", []string{base, base + "#a"}},
		{"M5", "an empty segment", []string{base, base + "//a"}},
		{"M5", "a final slash", []string{base, base + "/"}},
		{"M6", "plain HTTP", []string{name, name + `,"homepage":"http://shop.example"`}},
		{"M6", "loopback outside development", []string{name, name + `,"termsUrl":"http://127.0.0.1/terms"`}},
		{"M6", "too long", []string{name, name + `,"homepage":"https://shop.example/` + strings.Repeat("a", 300) + `"`}},
		{"M7", "one name twice", []string{service, service + "," + service}},
		{"M8", "another major version", []string{"@1", "@2"}},
		{"M9", "no name", []string{name, ""}},
		{"M9", "a control character", []string{"Shop", `\u001b`}},
		{"M9", "a zero price", []string{`"5"`, `"0"`}},
		{"M9", "another network's USDC", []string{"stellar:testnet", "stellar:pubnet"}},
		{"M9", "on-success without a duration", []string{`"price"`, `"charge":"on-success","price"`}},
		{"M9", "a schema that does not compile", []string{output, output + `,"required":1`}},
		{"P1", "two options", []string{option, option + "," + option}},
		{"P1", "an amount", []string{`"scheme"`, `"amount":"5","scheme"`}},
		{"P11", "a bad checksum", []string{payee, payee[:10] + "B" + payee[11:]}},
		{"P11", "a muxed address", []string{payee, stellar.MuxedAddress([32]byte{1}, 1).String()}},
		{"S4", "an array", []string{output, `"outputSchema":{"type":"array"`}},
		{"S5", "a remote reference", []string{output, output + `,"$ref":"https://shop.example/s"`}},
		{"S5", "one inside an example", []string{output, output + `,"examples":[{"a":{"$dynamicRef":"s"}}]`}},
		{"S5", "another draft", []string{output, output + `,"$schema":"http://json-schema.org/draft-07/schema#"`}},
		{"S6", "too large", []string{output, output + `,"title":"` + strings.Repeat("a", maxSchemaBytes) + `"`}},
		{"S9", "a wrong input", []string{`{"a":"x"}`, `{"a":1}`}},
		{"S9", "a wrong output", []string{`"output":{}`, `"output":null`}},
	} {
		t.Run(tt.rule+" "+tt.what, func(t *testing.T) {
			text := strings.NewReplacer(tt.edits...).Replace(sample)
			_, err := Reader{Schemas: schemas}.Read(t.Context(), at, []byte(text))
			if got := strings.Join(brokenRules(t, err), " "); got != tt.rule || text == sample {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestM1M3M6Fetching(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/moved" {
			http.Redirect(w, r, "/good", http.StatusFound)
			return
		}
		w.Header().Set("Content-Type", map[string]string{"/good": "application/json; charset=utf-8", "/text": "text/plain"}[r.URL.Path])
		if r.URL.Path != "/other" {
			_, _ = w.Write([]byte(strings.Replace(sample, "https://shop.example", "http://"+r.Host, 1)))
		}
	}))
	defer server.Close()
	for _, tt := range []struct {
		path        string
		development bool
		rule        string
		none        bool
	}{{"/good", true, "", false}, {"/good", false, "M1", false}, {"/text", true, "M1", false}, {"/moved", true, "M1", true}, {"/other", true, "M8", true}} {
		_, _, err := Reader{Schemas: schemas, Development: tt.development}.Fetch(t.Context(), httpclient.New(httpclient.Options{}), server.URL+tt.path)
		if strings.Join(brokenRules(t, err), " ") != tt.rule || errors.Is(err, ErrNoManifest) != tt.none {
			t.Errorf("%+v: got %v", tt, err)
		}
	}
}

func TestDescribeNeedsAValidManifestThatAgrees(t *testing.T) {
	t.Parallel()
	const path = "/agent/services/echo/jobs"
	accepts := []x402.Requirements{{
		Scheme: x402.SchemeExact, Network: stellar.Testnet.ID, Asset: stellar.Testnet.USDC, PayTo: payee,
		Amount: "5", MaxTimeoutSeconds: 60, Extra: x402.SponsoredFees(),
	}}
	for _, tt := range []struct {
		name, path, old, changed string
		status                   int
		found, unknown           bool
	}{
		{name: "it agrees", path: path, status: 200, found: true},
		{name: "another price", path: path, old: `"5"`, changed: `"6"`, status: 200},
		{name: "invalid", path: path, old: `{"a":"x"}`, changed: `{"a":1}`, status: 200},
		{name: "unlisted", path: "/services/echo/jobs", status: 200},
		{name: "absent", path: path, status: 404},
		{name: "down", path: path, status: 503, unknown: true},
		{name: "not asked for other URLs", path: "/weather", status: 503},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(tt.status)
			_, _ = strings.NewReplacer("https://shop.example", "http://"+r.Host, tt.old, tt.changed).WriteString(w, sample)
		}))
		service, _, err := Reader{Schemas: schemas, Development: true}.Describe(t.Context(), server.Client(), server.URL+tt.path, accepts)
		if server.Close(); (service != nil) != tt.found || (err != nil) != tt.unknown {
			t.Errorf("%s: got %v, %v", tt.name, service, err)
		}
	}
}

func TestP4EveryFieldOfTheChallengeIsCompared(t *testing.T) {
	t.Parallel()
	m, err := Reader{Schemas: schemas}.Read(t.Context(), at, []byte(sample))
	if err != nil {
		t.Fatal(err)
	}
	s := m.ServiceAt("https://shop.example/agent/services/echo/jobs")
	same := m.Requirements(s)
	if m.CompareOptions(s, []x402.Requirements{same}) != nil || m.CompareOptions(s, []x402.Requirements{same, same}) == nil {
		t.Error("exactly one equal option should pass")
	}
	for field, change := range map[string]func(*x402.Requirements){
		"scheme":            func(r *x402.Requirements) { r.Scheme = "upto" },
		"network":           func(r *x402.Requirements) { r.Network = stellar.Pubnet.ID },
		"asset":             func(r *x402.Requirements) { r.Asset = stellar.Pubnet.USDC },
		"payTo":             func(r *x402.Requirements) { r.PayTo = stellar.Pubnet.USDCIssuer },
		"amount":            func(r *x402.Requirements) { r.Amount = "4" },
		"maxTimeoutSeconds": func(r *x402.Requirements) { r.MaxTimeoutSeconds++ },
		"areFeesSponsored":  func(r *x402.Requirements) { r.Extra = nil },
	} {
		other := same
		change(&other)
		if err := m.CompareOptions(s, []x402.Requirements{other}); err == nil || !strings.Contains(err.Error(), field) {
			t.Errorf("%s: got %v", field, err)
		}
	}
}

func TestJ4TheBindingHashIsOverCanonicalJSON(t *testing.T) {
	t.Parallel()
	// Keys sort by UTF-16 code unit, which puts the emoji before U+FB33.
	want := sha256.Sum256([]byte("{\"input\":{\"a\":[1,1e+21,\"<é\\n\"],\"😀\":0,\"\ufb33\":null},\"service\":\"echo\"}"))
	got, err := BindingHash("echo", []byte(` {"\ufb33":null, "\ud83d\ude00":-0, "a":[1.0,10E20,"\u003c\u00e9\u000a"]}`))
	if err != nil || !bytes.Equal(got, want[:]) {
		t.Errorf("got %x, %v; want %x", got, err, want)
	}
}

func FuzzRead(f *testing.F) {
	f.Add([]byte(sample))
	f.Fuzz(func(t *testing.T, text []byte) {
		m, err := Reader{Schemas: schemas}.Read(t.Context(), at, text)
		if err == nil && m.ServiceAt(m.CreateURL(&m.Services[0])) == nil {
			t.Error("a valid manifest does not know its own service")
		}
	})
}
