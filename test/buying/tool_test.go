package buying

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/sdk/x402/x402mcp"
	"github.com/souk402/souk/test/harness"
	"github.com/souk402/souk/test/market"
)

// toolServer has tools that repeat their arguments once paid, and ask for payment in each of the ways that the catalog reads.
func (w *world) toolServer(t *testing.T, demand []byte) func(*http.Request) *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "seller"}, nil)
	add := func(name string, unpaid *mcp.CallToolResult, unpaidErr error) {
		server.AddTool(&mcp.Tool{Name: name, InputSchema: market.Object{"type": "object"}}, func(_ context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			result := &mcp.CallToolResult{StructuredContent: market.Object{"bought": call.Params.Arguments}, IsError: name == "broken"}
			if name == "behind_http" {
				return result, nil
			}
			receipt := w.settle(t, demand, market.JSON(call.Params.Meta[x402mcp.MetaPayment]))
			if !receipt.Success {
				return unpaid, unpaidErr
			}
			result.Meta = mcp.Meta{x402mcp.MetaPaymentResponse: receipt}
			return result, nil
		})
	}
	structured := &mcp.CallToolResult{IsError: true, StructuredContent: jsontext.Value(demand)}
	add("structured", structured, nil)
	add("broken", structured, nil)
	add("text", &mcp.CallToolResult{IsError: true, Content: []mcp.Content{&mcp.TextContent{Text: string(demand)}}}, nil)
	add("error", nil, &jsonrpc.Error{Code: http.StatusPaymentRequired, Message: "Payment required", Data: demand})
	add("behind_http", nil, nil)
	return func(*http.Request) *mcp.Server { return server }
}

func (w *world) paysTools(t *testing.T) {
	option := w.newOption()
	demand := demandFor(option)
	tools := w.toolServer(t, demand)
	streamable, routes := mcp.NewStreamableHTTPHandler(tools, nil), http.NewServeMux()
	var dropPayment atomic.Bool
	routes.HandleFunc("/mcp", func(rw http.ResponseWriter, r *http.Request) {
		body := harness.Must(io.ReadAll(r.Body))
		r.Body = io.NopCloser(bytes.NewReader(body))
		switch {
		case bytes.Contains(body, []byte(x402mcp.MetaPayment)) && dropPayment.CompareAndSwap(true, false):
			rw.Header().Set("Content-Type", "text/event-stream")
			_ = http.NewResponseController(rw).Flush()
			panic(http.ErrAbortHandler)
		case bytes.Contains(body, []byte("behind_http")) && r.Header.Get("X-Key") == "mine":
			w.paywall(t, demand, streamable.ServeHTTP)(rw, r)
		default:
			streamable.ServeHTTP(rw, r)
		}
	})
	routes.Handle("/sse", mcp.NewSSEHandler(tools, nil))
	shop := serve(t, routes)

	const paid, bought = "Paid 0.01 USDC", `"bought":{"n":1}`
	for _, tool := range []string{"structured", "text", "error", "behind_http"} {
		w.pay(t, 0, []string{shop + "/mcp", "--tool", tool, "-d", `{"n":1}`, "-H", "X-Key: mine"}, paid, bought)
	}
	w.pay(t, 0, []string{shop + "/sse", "--tool", "text", "-d", `{"n":1}`}, paid, bought)
	dropPayment.Store(true)
	w.pay(t, 0, []string{shop + "/mcp", "--tool", "text", "-d", `{"n":1}`}, paid, bought)
	w.pay(t, 1, []string{shop + "/mcp", "--tool", "broken"}, "the tool failed; 0.01 USDC was paid", `"isError":true`)
	w.pay(t, 1, []string{shop + "/mcp", "--tool", "absent"}, "the tool failed; nothing was paid", "unknown tool")
	w.pay(t, exitUsage, []string{shop + "/mcp", "--tool", "text", "-d", "[]"}, "a JSON object")

	const input = `{"example":{"n":1}}`
	w.pay(t, 0, []string{w.list(t, bazaar.Content{Resource: shop + "/mcp", Kind: bazaar.MCP, ToolName: "text"}, input, option)}, paid, bought)
	homeless := w.list(t, bazaar.Content{Resource: "mcp://tool/text", Kind: bazaar.MCP, ToolName: "text"}, input, option)
	w.pay(t, exitUsage, []string{homeless}, "--server")
	w.pay(t, 0, []string{homeless, "--server", shop + "/mcp", "-d", `{"n":2}`}, paid, `"bought":{"n":2}`)
	anothers := w.list(t, bazaar.Content{Resource: shop + "/mcp", Kind: bazaar.MCP, ToolName: "error"}, input, w.newOption())
	w.pay(t, 1, []string{anothers}, "the listing does not show")
	if got := w.Balance(w.USDC(), option.PayTo); got != 9*100_000 {
		t.Errorf("nine calls were paid for with %d", got)
	}
}
