package origincheck_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/origincheck"
	"github.com/souk402/souk/test/market"
)

func returning(result *mcp.CallToolResult, err error) mcp.ToolHandler {
	return func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) { return result, err }
}

func failingWith(text string) *mcp.CallToolResult {
	return &mcp.CallToolResult{IsError: true, Content: []mcp.Content{&mcp.TextContent{Text: text}}}
}

func paywall(tool *goods) mcp.ToolHandler {
	return returning(&mcp.CallToolResult{IsError: true, StructuredContent: tool.Demand()}, nil)
}

// toolServer lists two tools a page, with the paid one after as many others.
func toolServer(others int, handler mcp.ToolHandler) func(*http.Request) *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "seller", Version: "1"}, &mcp.ServerOptions{PageSize: 2})
	for i := range others {
		server.AddTool(&mcp.Tool{Name: fmt.Sprint("a", i), InputSchema: object{"type": "object"}}, returning(&mcp.CallToolResult{}, nil))
	}
	if handler != nil {
		server.AddTool(&mcp.Tool{Name: "weather", InputSchema: object{"type": "object"}}, handler)
	}
	return func(*http.Request) *mcp.Server { return server }
}

func streamable(others int, handler mcp.ToolHandler) http.Handler {
	return mcp.NewStreamableHTTPHandler(toolServer(others, handler), &mcp.StreamableHTTPOptions{DisableLocalhostProtection: true})
}

// withCallStatus answers tools/call with an HTTP status of its own, as some servers do to demand payment.
func withCallStatus(status int, handler mcp.ToolHandler) http.HandlerFunc {
	server := mcp.NewStreamableHTTPHandler(toolServer(0, handler), &mcp.StreamableHTTPOptions{DisableLocalhostProtection: true, JSONResponse: true, Stateless: true})
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Mcp-Method") == "tools/call" {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(status)
		}
		server.ServeHTTP(w, r)
	}
}

func TestAToolThatAsksForMoreInputIsCalledOnceAndNotJudgedFree(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop := m.Shop()
	var calls atomic.Int64
	server := toolServer(0, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		calls.Add(1)
		return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{}}, nil
	})
	shop.Set("/mcp", mcp.NewStreamableHTTPHandler(server, &mcp.StreamableHTTPOptions{DisableLocalhostProtection: true, Stateless: true}))
	listing := m.Expect(m.Buy(market.NewTool(shop.URL("/mcp"), "weather", market.Account())).ListingID, bazaar.Published, bySale)
	if expectCheck(t, listing.Check, bazaar.Unreachable, origincheck.CodeToolInconclusive, ""); calls.Load() != 1 {
		t.Errorf("the tool was called %d times", calls.Load())
	}
}

func TestPlantedToolsThatFillAQuotaKeepOutNoToolThatItsServerConfirms(t *testing.T) {
	t.Parallel()
	for _, quotas := range []bazaar.Quotas{{PerOwner: 2, PerPayer: 9, Total: 9}, {PerOwner: 9, PerPayer: 9, Total: 2}} {
		m := market.Open(t, func(s *market.Settings) { s.Quotas = quotas })
		shop, seller := m.Shop(), market.Account()
		shop.Set("/down", market.Status(http.StatusServiceUnavailable))
		plant := func(name string) bazaar.Outcome { return m.Buy(market.NewTool(shop.URL("/down"), name, seller)) }
		m.Expect(plant("a").ListingID, bazaar.Published, bySale)
		m.Expect(plant("b").ListingID, bazaar.Published, bySale)
		overflow := plant("c")
		if listing := m.Expect(overflow.ListingID, bazaar.Pending, bySale); overflow.Code != bazaar.CodeAwaitingOrigin || !listing.ContentWithheld {
			t.Errorf("a tool past the quota got %+v, and is %+v", overflow, listing)
		}

		genuine := market.NewTool(shop.URL("/mcp"), "weather", seller)
		shop.Set("/mcp", streamable(0, paywall(genuine)))
		m.Expect(m.Buy(genuine).ListingID, bazaar.Published, bySale, byOrigin)
		for _, wait := range retries {
			m.Advance(wait)
		}
		m.Expect(overflow.ListingID, bazaar.Quarantined, bySale, byQuarantine)
	}
}

func TestAToolsOwnDemandReplacesWhatTheBuyerSaid(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop, seller := m.Shop(), market.Account()
	// Stock servers give this URL whatever their own.
	honest := market.NewTool("mcp://tool/weather", "weather", seller)
	demand := market.JSON(honest.Demand())
	sse := mcp.NewSSEHandler(toolServer(0, paywall(honest)), &mcp.SSEOptions{DisableLocalhostProtection: true})
	for name, server := range map[string]http.Handler{
		"structured":     streamable(0, paywall(honest)),
		"text":           streamable(0, returning(failingWith(string(demand)), nil)),
		"error-data":     streamable(0, returning(nil, &jsonrpc.Error{Code: 402, Message: "Pay", Data: []byte(demand)})),
		"error-nested":   streamable(0, returning(nil, &jsonrpc.Error{Code: -32042, Message: "Pay", Data: []byte(market.JSON(object{"x402": demand}))})),
		"error-in-402":   withCallStatus(http.StatusPaymentRequired, returning(nil, &jsonrpc.Error{Code: 402, Message: "Pay", Data: []byte(demand)})),
		"tenth-page":     streamable(19, paywall(honest)),
		"sse":            sse,
		"undeclared-sse": sse,
	} {
		shop.Set("/"+name, server)
		outcome := m.Buy(market.NewTool(shop.URL("/"+name), "weather", seller).Described("Forged").With(func(g *goods) {
			if name == "sse" {
				g.Input["transport"] = "sse"
			}
		}))
		listing := m.Expect(outcome.ListingID, bazaar.Published, bySale, byOrigin)
		if outcome.Code != bazaar.CodeCataloged || listing.Trust != bazaar.OriginVerified || listing.Content.Description != "Current weather" ||
			listing.Content.Resource != shop.URL("/"+name) {
			t.Errorf("%s: %+v became %+v", name, outcome, listing)
		}
	}
	calls := 0
	for _, r := range shop.Seen("/structured") {
		calls += strings.Count(r.Body, `"method":"tools/call"`)
	}
	if calls != 1 {
		t.Errorf("the tool was called %d times", calls)
	}
	if report := dryRun(m, origincheck.Request{URL: shop.URL("/text"), ToolName: "weather"}); report.Result != bazaar.Confirmed {
		t.Errorf("the dry run is %+v", report)
	}
}

func TestADenialWithdrawsAToolAndSilenceLeavesIt(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop, seller := m.Shop(), market.Account()
	tool := market.NewTool("mcp://tool/weather", "weather", seller)
	elsewhere := m.Shop()
	for i, tt := range []struct {
		server http.Handler
		result bazaar.Result
		code   bazaar.Code
	}{
		{streamable(3, nil), bazaar.Refused, origincheck.CodeToolNotListed},
		{streamable(0, returning(&mcp.CallToolResult{}, nil)), bazaar.Refused, origincheck.CodeNoPaymentAsked},
		{streamable(0, paywall(tool.PaidTo(market.Account()))), bazaar.Refused, rules.CodeOwnerNotNamed},
		{market.Status(http.StatusNotFound), bazaar.Refused, origincheck.CodeGone},
		{market.Status(http.StatusUnauthorized), bazaar.Unreachable, origincheck.CodeToolInconclusive},
		{market.Text("<html>"), bazaar.Unreachable, origincheck.CodeToolInconclusive},
		{streamable(20, paywall(tool)), bazaar.Unreachable, origincheck.CodeToolInconclusive},
		{streamable(0, returning(failingWith("city is required"), nil)), bazaar.Unreachable, origincheck.CodeToolInconclusive},
		{streamable(0, paywall(tool.Described(strings.Repeat("x", 64<<10)))), bazaar.Unreachable, origincheck.CodeToolInconclusive},
		{http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method != http.MethodGet {
				w.WriteHeader(http.StatusMethodNotAllowed)
				return
			}
			w.Header().Set("Content-Type", "text/event-stream")
			fmt.Fprintf(w, "event: endpoint\ndata: %s\n\n", elsewhere.URL("/messages"))
		}), bazaar.Unreachable, origincheck.CodeToolInconclusive},
	} {
		path := fmt.Sprint("/", i)
		shop.Set(path, tt.server)
		listing := m.Listing(m.Buy(market.NewTool(shop.URL(path), "weather", seller)).ListingID)
		expectCheck(t, listing.Check, tt.result, tt.code, "")
		if denied := tt.result == bazaar.Refused; (listing.State == bazaar.Quarantined) != denied || listing.ContentWithheld != denied || listing.Trust != bazaar.Settled {
			t.Errorf("case %d is %+v", i, listing)
		}
	}
	for range 7 {
		m.Advance(day)
	}
	if published := m.Count(`listings WHERE state = 'published' AND version = 1`); published != 6 || len(elsewhere.Seen("/")) != 0 {
		t.Errorf("after a week of silence %d of 6 tools stand, and another host got %d requests", published, len(elsewhere.Seen("/")))
	}
}

func TestAServerThatCutsItsAnswerShortLearnsNoAddressOfOurs(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop := m.Shop()
	shop.Set("/mcp", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 9\r\n\r\n{")
		_ = conn.(*net.TCPConn).SetLinger(0) // so that closing resets it
	}))
	report := dryRun(m, origincheck.Request{URL: "http://" + shop.Name + "/mcp", ToolName: "weather"})
	if report.Result != bazaar.Unreachable || strings.Contains(report.Reason, "127.0.0.1") {
		t.Errorf("the dry run is %+v", report.Check)
	}
}

func TestADryRunPrefersTheConfirmedExampleToAStrangers(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop := m.Shop()
	genuine := market.NewTool(shop.URL("/mcp"), "weather", market.Account())
	shop.Set("/mcp", streamable(0, paywall(genuine)))
	m.Expect(m.Buy(genuine.PaidTo(market.Account()).With(func(g *goods) { g.Input["transport"] = "sse" })).ListingID, bazaar.Published, bySale)
	m.Skip(time.Second)
	m.Buy(genuine)
	report := dryRun(m, origincheck.Request{URL: genuine.URL(), ToolName: "weather"})
	expectCheck(t, &report.Check, bazaar.Confirmed, "", "")
}

func TestALaterPaymentsExampleConfirmsAToolAndNoneCanUndoIt(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop := m.Shop()
	bare := market.NewTool(shop.URL("/mcp"), "weather", market.Account())
	whole := bare.With(func(g *goods) { g.Input["example"] = object{"city": "Oslo"} })
	shop.Set("/mcp", streamable(0, func(ctx context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		switch string(call.Params.Arguments) {
		case `{"city":"Oslo"}`:
			return paywall(whole)(ctx, call)
		case `{"city":"Free"}`:
			return &mcp.CallToolResult{}, nil
		}
		return failingWith("city is required"), nil
	}))
	id := m.Buy(bare).ListingID
	m.Expect(id, bazaar.Published, bySale)
	m.Buy(whole)
	m.Buy(bare.With(func(g *goods) { g.Input["example"] = object{"city": "Free"} }))
	m.Advance(6 * time.Hour)
	expectCheck(t, m.Expect(id, bazaar.Published, bySale, byOrigin).Check, bazaar.Confirmed, "", "")
}
