package sandbox

import (
	"context"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"github.com/souk402/souk/internal/sandbox/ledger"
)

const maxRequestBytes = 512 << 10

// JSON-RPC error codes.
const (
	rpcTimeout        = -32001
	rpcInvalidRequest = -32600
	rpcNoMethod       = -32601
	rpcInvalidParams  = -32602
	rpcInternal       = -32603
	// rpcSystem is what the server's library makes of an error that has no code.
	rpcSystem = -32098
)

type rpcError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func rpcErrorf(code int, format string, args ...any) *rpcError {
	return &rpcError{code, fmt.Sprintf(format, args...)}
}

type rpcCall struct {
	Version string         `json:"jsonrpc"`
	ID      jsontext.Value `json:"id"`
	Method  string         `json:"method"`
	Params  jsontext.Value `json:"params"`
}

type rpcReply struct {
	Version string         `json:"jsonrpc"`
	ID      jsontext.Value `json:"id"`
	Result  any            `json:"result,omitzero"`
	Error   *rpcError      `json:"error,omitzero"`
}

// ServeHTTP answers JSON-RPC at any path but /friendbot, /faucet and /stats.
func (node *Node) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	switch {
	case r.URL.Path == "/friendbot":
		node.network.friendbot(w, r)
	case r.URL.Path == "/faucet":
		node.network.faucet(w, r)
	case r.URL.Path == "/stats":
		writeJSON(w, http.StatusOK, encodeJSON(node.Stats()))
	case r.Method != http.MethodPost:
		w.Header().Set("Allow", http.MethodPost)
		http.Error(w, "This is a Stellar RPC: POST a JSON-RPC call.", http.StatusMethodNotAllowed)
	case mediaType != "application/json":
		http.Error(w, "content-type must be application/json", http.StatusUnsupportedMediaType)
	default:
		node.serveRPC(w, r)
	}
}

func (node *Node) serveRPC(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	var calls []rpcCall
	if err == nil {
		calls, err = parseCalls(body)
	}
	if err != nil {
		// The real server gives no JSON-RPC error for a body that is too large or is not JSON.
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	v := &view{Network: node.network, origin: origin(r)}
	node.locked(func() { v.behavior = node.behavior })
	// What was sent arrives even if its sender has left.
	time.Sleep(v.latency / 2)
	answer, fault := []byte(nil), NoFault
	status, work := node.accept(v, calls)
	if status == http.StatusOK {
		if time.Sleep(min(work, maxRequestTime)); work > maxRequestTime {
			status = http.StatusGatewayTimeout
		}
		answer, fault = v.answer(calls)
		node.locked(func() { node.inProgress-- })
	}
	node.locked(func() {
		node.stats.BytesIn += int64(len(body))
		node.stats.BytesOut += int64(len(answer))
	})
	time.Sleep(v.latency / 2)
	switch status {
	case http.StatusOK:
		deliver(r.Context(), w, answer, fault)
	case http.StatusTooManyRequests:
		deliver(r.Context(), w, nil, RateLimited)
	default:
		w.WriteHeader(status)
	}
}

func origin(r *http.Request) string {
	if r.TLS != nil {
		return "https://" + r.Host
	}
	return "http://" + r.Host
}

func parseCalls(body jsontext.Value) ([]rpcCall, error) {
	calls := make([]rpcCall, 1)
	if body.Kind() == '[' {
		err := json.Unmarshal(body, &calls)
		return calls, err
	}
	return calls, json.Unmarshal(body, &calls[0])
}

// answer runs a call or a batch, and returns the fault that applies to the HTTP exchange.
func (v *view) answer(calls []rpcCall) ([]byte, Fault) {
	var fault Fault
	replies := make([]rpcReply, len(calls))
	for i, call := range calls {
		if v.faults != nil {
			v.fault = v.faults(Request{call.Method, call.Params})
		}
		if v.fault == RateLimited || v.fault == Unavailable || v.fault == LostRequest {
			return nil, v.fault
		}
		if v.fault == LostAnswer || v.fault == Garbled || v.fault == Hung {
			fault = v.fault
		}
		replies[i] = rpcReply{Version: "2.0", ID: call.ID}
		if result, failure := v.dispatch(call); failure != nil {
			replies[i].Error = failure
		} else {
			replies[i].Result = result
		}
	}
	if len(replies) == 1 { // even to a batch
		return encodeJSON(replies[0]), fault
	}
	return encodeJSON(replies), fault
}

func deliver(ctx context.Context, w http.ResponseWriter, answer []byte, fault Fault) {
	switch fault {
	case RateLimited:
		w.Header().Set("Retry-After", "1")
		http.Error(w, "Too Many Requests", http.StatusTooManyRequests)
	case Unavailable:
		http.Error(w, "Service Unavailable", http.StatusServiceUnavailable)
	case Hung:
		<-ctx.Done()
		panic(http.ErrAbortHandler)
	case LostRequest, LostAnswer:
		panic(http.ErrAbortHandler)
	case Garbled:
		writeJSON(w, http.StatusOK, answer[:len(answer)/2])
	default:
		writeJSON(w, http.StatusOK, answer)
	}
}

// encodeJSON reads omitempty as the SDK's types mean it.
func encodeJSON(value any) []byte {
	return ledger.Must(json.Marshal(value, jsonv1.OmitEmptyWithLegacySemantics(true), jsontext.AllowInvalidUTF8(true)))
}

func writeJSON(w http.ResponseWriter, status int, body []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body) // The caller may have left.
}
