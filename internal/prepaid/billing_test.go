package prepaid

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/prepaid/balances"
	"github.com/souk402/souk/internal/prepaid/mcpbilling"
)

const echoCall = `{"tool_name":"echo","input":{"n":9007199254740993}}`

func (w *world) put(path, bearer string, body any) answer {
	return w.send(http.MethodPut, mcpbilling.Path+path, bearer, body)
}

// openTool registers a server under a public name, with a tool "echo" at 2.5 cents.
func (w *world) openTool(protocol string, handler http.HandlerFunc) *user {
	server := httptest.NewTLSServer(handler)
	w.t.Cleanup(server.Close)
	w.t.Cleanup(w.billing.Close)
	w.config.Outbound.RootCAs.AddCert(server.Certificate())
	w.internet.Serve("example.com", server.Listener)
	seller := w.newUser(0)
	w.put("/provider", seller.provider, object{
		"name": "Echo Inc", "endpoint_url": "https://example.com/mcp", "protocol": protocol, "upstream_token": "open-sesame", "default_price_cents": 2.5,
	}).want(200)
	w.put("/tools/echo", seller.provider, "{}").want(200, `"price_cents":2.5`)
	return seller
}

func (w *world) call(u *user, body any, headers ...string) answer {
	return w.post(mcpbilling.ProxyPath, u.consumer, body, headers...)
}

func bareEcho(rw http.ResponseWriter, r *http.Request) {
	var request struct {
		ID     jsontext.Value `json:"id"`
		Params struct {
			Arguments jsontext.Value `json:"arguments"`
		} `json:"params"`
	}
	_ = json.UnmarshalRead(r.Body, &request)
	fmt.Fprintf(rw, `{"jsonrpc":"2.0","id":%s,"result":%s}`, request.ID, request.Params.Arguments)
}

func TestProxyBillsACallAndSignsForIt(t *testing.T) {
	w := newWorld(t)
	consumer, stranger := w.newUser(dollar), w.newUser(0)
	seller := w.openTool(mcpbilling.ProtocolJSONRPC, func(rw http.ResponseWriter, r *http.Request) {
		body := must(io.ReadAll(r.Body))
		if r.Header.Get("X-Bazaar-Consumer") != consumer.address || r.Header.Get("X-Bazaar-Tool") != "echo" || r.Header.Get("Authorization") != "Bearer open-sesame" ||
			!bytes.Contains(body, []byte(`"method":"tools/call"`)) || !bytes.Contains(body, []byte(`"name":"echo"`)) {
			t.Errorf("the provider got %v %s", r.Header, body)
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		bareEcho(rw, r)
	})

	got := w.call(consumer, echoCall).want(200, `"result":{"n":9007199254740993}`, `"tool":"echo"`, `"provider":"Echo Inc"`, `"cost_cents":2.5`, `"cost":"$0.0250"`,
		`"remaining_balance_cents":97.5`, `"receipt_persisted":true`, `"cost_microcents":25000`, `"verify_url":"`+w.url+`/verify"`)
	id := got.text("meta", "receipt", "receipt_id")
	got.wantHeaders("X-Bazaar-Cost", "2.5", "X-Bazaar-Provider", "Echo Inc", "X-Bazaar-Tool", "echo", "X-Bazaar-Receipt", id, "X-Bazaar-Retried", "",
		"X-Bazaar-Latency", fmt.Sprint(got.at("meta", "latency_ms")))
	w.wantBalance(seller, 25*cent/10)
	w.get(mcpbilling.Path+"/balance", consumer.consumer).want(200, `"balance_cents":97.5`, `"balance_microcents":975000`)

	receipt := got.at("meta", "receipt").(object)
	w.post(mcpbilling.VerifyPath, "", receipt).want(200, `"valid":true`, `"reason":"ok"`)
	w.post(mcpbilling.VerifyPath, "", object{"receipt": receipt}).want(200, `"valid":true`)
	receipt["cost_microcents"] = 1
	w.post(mcpbilling.VerifyPath, "", receipt).want(200, `"valid":false`, "signature_mismatch")
	w.post(mcpbilling.VerifyPath, "", "{").want(400, `"error":true`, `"code":"BAD_REQUEST"`)
	if empty := w.get(mcpbilling.VerifyPath+"?receipt_id="+id, "").want(405); len(empty.body) > 0 {
		t.Errorf("got %s", empty.body)
	}
	w.get("/verify", "").want(200, "Verify a receipt")
	w.post("/verify", "", "{}").want(400, `"isValid":false`)

	stored := mcpbilling.Path + "/receipts/" + id
	w.get(stored, consumer.consumer).want(200, `"valid":true`, `"created_at"`, got.text("meta", "receipt", "signature"))
	w.get(stored, seller.provider).want(200, `"valid":true`)
	w.get(stored, stranger.consumer).want(404)
	w.get(stored, "").want(401, `"code":"UNAUTHORIZED"`, `"docs"`)
	w.get(mcpbilling.Path+"/receipts", seller.provider).want(200, id)
	w.get(mcpbilling.Path+"/receipts?before="+id, seller.provider).want(200, `"receipts":[]`)
	w.get(mcpbilling.Path+"/receipts", stranger.provider).want(200, `"receipts":[]`)
	w.exec(`UPDATE prepaid_receipts SET cost = 1`)
	w.get(stored, consumer.consumer).want(200, `"valid":false`)

	toolID := w.put("/tools/alias", seller.provider, object{"upstream_name": "echo", "price_cents_override": 0}).want(200).text("tool_id")
	w.call(consumer, object{"tool_id": toolID, "tool_name": "echo", "input": object{}}).want(200, `"tool":"alias"`, `"cost":"Free"`, `"cost_microcents":0`)
	w.get(mcpbilling.Path+"/tools?after=alias", "").want(200, `{"tools":[{"tool_id":"`+receipt["tool_id"].(string))
	w.wantBalance(consumer, dollar-25*cent/10)
}

func TestProxyRefusesBeforeCalling(t *testing.T) {
	w := newWorld(t)
	seller := w.openTool(mcpbilling.ProtocolJSONRPC, func(http.ResponseWriter, *http.Request) { t.Error("the provider was called") })
	consumer := w.newUser(2 * cent)
	w.put("/tools/retired", seller.provider, object{"active": false}).want(200)
	w.put("/tools/dear", seller.provider, object{"price_cents_override": 101}).want(200)
	for body, want := range map[string][]string{
		`{`:                                  {"400", "BAD_REQUEST"},
		`{"input":{}}`:                       {"422", "VALIDATION_ERROR"},
		`{"tool_name":"echo"}`:               {"422", "input"},
		`{"tool_name":7,"input":{}}`:         {"422", "/tool_name"},
		`{"tool_name":"echo","input":"hi"}`:  {"422", "input"},
		`{"tool_name":"\u0000","input":{}}`:  {"404", "NOT_FOUND"},
		`{"tool_name":"retired","input":{}}`: {"404", "NOT_FOUND"},
		`{"tool_name":"dear","input":{}}`:    {"402", mcpbilling.CodePriceAboveLimit},
		echoCall:                             {"402", `"code":"INSUFFICIENT_FUNDS"`, `"cost_cents":2.5`, `"balance_cents":2`},

		`{"tool_id":"7","tool_name":"echo","input":{}}`:        {"404", "NOT_FOUND"},
		`{"tool_name":"echo","input":{},"max_cost_cents":2}`:   {"402", mcpbilling.CodePriceAboveLimit},
		`{"tool_name":"dear","input":{},"max_cost_cents":101}`: {"402", "INSUFFICIENT_FUNDS"},
	} {
		w.call(consumer, body).want(must(strconv.Atoi(want[0])), append(want[1:], `"error":true`, `"message":`)...)
	}
	w.call(consumer, echoCall, keyHeader, "").want(400, "Idempotency-Key")
	w.call(consumer, echoCall, keyHeader, strings.Repeat("k", 129)).want(400, "Idempotency-Key")
	w.put("/provider", seller.provider, object{"name": "Echo", "endpoint_url": "https://example.com", "active": false}).want(200)
	w.call(consumer, echoCall).want(503, `"code":"UNAVAILABLE"`)
	w.wantBalance(consumer, 2*cent)
}

func TestFailedCallsCostNothing(t *testing.T) {
	w := newWorld(t)
	var reply atomic.Pointer[http.HandlerFunc]
	var calls atomic.Int32
	w.openTool(mcpbilling.ProtocolJSONRPC, func(rw http.ResponseWriter, r *http.Request) { calls.Add(1); (*reply.Load())(rw, r) })
	consumer := w.newUser(dollar)
	for _, tt := range []struct {
		status      int
		body, shown string
		calls       int32
	}{
		{200, `{"jsonrpc":"2.0","id":1,"error":{"code":-32602,"message":"no such city"}}`, "no such city", 1},
		{200, `{"jsonrpc":"2.0","id":1,"result":{"isError":true,"content":[{"type":"text","text":"too cloudy"}]}}`, "too cloudy", 1},
		{200, `<html>`, "not a JSON-RPC response", 1},
		{200, `{"ok":tr`, "not a JSON-RPC response", 1},
		{200, `null`, "not a JSON-RPC response", 1},
		{200, `{"isError":true,"content":"too windy"}`, "too windy", 1},
		{200, `{"error":"too foggy"}`, "too foggy", 1},
		{200, `{"result":"` + strings.Repeat("x", 4<<20) + `"}`, "bytes", 1},
		{302, `{"result":{}}`, "HTTP 302", 1},
		{429, `{"result":{}}`, "HTTP 429", 1},
		{503, `{"result":{}}`, "HTTP 503", 2},
	} {
		calls.Store(0)
		reply.Store(new(http.HandlerFunc(func(rw http.ResponseWriter, _ *http.Request) {
			rw.Header().Set("Location", "/elsewhere")
			rw.WriteHeader(tt.status)
			_, _ = io.WriteString(rw, tt.body)
		})))
		w.call(consumer, echoCall, keyHeader, "same").want(502, `"code":"PROVIDER_ERROR"`, tt.shown, `"cost_cents":0`, `"tool":"echo"`, `"latency_ms"`).
			wantHeaders("X-Bazaar-Cost", "0", "X-Bazaar-Tool", "echo", "X-Bazaar-Receipt", "")
		if calls.Load() != tt.calls {
			t.Errorf("%s: %d calls, want %d", tt.shown, calls.Load(), tt.calls)
		}
	}
	w.wantBalance(consumer, dollar)

	calls.Store(0)
	reply.Store(new(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if calls.Load() == 1 {
			rw.WriteHeader(http.StatusBadGateway)
			return
		}
		bareEcho(rw, r)
	})))
	w.call(consumer, echoCall, keyHeader, "same").want(200).wantHeaders("X-Bazaar-Retried", "true")
	if receipts := w.count(`SELECT count(*) FROM prepaid_receipts`); receipts != 1 {
		t.Errorf("%d receipts", receipts)
	}
}

func TestSilentProviderTimesOut(t *testing.T) {
	for _, protocol := range []string{mcpbilling.ProtocolJSONRPC, mcpbilling.ProtocolMCP} {
		t.Run(protocol, func(t *testing.T) {
			w := newWorld(t, func(w *world) { w.config.Outbound.Timeout = 200 * time.Millisecond })
			w.openTool(protocol, func(_ http.ResponseWriter, r *http.Request) {
				_, _ = io.Copy(io.Discard, r.Body)
				<-r.Context().Done()
			})
			consumer := w.newUser(dollar)
			w.call(consumer, echoCall).want(504, `"code":"PROXY_TIMEOUT"`, `"cost_cents":0`)
			w.wantBalance(consumer, dollar)
		})
	}
}

func TestPriceIsHeldWhileTheToolWorks(t *testing.T) {
	w := newWorld(t)
	var calls atomic.Int32
	proceed := make(chan struct{})
	w.openTool(mcpbilling.ProtocolJSONRPC, func(rw http.ResponseWriter, r *http.Request) { calls.Add(1); <-proceed; bareEcho(rw, r) })
	consumer := w.newUser(4 * cent)

	// The first caller hangs up while the tool works.
	ctx, hangUp := context.WithCancel(t.Context())
	req := must(http.NewRequestWithContext(ctx, http.MethodPost, w.url+mcpbilling.ProxyPath, strings.NewReader(echoCall)))
	req.Header = http.Header{"Content-Type": {"application/json"}, "X-Api-Key": {consumer.consumer}, keyHeader: {"first"}}
	var first sync.WaitGroup
	first.Go(func() {
		if resp, err := http.DefaultClient.Do(req); err == nil {
			_ = resp.Body.Close()
			t.Error("answered too soon")
		}
	})
	waitfor.True(t, "the call", func() bool { return calls.Load() == 1 })
	w.get("/api/v1/prepaid/account", consumer.consumer).want(200, `"available":"0.015"`, `"held":"0.025"`)
	w.call(consumer, echoCall).want(402)
	w.call(consumer, echoCall, keyHeader, "first").want(409, "IDEMPOTENCY_IN_PROGRESS")
	w.check(balances.ReleaseExpired(t.Context(), w.db))
	w.call(consumer, echoCall).want(402)
	hangUp()
	first.Wait()
	close(proceed)

	var replay answer
	waitfor.True(t, "the result", func() bool { replay = w.call(consumer, echoCall, keyHeader, "first"); return replay.status != 409 })
	replay.want(200, "9007199254740993").wantHeaders("X-Bazaar-Idempotent-Replay", "true", "X-Bazaar-Cost", "2.5", "X-Bazaar-Receipt", replay.text("meta", "receipt", "receipt_id"))
	w.call(consumer, echoCall, keyHeader, "first").want(200, string(replay.body))
	w.call(consumer, `{"tool_name":"echo","input":{}}`, keyHeader, "first").want(409, "IDEMPOTENCY_MISMATCH")
	if w.wantBalance(consumer, 15*cent/10); calls.Load() != 1 {
		t.Errorf("%d calls", calls.Load())
	}
}

func TestNoDebitWithoutItsReceipt(t *testing.T) {
	w := newWorld(t)
	w.openTool(mcpbilling.ProtocolJSONRPC, bareEcho)
	consumer := w.newUser(dollar)
	w.exec(`ALTER TABLE prepaid_receipts ADD CHECK (false)`)
	if got := w.call(consumer, echoCall).want(500); got.at("result") != nil {
		t.Errorf("got %s", got.body)
	}
	w.wantBalance(consumer, dollar)
}

func TestProxyCallsOfficialServers(t *testing.T) {
	for name, tt := range map[string]struct {
		options  mcp.StreamableHTTPOptions
		versions []string
	}{
		"sessions and streams": {},
		"sessions and JSON":    {options: mcp.StreamableHTTPOptions{JSONResponse: true}, versions: []string{"2025-06-18"}},
		"stateless, 2026 only": {options: mcp.StreamableHTTPOptions{Stateless: true}, versions: []string{"2026-07-28"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			var mu sync.Mutex
			var sessions []string
			server := mcp.NewServer(&mcp.Implementation{Name: "echo"}, &mcp.ServerOptions{SupportedProtocolVersions: tt.versions})
			server.AddTool(&mcp.Tool{Name: "echo", InputSchema: object{"type": "object"}}, func(_ context.Context, r *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
				mu.Lock()
				defer mu.Unlock()
				sessions = append(sessions, r.Session.ID())
				if bytes.Contains(r.Params.Arguments, []byte("crash")) {
					return nil, errors.New("crashed")
				}
				return &mcp.CallToolResult{StructuredContent: r.Params.Arguments, IsError: bytes.Contains(r.Params.Arguments, []byte("fail"))}, nil
			})
			tt.options.DisableLocalhostProtection = true
			handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &tt.options)
			seller := w.openTool(mcpbilling.ProtocolMCP, func(rw http.ResponseWriter, r *http.Request) {
				if r.Header.Get("Authorization") != "Bearer open-sesame" {
					t.Errorf("a %s came without the token", r.Method)
				}
				handler.ServeHTTP(rw, r)
			})
			first, second := w.newUser(dollar), w.newUser(dollar)

			for _, consumer := range []*user{first, first, second} {
				w.call(consumer, echoCall).want(200, `"structuredContent":{"n":9007199254740993}`, `"cost_cents":2.5`)
			}
			mu.Lock()
			if !tt.options.Stateless && (sessions[0] != sessions[1] || sessions[1] == sessions[2]) {
				t.Errorf("sessions %v: each consumer should keep one of its own", sessions)
			}
			mu.Unlock()
			w.call(first, `{"tool_name":"echo","input":{"do":"fail"}}`).want(502, `"isError":true`)
			w.call(first, `{"tool_name":"echo","input":{"do":"crash"}}`).want(502, "PROVIDER_ERROR")

			for _, session := range slices.Collect(server.Sessions()) {
				_ = session.Close()
			}
			if answers := together(4, func() answer { return w.call(first, echoCall) }); tally(answers, 200, "structuredContent") != 4 {
				t.Errorf("after the server forgot its sessions: %s", answers[0].body)
			}
			w.wantBalance(seller, 7*25*cent/10)
		})
	}
}

func TestProviderEndpointsPassTheGuard(t *testing.T) {
	w := newWorld(t)
	seller, rival, consumer := w.newUser(0), w.newUser(0), w.newUser(dollar)
	w.put("/tools/echo", seller.provider, "{}").want(404, "Register the provider first")
	for _, endpoint := range []string{"https://10.0.0.7/", "https://db.internal/", "http://localhost/", "https://0x7f.1/", "http://example.com/", "https://a:b@example.com/", ""} {
		w.put("/provider", seller.provider, object{"name": "Echo", "endpoint_url": endpoint}).want(422, "endpoint_url")
	}
	for member, value := range (object{"name": "a\r\nb", "price_cents": 1, "default_price_cents": -1, "protocol": "grpc"}) {
		w.put("/provider", seller.provider, object{"name": "Echo", "endpoint_url": "https://example.com", member: value}).want(422, member)
	}
	for _, u := range []*user{seller, rival} {
		w.put("/provider", u.provider, object{"name": "Echo", "endpoint_url": "https://rebound.example.com/secret-path", "default_price_cents": 1}).want(200)
	}
	w.put("/tools/echo", seller.provider, object{"price_cents_override": 0.00001}).want(422)
	w.put("/tools/echo", seller.provider, "{}").want(200)
	w.put("/tools/echo", rival.provider, "{}").want(409, mcpbilling.CodeToolNameTaken)

	w.internet.Answer("rebound.example.com", netip.MustParseAddr("10.0.0.7"))
	refused := w.call(consumer, echoCall).want(502, "could not be reached")
	if bytes.Contains(refused.body, []byte("secret-path")) || len(w.internet.Dialled()) > 0 {
		t.Errorf("answered %s and dialled %v", refused.body, w.internet.Dialled())
	}
	w.wantBalance(consumer, dollar)
}

func TestMetering(t *testing.T) {
	w := newWorld(t)
	seller := w.openTool(mcpbilling.ProtocolJSONRPC, bareEcho)
	consumer, other := w.newUser(dollar), w.newUser(dollar)
	meter := func(key, members string, headers ...string) answer {
		return w.post(mcpbilling.Path+"/meter", key, `{"tool_name":"echo"`+members+`}`, headers...)
	}
	forConsumer := `,"agent_id":"` + consumer.address + `"`

	const usage = `,"duration_ms":42,"input_tokens":7,"metadata":{"note":"\u0000"}`
	own := meter(consumer.consumer, usage, keyHeader, "k").want(201, `"metered":true`, `"cost_microcents":25000`, `"cost_cents":2.5`, `"status":"success"`)
	meter(consumer.consumer, usage, keyHeader, "k").want(201, string(own.body))
	w.get(own.text("receipt", "verify_url"), seller.provider).want(200, `"valid":true`, `"duration_ms":42`, `"input_tokens":7`)
	w.post(mcpbilling.VerifyPath, "", own.at("receipt")).want(200, `"valid":true`)

	meter(other.consumer, forConsumer).want(403)
	meter(other.provider, forConsumer).want(403, "own tools")
	meter(consumer.consumer, `,"status":"error"`).want(403)
	meter(seller.provider, "").want(422, "agent_id")
	for _, mistyped := range []string{`"status":"rate_limited"`, `"duration_ms":"42"`, `"duration_ms":-1`, `"input_tokens":1.5`, `"metadata":[]`} {
		meter(consumer.consumer, ","+mistyped).want(422, "VALIDATION_ERROR")
	}

	meter(seller.provider, forConsumer).want(403, mcpbilling.CodeAllowanceExceeded)
	meter(seller.provider, forConsumer+`,"status":"error"`).want(403, mcpbilling.CodeAllowanceExceeded)
	w.put("/allowances/"+other.address, consumer.consumer, object{"remaining_cents": 8}).want(404)
	w.put("/allowances/"+seller.address, consumer.consumer, object{"remaining_cents": 8}).want(200)
	meter(seller.provider, forConsumer+`,"status":"timeout"`).want(201, `"cost_cents":0`, `"cost_microcents":0`)
	if answers := together(8, func() answer { return meter(seller.provider, forConsumer) }); tally(answers, 201, "") != 3 || tally(answers, 403, "") != 5 {
		t.Errorf("an allowance of 8 cents paid for %d calls at 2.5", tally(answers, 201, ""))
	}
	w.wantBalance(consumer, 90*cent)
	w.wantBalance(other, dollar)
}

func TestConsumerMetersAnUnknownToolAtNoCost(t *testing.T) {
	w := newWorld(t)
	consumer, other := w.newUser(0), w.newUser(0)
	meter := func(key string, event object) answer { return w.post(mcpbilling.Path+"/meter", key, event) }
	for toolID, event := range map[string]object{
		"unknown":                              {"tool_name": "my own/tool"},
		"local-7":                              {"tool_id": "local-7"},
		"b0771337-b070-4000-b001-000000000001": {"tool_id": "b0771337-b070-4000-b001-000000000001", "tool_name": "gone"},
	} {
		named := []string{`"tool_id":"` + toolID + `"`, `"provider_id":"unknown"`, `"cost_microcents":0`}
		got := meter(consumer.consumer, event).want(201, append(named, `"metered":true`, `"cost_cents":0`)...)
		w.post(mcpbilling.VerifyPath, "", got.at("receipt")).want(200, `"valid":true`)
		w.get(got.text("receipt", "verify_url"), "").want(200, append(named, `"valid":true`)...)
		w.get(mcpbilling.Path+"/receipts", consumer.consumer).want(200, named...)
	}
	for _, event := range []object{{}, {"tool_id": "a|b"}, {"tool_id": "\x00"}, {"tool_name": "\x00"}, {"tool_name": strings.Repeat("x", 129)}} {
		meter(consumer.consumer, event).want(422, "VALIDATION_ERROR")
	}
	meter(other.consumer, object{"tool_name": "mine", "agent_id": consumer.address}).want(403)
	meter(other.provider, object{"tool_name": "mine", "agent_id": consumer.address}).want(404)
	w.wantBalance(consumer, 0)
}

func TestVerifyURLOpensItsOwnReceiptWithoutAKey(t *testing.T) {
	w := newWorld(t)
	w.openTool(mcpbilling.ProtocolJSONRPC, bareEcho)
	consumer, stranger := w.newUser(dollar), w.newUser(0)
	meter := func() answer {
		return w.post(mcpbilling.Path+"/meter", consumer.consumer, `{"tool_name":"echo","metadata":{"note":"private"}}`).want(201)
	}
	first := meter()
	link := first.text("receipt", "verify_url")
	for _, key := range []string{"", stranger.consumer} {
		if got := w.get(link, key).want(200, `"valid":true`, `"cost_microcents":25000`); bytes.Contains(got.body, []byte("private")) {
			t.Errorf("a stranger read the metadata: %s", got.body)
		}
	}
	w.get(link, consumer.consumer).want(200, "private")

	byID, _, _ := strings.Cut(link, "?")
	_, othersQuery, _ := strings.Cut(meter().text("receipt", "verify_url"), "?")
	w.get(byID, "").want(401)
	w.get(byID+"?secret=", "").want(401)
	for _, wrong := range []string{byID + "?" + othersQuery, byID + "?secret=" + first.text("receipt", "signature"), link[:len(link)-1]} {
		w.get(wrong, "").want(404)
		w.get(wrong, stranger.consumer).want(404)
	}
}
