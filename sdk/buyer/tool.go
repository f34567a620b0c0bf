package buyer

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/sdk/x402/x402mcp"
)

// A Tool names one of an MCP server's tools.
type Tool struct {
	Name string `json:"name"`
	// Transport is "streamable-http" or "sse". Without one, both are tried, as MCP clients do.
	Transport string `json:"transport,omitempty"`

	// payInHeader is set for a server that asked for payment with an HTTP 402, and not in an MCP message.
	payInHeader bool
}

// callTool makes one call in a session of its own, so that a payment can be sent again after any failure.
func callTool(ctx context.Context, client http.Client, idle *watchdog, request Request, payment *Payment) (*Response, error) {
	if client.Timeout > 0 { // It must bound the whole session, and not each of its HTTP requests.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, client.Timeout)
		defer cancel()
	}
	endpoint, err := url.Parse(request.URL)
	if err != nil {
		return nil, err
	}
	transport := &toolTransport{next: cmp.Or(client.Transport, http.DefaultTransport), endpoint: endpoint, request: request, idle: idle}
	client.Transport = transport

	params, callCtx := &mcp.CallToolParams{Name: request.Tool.Name, Arguments: jsontext.Value(request.Body)}, ctx
	if payment != nil {
		message, err := json.Marshal(payment.message(), x402.Lenient)
		if err != nil {
			return nil, err
		}
		params.Meta = mcp.Meta{x402mcp.MetaPayment: jsontext.Value(message)}
		if request.Tool.payInHeader {
			callCtx = context.WithValue(ctx, paymentHeaderKey{}, base64.StdEncoding.EncodeToString(message))
		}
	}

	session, err := x402mcp.Connect(ctx, &client, "souk", request.URL, request.Tool.Transport, transport.lastStatus)
	if err != nil && transport.lastStatus() == http.StatusPaymentRequired {
		return nil, errors.New("the MCP server asks for payment before any tool is called")
	}
	if err != nil {
		return transport.explain(err)
	}
	defer session.Close()
	// A server may want arguments repeated in headers, and the MCP library knows which only after it has listed the tool.
	for tool, err := range session.Tools(ctx, nil) {
		if err != nil || tool.Name == params.Name {
			break
		}
	}
	result, err := session.CallTool(callCtx, params)
	if demand := x402mcp.FindDemand(result, err); demand != nil {
		return toolDemand(demand), nil
	}
	if err != nil {
		return transport.explain(err)
	}
	return toolResult(result)
}

func toolDemand(demand []byte) *Response {
	response := &Response{Status: http.StatusPaymentRequired, Header: http.Header{}, inResult: true}
	response.Header.Set(x402.HeaderPaymentRequired, base64.StdEncoding.EncodeToString(demand))
	// The receipt of a failed settlement is a member of the demand.
	var members map[string]jsontext.Value
	_ = json.Unmarshal(demand, &members, x402.Lenient) // FindDemand has read it
	response.Header.Set(x402.HeaderPaymentResponse, base64.StdEncoding.EncodeToString(members[x402mcp.MetaPaymentResponse]))
	return response
}

func toolResult(result *mcp.CallToolResult) (*Response, error) {
	body, err := json.Marshal(result, x402.Lenient)
	if err != nil {
		return nil, fmt.Errorf("encode the tool's result: %w", err)
	}
	response := &Response{Status: http.StatusOK, Header: http.Header{}, Body: append(body, '\n'), toolFailed: result.IsError || result.NeedsInput()}
	receipt, _ := x402.EncodeHeader(result.Meta[x402mcp.MetaPaymentResponse]) // it is optional
	response.Header.Set(x402.HeaderPaymentResponse, receipt)
	return response, nil
}

type paymentHeaderKey struct{}

// A toolTransport carries the MCP library's HTTP requests. It adds the caller's headers, refuses
// any other host, and remembers how the last request failed, which the library reports only as text.
type toolTransport struct {
	next     http.RoundTripper
	endpoint *url.URL
	request  Request
	idle     *watchdog

	mu      sync.Mutex
	refusal *Response // nil after a 2xx
	err     error
}

func (t *toolTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Scheme != t.endpoint.Scheme || req.URL.Host != t.endpoint.Host {
		return nil, errors.New("the MCP server pointed to another")
	}
	req = req.Clone(req.Context())
	for name, values := range t.request.Header {
		if req.Header[name] == nil {
			req.Header[name] = values
		}
	}
	if payment, ok := req.Context().Value(paymentHeaderKey{}).(string); ok {
		req.Header.Set(x402.HeaderPaymentSignature, payment)
	}
	resp, err := t.next.RoundTrip(req)
	if req.Method == http.MethodDelete { // This only ends the session, and says nothing about the call.
		return resp, err
	}

	var refusal *Response
	if err == nil && resp.StatusCode/100 == 2 {
		resp.Body = http.MaxBytesReader(nil, t.idle.watch(resp.Body), t.request.maxMiB()<<20)
	} else if err == nil {
		refusal, err = readResponse(resp, t.request, false)
		resp.Body.Close()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.refusal, t.err = refusal, err; err != nil {
		return nil, err
	}
	if refusal != nil {
		resp.Body = io.NopCloser(bytes.NewReader(refusal.Body))
	}
	return resp, nil
}

func (t *toolTransport) lastStatus() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.refusal == nil {
		return 0
	}
	return t.refusal.Status
}

// explain turns an error from the MCP library into the server's response, if there was one.
func (t *toolTransport) explain(err error) (*Response, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	wireErr, isWireErr := errors.AsType[*jsonrpc.Error](err)
	switch {
	case t.refusal != nil || t.err != nil:
		return t.refusal, t.err
	case isWireErr:
		body, err := json.Marshal(wireErr, x402.Lenient)
		if err != nil {
			return nil, fmt.Errorf("encode the tool's error: %w", err)
		}
		return &Response{Status: http.StatusOK, Header: http.Header{}, Body: append(body, '\n'), toolFailed: true}, nil
	}
	return nil, err
}
