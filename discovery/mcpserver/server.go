// Package mcpserver lets agents search the Bazaar over the Model Context Protocol.
//
// It is read-only and keeps no sessions. What a seller wrote goes straight into
// a model's context here, so all of it sits under one key, named "untrusted".
package mcpserver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"sync"

	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/untrusted"
)

// Routes serves MCP's Streamable HTTP transport at /mcp.
func Routes(r gin.IRouter, catalog *discovery.Service, version string) {
	server := sync.OnceValue(func() *mcp.Server { return newServer(catalog, version) })
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server() }, &mcp.StreamableHTTPOptions{
		Stateless: true, JSONResponse: true, PropagateRequestCancellation: true,
		// The SDK's guard against DNS rebinding would refuse a reverse proxy on the same machine.
		// It is for private servers, and this one gives only what any web page may already read.
		DisableLocalhostProtection: true,
	})
	methods := []string{http.MethodPost, http.MethodGet, http.MethodDelete, http.MethodOptions}
	r.Match(methods, "/mcp", httpapi.AllowAnyOrigin, refuseBatches, gin.WrapH(handler))
}

func newServer(catalog *discovery.Service, version string) *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "souk", Title: "Souk Bazaar", Version: version}, &mcp.ServerOptions{
		Instructions: "Finds HTTP APIs and MCP tools that are paid per call with x402 on Stellar. " + untrusted.Notice,
		Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{}},
	})
	t := tools{catalog}
	addTool(server, "search_resources", t.search,
		"Search for paid APIs and tools by what they do. Queries work best in English. Filters are hard. "+
			"resources holds the close matches, and is empty if there is none. weakResources may be unrelated: read one before paying for it.")
	addTool(server, "list_resources", t.list, "List paid APIs and tools, oldest first.")
	addTool(server, "get_resource", t.get, "Fetch one listing in full: how to call it, its input schema and its payment options.")
	return server
}

// refuseBatches keeps hundreds of calls from passing the rate limit as one request.
// MCP dropped batches in 2025, but the SDK still takes them from clients that claim to be older.
func refuseBatches(c *gin.Context) {
	if c.Request.Method != http.MethodPost {
		return
	}
	body, err := httpapi.ReadBody(c)
	if err == nil && jsontext.Value(body).Kind() == '[' {
		err = httpapi.BadRequest("Send one JSON-RPC message in each request, not a batch.")
	}
	if err != nil {
		httpapi.Fail(c, err)
		return
	}
	c.Request.Body = io.NopCloser(bytes.NewReader(body))
}

func addTool[In, Out any](server *mcp.Server, name string, run func(context.Context, In) (Out, error), description string) {
	tool := &mcp.Tool{
		Name: name, Description: description + " " + untrusted.Notice,
		Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true, IdempotentHint: true},
	}
	mcp.AddTool(server, tool, func(ctx context.Context, _ *mcp.CallToolRequest, in In) (*mcp.CallToolResult, Out, error) {
		out, err := run(ctx, in)
		if _, refusal := errors.AsType[*httpapi.Error](err); err != nil && !refusal {
			slog.ErrorContext(ctx, "an MCP tool failed", "tool", name, "error", err)
			err = fmt.Errorf("%s: the request failed on our side", httpapi.CodeInternal)
		}
		return nil, out, err
	})
}
