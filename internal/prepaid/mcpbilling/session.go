package mcpbilling

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"

	sdkrpc "github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/internal/prepaid/jsonrpc"
)

const (
	// maxHandshakeBytes bounds what a kept session holds: the SDK keeps all that a server says of itself.
	maxHandshakeBytes = 32 << 10
	// maxAsides bounds the requests that a server can draw from us between two calls. The SDK answers all its pings at once.
	maxAsides = 16
)

var (
	errTooManyAsides = errors.New("the server asks too much of its client")
	errSessionGone   = errors.New("the session had ended, so the tool did not run")
)

type session struct {
	*mcp.ClientSession
	peer      peer
	handshake *tap // hears all but the calls
	forgotten atomic.Bool
}

// sendInSession calls through the consumer's session, and starts a new one if the server has forgotten it.
func (u *upstream) sendInSession(ctx context.Context, r request) (jsonrpc.Response, error) {
	if s, ok := u.sessions.Get(r.parties); ok && s.peer != r.peer {
		u.forget(s)
	} else if ok {
		if response, err := u.callIn(ctx, s, r); !errors.Is(err, errSessionGone) {
			return response, err
		}
	}
	s, err := u.connect(ctx, r.peer)
	if err != nil {
		return jsonrpc.Response{}, err
	}
	// Shared only after its first call, which another's failure would otherwise cut short.
	response, err := u.callIn(ctx, s, r)
	if s.forgotten.Load() {
		u.end(s)
	} else if _, raced, _ := u.sessions.PeekOrAdd(r.parties, s); raced {
		u.end(s)
	}
	return response, err
}

func (u *upstream) connect(ctx context.Context, to peer) (_ *session, err error) {
	client := *u.http
	client.Transport = &tapped{next: u.http.Transport, peer: to}
	s := &session{peer: to, handshake: new(tap)}
	transport := &mcp.StreamableClientTransport{Endpoint: to.endpoint, HTTPClient: &client, DisableStandaloneSSE: true}
	if s.ClientSession, err = u.mcp.Connect(s.handshake.on(ctx), transport, nil); err == nil {
		return s, nil
	}
	switch status, _, _ := s.handshake.heard(); status / 100 {
	case 0:
		return nil, err
	case 2:
		return nil, &upstreamFault{reason: `The provider failed MCP's handshake; a bare server needs "protocol": "jsonrpc".`}
	default:
		return nil, statusFault(status)
	}
}

func (u *upstream) forget(s *session) {
	s.forgotten.Store(true)
	if current, _ := u.sessions.Peek(s.peer.parties); current == s {
		u.sessions.Remove(s.peer.parties)
	}
}

// callIn makes one call, and forgets a session that fails or has grown too large to keep.
func (u *upstream) callIn(ctx context.Context, s *session, r request) (jsonrpc.Response, error) {
	call, callErr := s.call(ctx, r)
	status, response, err := call.heard()
	if status/100 != 2 || err != nil || s.handshake.size.Load() > maxHandshakeBytes {
		u.forget(s)
	}
	switch refused := status == http.StatusNotFound || status == http.StatusBadRequest; {
	case status/100 == 2:
		return response, err
	case !call.sent.Load():
		return response, errors.Join(errSessionGone, callErr)
	case status == 0:
		return response, errors.Join(errors.New("no answer"), callErr)
	case refused && s.ID() != "":
		return response, errors.Join(errSessionGone, statusFault(status))
	case refused && response.Failed():
		return response, nil // Since MCP 2026-07-28, some JSON-RPC errors have these statuses.
	}
	return response, statusFault(status)
}

// call returns what the server answered, and what the SDK made of it. A server may want arguments
// repeated in headers, and the SDK knows which only once it has listed the tools.
func (s *session) call(ctx context.Context, r request) (*tap, error) {
	send := func() (*tap, error) {
		call := &tap{tool: r.tool}
		_, err := s.CallTool(call.on(ctx), &mcp.CallToolParams{Name: r.tool, Arguments: r.input})
		return call, err
	}
	call, err := send()
	refusal, ok := errors.AsType[*sdkrpc.Error](err)
	if !ok || refusal.Code != mcp.CodeHeaderMismatch {
		return call, err
	}
	for tool, listErr := range s.Tools(s.handshake.on(ctx), nil) {
		if listErr == nil && tool.Name == r.tool {
			return send()
		}
	}
	return call, err
}

// A tap keeps the latest answer that the SDK was given. The SDK hides its status, and
// decodes its numbers as float64, which would round those beyond 2^53.
type tap struct {
	tool string // empty for all but a call, and then no body is kept
	sent atomic.Bool
	size atomic.Int64 // of all its answers

	mu          sync.Mutex
	status      int
	contentType string
	body        []byte
}

type tapKey struct{}

func (t *tap) on(ctx context.Context) context.Context { return context.WithValue(ctx, tapKey{}, t) }

func (t *tap) hear(p []byte) error {
	t.size.Add(int64(len(p)))
	if t.tool != "" {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.body = append(t.body, p...)
	}
	return nil
}

func (t *tap) heard() (status int, _ jsonrpc.Response, _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	response, err := jsonrpc.ReadLoosely(t.contentType, bytes.NewReader(t.body))
	if err != nil && len(t.body) >= jsonrpc.MaxReplyBytes {
		err = outbound.ErrTooLarge
	}
	return t.status, response, err
}

// tapped is the transport of one session.
type tapped struct {
	next   http.RoundTripper
	peer   peer
	asides atomic.Int32
}

func (s *tapped) RoundTrip(req *http.Request) (*http.Response, error) {
	t, ok := req.Context().Value(tapKey{}).(*tap)
	switch {
	case !ok || req.Method == http.MethodDelete:
		t = new(tap)
	case t.tool == "" && s.asides.Add(1) > maxAsides:
		return nil, errTooManyAsides
	case t.tool != "" && !t.sent.Swap(true):
		s.asides.Store(0)
	}
	req = req.Clone(req.Context())
	s.peer.introduce(req.Header, t.tool)
	resp, err := s.next.RoundTrip(req)
	// A 202 answers a notification. A GET resumes a call that has run, so its refusal must not have the call sent again.
	if err != nil || resp.StatusCode == http.StatusAccepted || req.Method == http.MethodGet && resp.StatusCode != http.StatusOK {
		return resp, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.status, t.contentType, t.body = resp.StatusCode, resp.Header.Get("Content-Type"), nil
	jsonrpc.Tee(resp, t.hear)
	return resp, nil
}
