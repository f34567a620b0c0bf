//go:build slow

package e2e

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/demo"
	"github.com/souk402/souk/internal/gateway"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/rpcqueue"
	"github.com/souk402/souk/internal/platform/sharedtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/test/harness"
)

var (
	shellBlock    = regexp.MustCompile("(?ms)^ *```sh\n(.*?)^ *```")
	remark        = regexp.MustCompile(`\s+(# .*|&)$`)
	notForSouk    = regexp.MustCompile(`^(#|(PATH=\S+ )?(go|npm) )`)
	serverCommand = regexp.MustCompile(`\bsouk (dev|serve|sandbox|paywall|audit --watch|gateway a2a|gateway \S+\.toml)\b`)
	hostName      = regexp.MustCompile(`(?i)\b[\w-]+(\.[\w-]+)*\.[a-z]{2,}\b|\b\d+(\.\d+){3}\b`)
	fileName      = regexp.MustCompile(`\.(key|toml|json|png|csv)$`)
)

// A page's commands run in one shell, which stops at the first failure and then ends its servers.
const shellPrelude = `set -eo pipefail
stop_servers() { kill $(jobs -p) 2>/dev/null || true; wait; }
trap stop_servers EXIT
curl() { command curl -sS --fail-with-body "$@"; }
await() { until command curl -s -o /dev/null -w '%{http_code}' "127.0.0.1:$1/ready" | grep -q '^[24]'; do kill -0 $!; sleep 0.1; done; }
`

// commandsOf returns the lines of a page's sh blocks, except those that build and test Souk itself.
func commandsOf(page string) (commands []string) {
	for _, block := range shellBlock.FindAllStringSubmatch(page, -1) {
		for line := range strings.Lines(strings.ReplaceAll(block[1], "\\\n", "")) {
			line = remark.ReplaceAllString(strings.TrimSpace(line), "")
			line = strings.Replace(line, "go run ./cmd/souk", "souk", 1)
			if line != "" && !notForSouk.MatchString(line) {
				commands = append(commands, line)
			}
		}
	}
	return commands
}

// standIns maps the manual's example hosts and names to the servers and values of this test.
type standIns map[string]string

// apply fails if the command would still name a place that is not a stand-in.
func (s standIns) apply(command string) (string, error) {
	examples := make([]string, 0, len(s))
	for example := range s {
		examples = append(examples, example)
	}
	slices.SortFunc(examples, func(a, b string) int { return len(b) - len(a) })
	var replace, erase []string
	for _, example := range examples {
		replace = append(replace, example, s[example])
		erase = append(erase, example, "§")
	}
	// What follows a replaced origin must be a path, or it would name another host.
	rest := strings.NewReplacer(erase...).Replace(command)
	if regexp.MustCompile(`://|§[\w.:@-]`).MatchString(rest) {
		return "", fmt.Errorf("a URL has no stand-in: %s", command)
	}
	for _, name := range hostName.FindAllString(rest, -1) {
		if !fileName.MatchString(name) {
			return "", fmt.Errorf("%s has no stand-in: %s", name, command)
		}
	}
	return strings.NewReplacer(replace...).Replace(command), nil
}

func TestACommandWithNoStandInIsNotRun(t *testing.T) {
	known := standIns{"https://souk.example": "http://127.0.0.1:1"}
	if got, err := known.apply("KEY=me.key curl https://souk.example/ready"); err != nil || got != "KEY=me.key curl http://127.0.0.1:1/ready" {
		t.Errorf("got %q (%v)", got, err)
	}
	for _, command := range []string{"curl https://other.example/", "curl https://souk.example.net", "curl other.example", "curl 192.0.2.1", "curl http://127.0.0.1:9"} {
		if got, err := known.apply(command); err == nil {
			t.Errorf("%s would run as %s", command, got)
		}
	}
}

// A reader has the accounts, keys and servers that the manual assumes its reader has.
type reader struct {
	env                      harness.Env
	standIns                 standIns
	dir                      string
	sandboxPort, gatewayPort string
}

func TestTheManualsCommandsWork(t *testing.T) {
	r := newReader(t)
	pages, _ := filepath.Glob(filepath.Join(sharedtest.Root(), "docs", "*.md"))
	pages = append(pages, filepath.Join(sharedtest.Root(), "README.md"))
	total := 0
	for _, page := range pages {
		text, err := os.ReadFile(page)
		must(t, err)
		commands := commandsOf(string(text))
		if total += len(commands); len(commands) == 0 {
			continue
		}
		t.Run(filepath.Base(page), func(t *testing.T) {
			shell := exec.Command("bash", "-c", r.script(t, commands))
			shell.Dir, shell.Env = r.dir, r.env.With(harness.Env{"DATA_DIR": t.TempDir()}).List()
			shell.Stdin = strings.NewReader("y\n") // for souk publish
			output, err := shell.CombinedOutput()
			t.Logf("%s", output)
			must(t, err)
		})
	}
	if total < 30 {
		t.Errorf("found only %d commands", total)
	}
}

func (r *reader) script(t *testing.T, commands []string) string {
	var script strings.Builder
	script.WriteString(shellPrelude)
	if !slices.ContainsFunc(commands, func(command string) bool { return strings.Contains(command, "souk serve") }) {
		script.WriteString("souk migrate\n") // The operator's tools need a database.
	}
	for _, written := range commands {
		command, err := r.standIns.apply(written)
		must(t, err)
		fmt.Fprintf(&script, "cat <<'END'\n$ %s\nEND\n", written)
		if strings.Contains(command, "--after-restore") {
			fmt.Fprintln(&script, "stop_servers")
		}
		server := serverCommand.FindStringSubmatch(command)
		if server == nil {
			fmt.Fprintln(&script, command)
			continue
		}
		port := r.gatewayPort
		switch server[1] {
		case "sandbox":
			port = r.sandboxPort
			command += " --listen 127.0.0.1:" + port
		case "dev":
			fmt.Fprintf(&script, "PORT=%s %s --exit --ledger-time=200ms\n", harness.FreePort(), command)
			continue
		case "audit --watch":
			fmt.Fprintf(&script, "%s &\nsleep 2; kill $!\n", command) // which fails if it has stopped by itself
			continue
		case "serve":
			port = harness.FreePort()
		}
		fmt.Fprintf(&script, "PORT=%s %s &\nawait %[1]s\n", port, command)
		if server[1] == "serve" {
			fmt.Fprintln(&script, "for _ in {1..50}; do souk doctor &>/dev/null && break; sleep 0.2; done") // It deploys its contracts after it is ready.
		}
	}
	return script.String()
}

func newReader(t *testing.T) *reader {
	w := newWorld(t)
	r := &reader{dir: t.TempDir(), sandboxPort: harness.FreePort(), gatewayPort: harness.FreePort()}
	save := func(name, text string) string {
		path := filepath.Join(r.dir, name)
		must(t, os.WriteFile(path, []byte(text), 0o700))
		return path
	}
	port, agentOwner, toolOwner := harness.FreePort(), w.NewAccount(0), w.NewAccount(0)
	service := serve(t, w.env.With(harness.Env{
		"PORT": port, "PREPAID_ENABLED": "true", "PREPAID_PUBLIC_URL": "http://127.0.0.1:" + port,
		"PREPAID_TREASURY_SECRET": w.NewAccount(0).Seed(), "RECEIPT_SIGNING_SECRET": rand.Text() + rand.Text(),
		"ORIGIN_CHECKS_PER_HOST_PER_MINUTE": "600", "SELF_SERVICE_KEYS": "true",
	})).URL
	// A server that a page starts begins as a new user's does, with no database and no sponsor.
	r.env = harness.Env{
		"TESTNET_RPC_URL": w.URL, "TESTNET_CHANNEL_COUNT": "16",
		"PATH": filepath.Dir(harness.Binary()) + ":" + os.Getenv("PATH"), "HOME": r.dir, "SOUK_URL": service,
		"SOUK_PAYER_SECRET_FILE": save("payer.key", w.payer.Seed()),
	}
	save("me.key", w.payer.Seed())
	save("owner.key", toolOwner.Seed())
	save("treasury.key", w.NewAccount(0).Seed())
	save("new.key", keypair.MustRandom().Seed())
	save("scan.png", "an image")
	save("receipts.key", rand.Text()+rand.Text())
	mustRun(t, r.env.With(harness.Env{"SOUK_PAYER_SECRET_FILE": save("agent.key", agentOwner.Seed())}), "prepaid", "balance")

	weather := w.trade(t, service)
	api, gatewayURL := startUnpaidAPI(t), "http://127.0.0.1:"+r.gatewayPort
	save("edited.toml", strings.NewReplacer(
		`pay_to = ""`, fmt.Sprintf("pay_to = %q", w.payTo),
		"http://127.0.0.1:8402", gatewayURL, "http://127.0.0.1:8080", service, "http://127.0.0.1:3000", api,
	).Replace(gateway.Starter))
	r.env["EDITOR"] = "cp edited.toml"

	save("openapi.json", weatherAPI)
	seller, paywallPort := w.NewAccount(0), harness.FreePort()
	paywall := harness.Must(harness.StartServer(harness.Souk(
		harness.Env{"SOUK_URL": service, "PORT": paywallPort},
		"paywall", "--upstream", api, "--pay-to", seller.Address(), "--price", "0.01", "--openapi", filepath.Join(r.dir, "openapi.json"),
	), paywallPort, "/.well-known/stellar.toml"))
	t.Cleanup(paywall.Stop)

	r.standIns = standIns{
		"http://127.0.0.1:8000/openapi.json": api + "/openapi.json", "--upstream http://127.0.0.1:8000": "--upstream " + api,
		"https://api.example.com": paywall.URL, "https://api.example.com/souk-events": api + "/events", "api.example.com": "shop.invalid",
		"S...": seller.Seed(), "GYOURACCOUNT…": w.payTo, "GC2WRTST…": w.payTo,
		"019b7c5e-3f0a-7d21-9c4e-5a8f1b2d6e70": w.leaveUncollected(t, service, seller.Address()),
		"remove ID":                            `remove $(souk webhooks --json | grep -oP '"id": "\K[^"]+')`,
		"http://127.0.0.1:8080":                service, "https://souk.example": service, "https://souk.example.com": service,
		"http://127.0.0.1:8000": "http://127.0.0.1:" + r.sandboxPort, "http://127.0.0.1:8402": gatewayURL,
		"http://127.0.0.1:9001": api, "https://tides.example.com": api, "https://tools.example.com": api,
		"pay LISTING-ID":                    "pay " + weather.ID,
		"https://api.example.com/ocr":       find(t, service+"/discovery/search?query=invoice", `"resource":"([^"]+)"`),
		"https://api.example.com/weather":   weather.Resource,
		"https://api.example.com/translate": find(t, service+"/discovery/search?query=translate", `"resource":"([^"]+)"`),
		"example.com":                       "blocked.invalid", "…": "secret",
		"G...": agentOwner.Address(), "G…": agentOwner.Address(),
		"d960a44b-917d-4903-8254-f69bb0a2d81f": weather.ID,
		"LISTING-ID":                           w.listTool(t, service, toolOwner.Address()),
	}
	return r
}

// trade opens the sample sellers of souk dev, and returns the listing of the weather forecast.
func (w *world) trade(t *testing.T, service string) *demo.Listing {
	rpc, err := rpcqueue.NewClient(stellar.Testnet.Passphrase, w.URL)
	must(t, err)
	chain := buyer.Chain{Network: stellar.Testnet, RPC: rpc, Assets: []stellar.Asset{stellar.Testnet.DefaultAsset()}}
	market := demo.Market{
		URL: service, Out: io.Discard, Buyer: &buyer.Buyer{Signer: buyer.KeySigner{Key: w.NewAccount(10 * sandbox.Unit)}, Max: "1", Chains: []buyer.Chain{chain}},
		Open: func(_ context.Context, account string) error { w.Mint(w.USDC(), account, 0); return nil },
	}
	listing, err := market.Trade(t.Context())
	must(t, err)
	return listing
}

// listTool pays for an MCP tool that no server confirms, and returns its listing's id.
func (w *world) listTool(t *testing.T, service, owner string) string {
	seller := *w
	seller.payTo = owner
	request := seller.payment("mcp://tool/tide_table")
	request.Payload.Extensions = []byte(`{"bazaar":{"info":{"input":{"type":"mcp","toolName":"tide_table","inputSchema":{"type":"object"}}},"schema":{"type":"object"}}}`)
	mustSettle(t, service, request)
	return find(t, service+"/discovery/resources?type=mcp", `"id":"([^"]+)"`)
}

// leaveUncollected returns the id of a sale whose success nobody has.
func (w *world) leaveUncollected(t *testing.T, service, payTo string) (id string) {
	seller := *w
	seller.payTo = payTo
	mustSettle(t, service, seller.payment("https://shop.invalid/"))
	must(t, pgtest.Open(t, w.env["DATABASE_URL"]).QueryRow(t.Context(),
		`UPDATE payments SET collected_at = NULL, collector = NULL WHERE pay_to = $1 RETURNING id::text`, payTo).Scan(&id))
	return id
}

const weatherAPI = `{"openapi": "3.1.0", "info": {"title": "Weather", "version": "1"}, "paths": {"/weather/{city}": {"get": {
	"parameters": [{"name": "city", "in": "path", "required": true, "schema": {"type": "string"}, "example": "Oslo"}],
	"responses": {"200": {"description": "The weather"}}}}}}`

// startUnpaidAPI is what a seller runs behind a gateway or a paywall: an A2A agent, an MCP server and an HTTP API.
func startUnpaidAPI(t *testing.T) string {
	tools := mcp.NewServer(&mcp.Implementation{Name: "Tides", Version: "1"}, nil)
	mcp.AddTool(tools, &mcp.Tool{Name: "tide_table"}, func(_ context.Context, _ *mcp.CallToolRequest, in map[string]any) (*mcp.CallToolResult, map[string]any, error) {
		return nil, in, nil
	})
	routes := http.NewServeMux()
	routes.Handle("/mcp", mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return tools }, nil))
	routes.HandleFunc("/.well-known/agent-card.json", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"name":"Tides","supportedInterfaces":[{"url":"http://%s/rpc","protocolBinding":"JSONRPC","protocolVersion":"1.0"}]}`, r.Host)
	})
	routes.HandleFunc("/openapi.json", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, weatherAPI) })
	routes.HandleFunc("/weather/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "rain") })
	routes.HandleFunc("/rpc", func(w http.ResponseWriter, r *http.Request) {
		request, _ := io.ReadAll(r.Body)
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"jsonrpc":"2.0",%s,"result":{"message":{"messageId":"1","role":"ROLE_AGENT","parts":[{"text":"High at noon."}]}}}`,
			regexp.MustCompile(`"id":[^,}]+`).Find(request))
	})
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	return server.URL
}

// find waits until the URL's answer matches the pattern, and returns the first group.
func find(t *testing.T, url, pattern string) string {
	t.Helper()
	var match []string
	waitfor.True(t, pattern+" at "+url, func() bool {
		_, answer := call(url, nil)
		match = regexp.MustCompile(pattern).FindStringSubmatch(answer)
		return match != nil
	})
	return match[1]
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
