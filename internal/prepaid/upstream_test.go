package prepaid

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	sdkrpc "github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/prepaid/jsonrpc"
	"github.com/souk402/souk/internal/prepaid/mcpbilling"
)

// An oddServer speaks just enough MCP to open a session, and then behaves as no SDK would let it.
type oddServer struct {
	instructions string
	// stream writes the events that come before a call's result, and says whether the result follows.
	stream func(rw io.Writer) bool
	// plain, if set, is the whole answer to a call.
	plain string
	// answered runs when the client answers one of the server's own requests.
	answered func(*http.Request)

	handshakes, calls atomic.Int32
}

func (s *oddServer) serve(rw http.ResponseWriter, r *http.Request) {
	var request jsonrpc.Request
	if json.UnmarshalRead(r.Body, &request) != nil { // It resumes no stream.
		rw.WriteHeader(http.StatusNotFound)
		return
	}
	switch request.Method {
	case "server/discover":
		rw.WriteHeader(http.StatusBadRequest)
	case "initialize":
		rw.Header().Set("Content-Type", "application/json")
		rw.Header().Set("Mcp-Session-Id", fmt.Sprint(s.handshakes.Add(1)))
		fmt.Fprintf(rw, `{"jsonrpc":"2.0","id":%s,"result":{"protocolVersion":"2025-11-25","capabilities":{},"serverInfo":{"name":"odd"},"instructions":%q}}`,
			request.ID, s.instructions)
	case "tools/call":
		if s.calls.Add(1); s.plain != "" {
			rw.Header().Set("Content-Type", "application/json")
			fmt.Fprint(rw, s.plain)
			return
		}
		rw.Header().Set("Content-Type", "text/event-stream")
		if s.stream == nil || s.stream(rw) {
			fmt.Fprintf(rw, "data: {\"jsonrpc\":\"2.0\",\"id\":%s,\"result\":{\"content\":[]}}\n\n", request.ID)
		}
	case "":
		s.answered(r)
		fallthrough
	default:
		rw.WriteHeader(http.StatusAccepted)
	}
}

func TestCallThatBreaksOffIsNotRunAgain(t *testing.T) {
	w := newWorld(t)
	var server oddServer
	server.stream = func(rw io.Writer) bool {
		fmt.Fprint(rw, "id: 1\nretry: 1\ndata:\n\n")
		return server.calls.Load() != 2
	}
	w.openTool(mcpbilling.ProtocolMCP, server.serve)
	consumer := w.newUser(dollar)
	w.call(consumer, echoCall).want(200)
	w.call(consumer, echoCall).want(502)
	if w.wantBalance(consumer, dollar-25*cent/10); server.calls.Load() != 2 {
		t.Errorf("two calls ran the tool %d times", server.calls.Load())
	}
}

func TestBulkySessionIsNotKept(t *testing.T) {
	for size, want := range map[int]int32{8 << 10: 1, 1 << 20: 2} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			w := newWorld(t)
			server := oddServer{instructions: strings.Repeat("x", size)}
			w.openTool(mcpbilling.ProtocolMCP, server.serve)
			consumer := w.newUser(dollar)
			w.call(consumer, echoCall).want(200)
			w.call(consumer, echoCall).want(200)
			if got := server.handshakes.Load(); got != want {
				t.Errorf("%d handshakes, want %d", got, want)
			}
		})
	}
}

func TestServerCannotMultiplyOneCall(t *testing.T) {
	const pings = 300
	w := newWorld(t)
	var answers atomic.Int32
	server := oddServer{answered: func(*http.Request) { answers.Add(1) }}
	server.stream = func(rw io.Writer) bool {
		for id := range pings {
			fmt.Fprintf(rw, "data: {\"jsonrpc\":\"2.0\",\"id\":%d,\"method\":\"ping\"}\n\n", id)
		}
		return true
	}
	w.openTool(mcpbilling.ProtocolMCP, server.serve)
	w.call(w.newUser(dollar), echoCall).want(200)
	waitfor.True(t, "a ping's answer", func() bool { return answers.Load() > 0 })
	if w.billing.Close(); answers.Load() > pings/10 {
		t.Errorf("one call made %d more requests", answers.Load())
	}
}

func TestOneAccountCannotTakeAllTheRoomForLargeAnswers(t *testing.T) {
	const flood = 33
	w := newWorld(t, func(w *world) { w.config.Outbound.Timeout = 30 * time.Second })
	greedy, other := w.newUser(dollar), w.newUser(dollar)
	var stalled atomic.Int32
	proceed := make(chan struct{})
	w.openTool(mcpbilling.ProtocolJSONRPC, func(rw http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(rw, `{"result":"%s`, strings.Repeat("x", 100<<10))
		if _ = http.NewResponseController(rw).Flush(); r.Header.Get("X-Bazaar-Consumer") == greedy.address {
			stalled.Add(1)
			select {
			case <-proceed:
			case <-r.Context().Done():
			}
		}
		fmt.Fprint(rw, `"}`)
	})
	answers := make(chan []answer, 1)
	go func() { answers <- together(flood, func() answer { return w.call(greedy, echoCall) }) }()
	waitfor.True(t, "the flood", func() bool { return stalled.Load() == flood })
	w.call(other, echoCall).want(200)
	close(proceed)
	if served := tally(<-answers, 200, "xxx"); served != flood {
		t.Errorf("%d of the calls that waited were served", served)
	}
}

func TestStatelessServerGetsItsHeadersAndEachCallOnce(t *testing.T) {
	w := newWorld(t)
	var calls atomic.Int32
	server := mcp.NewServer(&mcp.Implementation{Name: "echo"}, nil)
	schema := object{"type": "object", "properties": object{"region": object{"type": "string", "x-mcp-header": "Region"}}}
	server.AddTool(&mcp.Tool{Name: "echo", InputSchema: schema}, func(_ context.Context, r *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		if calls.Add(1); strings.Contains(string(r.Params.Arguments), "atlantis") {
			return nil, &sdkrpc.Error{Code: sdkrpc.CodeInvalidParams, Message: "no such region"}
		}
		return &mcp.CallToolResult{}, nil
	})
	options := &mcp.StreamableHTTPOptions{Stateless: true, DisableLocalhostProtection: true}
	w.openTool(mcpbilling.ProtocolMCP, mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, options).ServeHTTP)
	consumer := w.newUser(dollar)
	w.call(consumer, `{"tool_name":"echo","input":{"region":"north"}}`).want(200)
	w.call(consumer, `{"tool_name":"echo","input":{"region":"atlantis"}}`).want(502, "no such region")
	if w.wantBalance(consumer, dollar-25*cent/10); calls.Load() != 2 {
		t.Errorf("two calls ran the tool %d times", calls.Load())
	}
}

func TestTextCutInsideACharacterIsStillAnAnswer(t *testing.T) {
	w := newWorld(t)
	w.openTool(mcpbilling.ProtocolJSONRPC, func(rw http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(rw, `{"result":{"n":9007199254740993,"text":"cut \ud83d"}}`) // as JavaScript's slice leaves it
	})
	w.call(w.newUser(dollar), echoCall).want(200, "cut \ufffd", "9007199254740993")
}

func TestJSONWithNeitherResultNorErrorIsTheResult(t *testing.T) {
	for _, tt := range []struct{ protocol, body string }{
		{mcpbilling.ProtocolJSONRPC, `{"n":9007199254740993,"error":null}`},
		{mcpbilling.ProtocolJSONRPC, `[1,2]`},
		{mcpbilling.ProtocolMCP, `{"tide":"high"}`},
	} {
		t.Run(tt.protocol, func(t *testing.T) {
			w, server := newWorld(t), oddServer{plain: " " + tt.body}
			w.openTool(tt.protocol, server.serve)
			consumer := w.newUser(dollar)
			w.call(consumer, echoCall).want(200, `"result":`+tt.body)
			w.call(consumer, echoCall).want(200, `"result":`+tt.body)
			if w.wantBalance(consumer, dollar-5*cent); server.calls.Load() != 2 {
				t.Errorf("two calls ran the tool %d times", server.calls.Load())
			}
		})
	}
}

func TestStreamOfNotificationsIsNoResult(t *testing.T) {
	w := newWorld(t)
	server := oddServer{stream: func(rw io.Writer) bool {
		fmt.Fprint(rw, "data: {\"jsonrpc\":\"2.0\",\"method\":\"notifications/progress\"}\n\n")
		return false
	}}
	w.openTool(mcpbilling.ProtocolJSONRPC, server.serve)
	w.call(w.newUser(dollar), echoCall).want(502, `"cost_cents":0`)
}
