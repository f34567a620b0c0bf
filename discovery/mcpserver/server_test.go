package mcpserver_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/discovery/mcpserver"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// planted is in every field that a seller or a buyer can write.
const planted = "planted"

var stranger = stellar.AccountAddress([32]byte{2}).String()

func plantedListing(resource string, kind bazaar.Kind, state bazaar.State) bazaartest.Listing {
	payTo := stellar.AccountAddress([32]byte{1}).String()
	content := bazaar.Content{
		Resource: resource, Kind: kind, Method: "GET", Description: "Weather planted\U000E0041\u202e\U000E0100", MimeType: "text/planted",
		ServiceName: planted, Tags: []string{planted}, IconURL: "https://planted.example/", Extensions: []string{planted},
		Bazaar: bazaar.Extension{Info: jsontext.Value(`{"planted":1}`), Schema: jsontext.Value("{\"title\":\"planted\U000E0041\"}")},
		Accepts: []x402.Requirements{{
			Scheme: planted, Network: stellar.Testnet.ID, Asset: stellar.Testnet.USDC, PayTo: payTo, Amount: "100000",
			MaxTimeoutSeconds: 60, Extra: jsontext.Value(`{"planted":1}`),
		}},
	}
	content.OtherOptions = []bazaar.OtherOption{{Requirements: content.Accepts[0]}}
	content.OtherOptions[0].PayTo = stranger
	if kind == bazaar.MCP {
		content.Method, content.ToolName = "", planted
	}
	return bazaartest.Listing{Content: content, State: state, Facts: &bazaar.Facts{
		Options:  []bazaar.OptionFacts{{Asset: stellar.Testnet.USDC, PayTo: payTo, Token: bazaar.Token{Symbol: planted, Name: planted}}},
		Standard: &bazaar.Standard{Name: planted},
	}}
}

// localProxy keeps the public Host, as a proxy on the same machine does.
type localProxy struct{}

func (localProxy) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Host = "bazaar.example"
	return http.DefaultTransport.RoundTrip(request)
}

// connect returns a client, and the ids of a resource, a tool and a pending listing.
func connect(t *testing.T) (*mcp.ClientSession, []uuid.UUID) {
	t.Helper()
	ctx, pool := t.Context(), pgtest.Pool(t)
	ids, err := bazaartest.SeedListings(ctx, pool,
		plantedListing("https://planted.example/a", bazaar.HTTP, bazaar.Published),
		plantedListing("mcp://tool/planted", bazaar.MCP, bazaar.Published),
		plantedListing("https://planted.example/b", bazaar.HTTP, bazaar.Pending))
	if err != nil {
		t.Fatal(err)
	}
	catalog := discovery.New(pool, discovery.Config{Assets: map[string][]stellar.Asset{stellar.Testnet.ID: {stellar.Testnet.DefaultAsset()}}})
	var running sync.WaitGroup
	running.Go(func() { _ = catalog.Run(ctx) })
	t.Cleanup(running.Wait)
	waitfor.True(t, "the catalog", func() bool { return catalog.Ready(ctx).OK })

	// Each request meets a server that has seen no other, as it may among replicas.
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		router := httpapi.NewRouter()
		mcpserver.Routes(router, catalog, "test")
		router.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	transport := &mcp.StreamableClientTransport{Endpoint: server.URL + "/mcp", HTTPClient: &http.Client{Transport: localProxy{}}}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(ctx, transport, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = session.Close() })
	return session, ids
}

func call(t *testing.T, session *mcp.ClientSession, tool, arguments string) (text string, failed bool) {
	t.Helper()
	result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: json.RawMessage(arguments)})
	if err != nil {
		t.Fatal(err)
	}
	return result.Content[0].(*mcp.TextContent).Text, result.IsError
}

func TestTools(t *testing.T) {
	t.Parallel()
	session, ids := connect(t)
	for tool, err := range session.Tools(t.Context(), nil) {
		if err != nil || !tool.Annotations.ReadOnlyHint || !strings.Contains(tool.Description, "untrusted") {
			t.Errorf("tool %+v: %v", tool, err)
		}
	}
	for _, tt := range []struct {
		tool, arguments, want string
		fails                 bool
	}{
		{"search_resources", `{"query":"weather under 1 cent","type":"http"}`, `"price":"0.01 USDC"`, false},
		{"search_resources", `{"query":"weather","maxPrice":"0.009"}`, `"resources":[]`, false},
		{"search_resources", `{"query":"weather"}`, `"match":"strong"`, false},
		{"search_resources", `{"query":"weather on mars for a robot with wheels"}`, `"resources":[],"weakNotice":"There is no close match`, false},
		{"search_resources", `{"query":"weather on mars for a robot with wheels"}`, `"match":"weak"`, false},
		{"search_resources", `{"query":"weather mcp tools"}`, `"unconfirmed":true`, false},
		{"search_resources", `{"query":"weather","limit":1}`, `"nextCursor":"`, false},
		{"search_resources", `{"query":"weather under 0.01"}`, `"reason":"no_currency"`, false},
		{"list_resources", `{}`, `"total":2`, false},
		{"list_resources", `{}`, stranger, false},
		{"search_resources", `{"query":"weather","payTo":"` + stellar.AccountAddress([32]byte{1}).String() + `"}`, stranger, false},
		{"get_resource", `{"id":"` + ids[0].String() + `"}`, `"otherOptions":[{`, false},
		{"get_resource", `{"id":"` + ids[0].String() + `"}`, `"title":"planted"`, false},
		{"get_resource", `{"id":"` + ids[2].String() + `"}`, `"contentWithheld":true`, false},
		{"get_resource", `{"id":"7"}`, bazaar.CodeListingNotFound, true},
		{"search_resources", `{"query":" "}`, discovery.CodeQueryRequired, true},
		{"search_resources", `{"query":"weather","max_price":"1"}`, "max_price", true},
		{"list_resources", `{"limit":-1}`, discovery.CodeInvalidParameter, true},
	} {
		if text, failed := call(t, session, tt.tool, tt.arguments); failed != tt.fails || !strings.Contains(text, tt.want) {
			t.Errorf("%s %s: got %s, want %s", tt.tool, tt.arguments, text, tt.want)
		}
	}
}

func withoutUntrusted(node any) any {
	switch node := node.(type) {
	case map[string]any:
		delete(node, "untrusted")
		for _, child := range node {
			withoutUntrusted(child)
		}
	case []any:
		for _, child := range node {
			withoutUntrusted(child)
		}
	}
	return node
}

func TestSellersTextIsOnlyUnderUntrusted(t *testing.T) {
	t.Parallel()
	session, ids := connect(t)
	for _, request := range [][2]string{
		{"search_resources", `{"query":"weather"}`}, {"list_resources", `{}`},
		{"get_resource", `{"id":"` + ids[0].String() + `"}`}, {"get_resource", `{"id":"` + ids[1].String() + `"}`},
	} {
		text, _ := call(t, session, request[0], request[1])
		var result any
		if err := json.Unmarshal([]byte(text), &result); err != nil || !strings.Contains(text, "Weather planted") || strings.ContainsAny(text, "\U000E0041\u202e\U000E0100") {
			t.Fatalf("%s: got %+q, %v", request, text, err)
		}
		if rest, _ := json.Marshal(withoutUntrusted(result)); strings.Contains(string(rest), planted) {
			t.Errorf("%s: outside untrusted is %s", request, rest)
		}
	}
}

func TestABatchIsRefused(t *testing.T) {
	t.Parallel()
	router := httpapi.NewRouter()
	mcpserver.Routes(router, nil, "test")
	const ping = `{"jsonrpc":"2.0","id":1,"method":"ping"}`
	for body, want := range map[string]int{ping: http.StatusOK, " \n[" + ping + "]": http.StatusBadRequest} {
		request, answer := httptest.NewRequest(http.MethodPost, "/mcp", strings.NewReader(body)), httptest.NewRecorder()
		request.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
		if router.ServeHTTP(answer, request); answer.Code != want {
			t.Errorf("%q: got %d %s", body, answer.Code, answer.Body)
		}
	}
}
