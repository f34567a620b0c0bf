package mcpbilling

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/internal/prepaid/jsonrpc"
)

const (
	defaultAttemptTime = 10 * time.Second
	retryPause         = time.Second
	maxSessions        = 4096
	idleConnsPerHost   = 128
)

// parties is the key of an MCP session. Consumers never share a session.
type parties struct {
	provider, consumer string
}

// A peer is a provider's endpoint and token, as used for one consumer.
type peer struct {
	parties
	endpoint, token string
}

type request struct {
	peer
	bare  bool
	tool  string
	input jsontext.Value
}

// An upstreamError is a failure that the consumer may read.
type upstreamError struct {
	reason string
	status int
	detail jsontext.Value // the provider's own error
}

func (e *upstreamError) Error() string { return e.reason }

// upstream calls providers' tools.
type upstream struct {
	guarded     *http.Client
	http        *http.Client // the same, with answers counted against their calls' budgets
	large       *largeAnswers
	mcp         *mcp.Client
	attemptTime time.Duration
	sessions    *lru.Cache[parties, *session]
	closing     sync.WaitGroup
}

func newUpstream(cfg outbound.Config) *upstream {
	cfg.Timeout = cmp.Or(cfg.Timeout, defaultAttemptTime)
	cfg.MaxBodyBytes, cfg.IdleConnsPerHost, cfg.UserAgent = jsonrpc.MaxReplyBytes, idleConnsPerHost, "souk-mcp-billing/1"
	cfg.MaxHeaderBytes = maxHandshakeBytes // A session keeps its id, which is a header.
	u := &upstream{
		guarded:     outbound.NewClient(cfg),
		large:       newLargeAnswers(),
		mcp:         mcp.NewClient(&mcp.Implementation{Name: "souk", Version: "1"}, &mcp.ClientOptions{Capabilities: &mcp.ClientCapabilities{}}),
		attemptTime: cfg.Timeout,
	}
	u.guarded.Timeout *= 2 // The attempt's own deadline must be what ends a slow call.
	u.http = new(*u.guarded)
	u.http.Transport = budgetTransport{u.guarded.Transport}
	u.sessions, _ = lru.NewWithEvict(maxSessions, func(_ parties, s *session) { u.end(s) })
	return u
}

// end closes a session once its calls are over.
func (u *upstream) end(s *session) { u.closing.Go(func() { _ = s.Close() }) }

func (u *upstream) close() {
	u.sessions.Purge()
	u.closing.Wait()
	u.guarded.CloseIdleConnections()
}

// call returns a tool's result, trying once more after a 5xx.
func (u *upstream) call(ctx context.Context, r request) (result jsontext.Value, retried bool, err error) {
	result, err = u.attempt(ctx, r)
	if fault, ok := errors.AsType[*upstreamError](err); !ok || fault.status < http.StatusInternalServerError {
		return result, false, err
	}
	if err := retry.Sleep(ctx, retryPause); err != nil {
		return nil, false, err
	}
	result, err = u.attempt(ctx, r)
	return result, true, err
}

func (u *upstream) attempt(ctx context.Context, r request) (jsontext.Value, error) {
	ctx, cancel := context.WithTimeout(ctx, u.attemptTime)
	defer cancel()
	send := u.sendInSession
	if r.bare {
		send = u.sendBare
	}
	response, err := send(ctx, r)
	switch {
	case err == nil:
		return resultOf(response)
	case budgetOf(ctx).waiting.Load():
		return nil, errTooManyLarge
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.Is(err, outbound.ErrTooLarge):
		return nil, &upstreamError{reason: fmt.Sprintf("The provider's answer is over %d bytes.", jsonrpc.MaxReplyBytes)}
	case errors.Is(err, jsonrpc.ErrNoResponse):
		return nil, &upstreamError{reason: "The provider's answer is not a JSON-RPC response."}
	}
	return nil, err
}

// resultOf returns a response's result, or an error if the call must not be charged.
func resultOf(response jsonrpc.Response) (jsontext.Value, error) {
	if response.Failed() {
		return nil, &upstreamError{reason: "The provider answered with a JSON-RPC error.", detail: response.Error}
	}
	var result struct {
		IsError bool   `json:"isError"`
		Type    string `json:"resultType"`
	}
	_ = json.Unmarshal(response.Result, &result) // A bare server's result may be of any type.
	if result.IsError || result.Type == "input_required" {
		return nil, &upstreamError{reason: "The tool could not do the work.", detail: response.Result}
	}
	return response.Result, nil
}

func statusError(status int) error {
	return &upstreamError{reason: fmt.Sprintf("The provider answered HTTP %d.", status), status: status}
}

func (p peer) setHeaders(header http.Header, tool string) {
	header.Set("X-Bazaar-Consumer", p.consumer)
	if tool != "" {
		header.Set("X-Bazaar-Tool", tool)
	}
	if p.token != "" {
		header.Set("Authorization", "Bearer "+p.token)
	}
}

func (u *upstream) sendBare(ctx context.Context, r request) (none jsonrpc.Response, err error) {
	header := http.Header{"Accept": {"application/json, text/event-stream"}}
	r.setHeaders(header, r.tool)
	resp, err := jsonrpc.Post(ctx, u.http, r.endpoint, header, "tools/call", map[string]any{"name": r.tool, "arguments": r.input})
	if err != nil {
		return none, err
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return none, statusError(resp.StatusCode)
	}
	return jsonrpc.ReadLoosely(resp.Header.Get("Content-Type"), resp.Body)
}
