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
	// maxHandshakeBytes bounds what a kept session holds: the SDK keeps the server's whole description of itself.
	maxHandshakeBytes = 32 << 10
	// maxExtraRequests limits what a server can make us send between two calls, since the SDK answers every ping.
	maxExtraRequests = 16
)

var (
	errTooManyRequests = errors.New("the server asks too much of its client")
	errSessionGone     = errors.New("the session had ended, so the tool did not run")
)

type session struct {
	*mcp.ClientSession
	peer      peer
	handshake *recorder // records every exchange that is not a tool call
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
	// The session is cached only after its first call, or another call's failure could close it mid-call.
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
	client.Transport = &sessionTransport{next: u.http.Transport, peer: to}
	s := &session{peer: to, handshake: new(recorder)}
	transport := &mcp.StreamableClientTransport{Endpoint: to.endpoint, HTTPClient: &client, DisableStandaloneSSE: true}
	if s.ClientSession, err = u.mcp.Connect(s.handshake.on(ctx), transport, nil); err == nil {
		return s, nil
	}
	switch status, _, _ := s.handshake.result(); status / 100 {
	case 0:
		return nil, err
	case 2:
		return nil, &upstreamError{reason: `The provider failed MCP's handshake; a bare server needs "protocol": "jsonrpc".`}
	default:
		return nil, statusError(status)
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
	status, response, err := call.result()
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
		return response, errors.Join(errSessionGone, statusError(status))
	case refused && response.Failed():
		return response, nil // Since MCP 2026-07-28, some JSON-RPC errors have these statuses.
	}
	return response, statusError(status)
}

// call returns what the server answered, and the SDK's error. A server may want arguments
// repeated in headers, and the SDK knows which only once it has listed the tools.
func (s *session) call(ctx context.Context, r request) (*recorder, error) {
	send := func() (*recorder, error) {
		call := &recorder{tool: r.tool}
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

// A recorder keeps the latest HTTP response that the MCP SDK received. The SDK hides its status, and
// decodes its numbers as float64, which would round those beyond 2^53.
type recorder struct {
	tool string // set only for a tool call; otherwise no body is kept
	sent atomic.Bool
	size atomic.Int64 // of all its answers

	mu          sync.Mutex
	status      int
	contentType string
	body        []byte
}

type recorderKey struct{}

func (rec *recorder) on(ctx context.Context) context.Context {
	return context.WithValue(ctx, recorderKey{}, rec)
}

func (rec *recorder) write(p []byte) error {
	rec.size.Add(int64(len(p)))
	if rec.tool != "" {
		rec.mu.Lock()
		defer rec.mu.Unlock()
		rec.body = append(rec.body, p...)
	}
	return nil
}

func (rec *recorder) result() (status int, _ jsonrpc.Response, _ error) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	response, err := jsonrpc.ReadLoosely(rec.contentType, bytes.NewReader(rec.body))
	if err != nil && len(rec.body) >= jsonrpc.MaxReplyBytes {
		err = outbound.ErrTooLarge
	}
	return rec.status, response, err
}

// sessionTransport is the transport of one session.
type sessionTransport struct {
	next          http.RoundTripper
	peer          peer
	extraRequests atomic.Int32
}

func (s *sessionTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	rec, ok := req.Context().Value(recorderKey{}).(*recorder)
	switch {
	case !ok || req.Method == http.MethodDelete:
		rec = new(recorder)
	case rec.tool == "" && s.extraRequests.Add(1) > maxExtraRequests:
		return nil, errTooManyRequests
	case rec.tool != "" && !rec.sent.Swap(true):
		s.extraRequests.Store(0)
	}
	req = req.Clone(req.Context())
	s.peer.setHeaders(req.Header, rec.tool)
	resp, err := s.next.RoundTrip(req)
	// A 202 answers a notification. A GET resumes a call that has run, so its refusal must not have the call sent again.
	if err != nil || resp.StatusCode == http.StatusAccepted || req.Method == http.MethodGet && resp.StatusCode != http.StatusOK {
		return resp, err
	}
	rec.mu.Lock()
	defer rec.mu.Unlock()
	rec.status, rec.contentType, rec.body = resp.StatusCode, resp.Header.Get("Content-Type"), nil
	tee(resp, rec.write)
	return resp, nil
}
