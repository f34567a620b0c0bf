// Package x402mcp reaches paid MCP tools, and knows where x402's messages travel in a call.
package x402mcp

import (
	"context"
	"errors"
	"net/http"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk402/souk/sdk/x402"
)

// The keys in _meta.
const (
	MetaPayment         = "x402/payment"          // of a call: x402.Payload
	MetaPaymentResponse = "x402/payment-response" // of a result: x402.SettleResponse
)

// MaxDemandBytes bounds a tool's demand for payment.
const MaxDemandBytes = 64 << 10

// codePaymentRequired is the JSON-RPC error that servers put a demand in, besides 402.
const codePaymentRequired = -32042

// Connect opens a session over the transport that a tool declares. With none, it falls back from Streamable
// HTTP to SSE as MCP clients do, by the status of the client's last exchange, which the SDK does not report.
func Connect(ctx context.Context, client *http.Client, clientName, url, transport string, lastStatus func() int) (*mcp.ClientSession, error) {
	caller := mcp.NewClient(&mcp.Implementation{Name: clientName, Version: "1"}, &mcp.ClientOptions{
		// By default the SDK offers roots, and calls a tool again for as long as it asks for more input.
		Capabilities: &mcp.ClientCapabilities{}, MultiRoundTrip: &mcp.MultiRoundTripOptions{Disabled: true},
	})
	if transport != "sse" {
		streamable := &mcp.StreamableClientTransport{Endpoint: url, HTTPClient: client, MaxRetries: -1, DisableStandaloneSSE: true}
		session, err := caller.Connect(ctx, streamable, nil)
		status := lastStatus()
		legacy := status == http.StatusBadRequest || status == http.StatusNotFound || status == http.StatusMethodNotAllowed
		if err == nil || transport != "" || !legacy {
			return session, err
		}
	}
	return caller.Connect(ctx, &mcp.SSEClientTransport{Endpoint: url, HTTPClient: client}, nil)
}

// FindDemand returns the JSON of the demand for payment in what a tool call
// returned, wherever servers put one, or nil if there is none.
func FindDemand(result *mcp.CallToolResult, err error) []byte {
	var places [][]byte
	switch wireErr, ok := errors.AsType[*jsonrpc.Error](err); {
	case ok && (wireErr.Code == codePaymentRequired || wireErr.Code == http.StatusPaymentRequired):
		var nested struct {
			Demand jsontext.Value `json:"x402"`
		}
		_ = json.Unmarshal(wireErr.Data, &nested, x402.Lenient) // then there is nothing in that place
		places = [][]byte{wireErr.Data, nested.Demand}
	case err == nil && result.IsError:
		structured, _ := json.Marshal(result.StructuredContent, json.Deterministic(true))
		places = [][]byte{structured, firstText(result.Content)}
	}
	for _, place := range places {
		var demand struct {
			Accepts jsontext.Value `json:"accepts"`
		}
		if len(place) <= MaxDemandBytes && json.Unmarshal(place, &demand, x402.Lenient) == nil && len(demand.Accepts) > 0 {
			return place
		}
	}
	return nil
}

func firstText(content []mcp.Content) []byte {
	for _, item := range content {
		if text, ok := item.(*mcp.TextContent); ok {
			return []byte(text.Text)
		}
	}
	return nil
}
