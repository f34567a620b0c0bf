package stellarrpc

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"
	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"

	"github.com/souk402/souk/sdk/httpclient"
)

const (
	// callTimeout leaves a payment time to ask a second node.
	callTimeout = 8 * time.Second
	// maxAnswerBytes holds a full page of getTransactions several times over.
	maxAnswerBytes = 64 << 20
	maxRetryAfter  = 30 * time.Second
)

// A node is one RPC URL.
type node struct {
	request   *http.Request // a template with the URL and headers
	transport http.RoundTripper
	secrets   *strings.Replacer
	onNetwork atomic.Bool
	scheduler Scheduler    // nil if calls start at once
	resumeAt  atomic.Int64 // the end of the last pause that the node asked for, in Unix nanoseconds
}

func (n *node) pausedUntil() time.Time { return time.Unix(0, n.resumeAt.Load()) }

// redact makes text from a node safe to log.
func (n *node) redact(text string) string { return fmt.Sprintf("%.200q", n.secrets.Replace(text)) }

func (n *node) checkNetwork(ctx context.Context, passphrase string) error {
	if n.onNetwork.Load() {
		return nil
	}
	var network protocol.GetNetworkResponse
	if err := n.post(ctx, protocol.GetNetworkMethodName, nil, &network); err != nil {
		return err
	}
	switch network.Passphrase {
	case passphrase:
		n.onNetwork.Store(true)
		return nil
	case "":
		return errors.New("the answer names no network")
	default:
		return fmt.Errorf("%w: %s", ErrWrongNetwork, n.redact(network.Passphrase))
	}
}

type rpcRequest struct {
	Version string `json:"jsonrpc"`
	ID      int    `json:"id"`
	Method  string `json:"method"`
	Params  any    `json:"params,omitzero"`
}

type rpcAnswer struct {
	Result any `json:"result"`
	Error  *struct {
		Code    int    `json:"code"`
		Message string `json:"message"`
	} `json:"error"`
}

// Nodes of different versions write close times as numbers or as strings.
func unmarshalInt64(text []byte, n *int64) (err error) {
	*n, err = strconv.ParseInt(string(bytes.Trim(text, `"`)), 10, 64)
	return err
}

// The type's own UnmarshalJSON starts a second JSON decoder for this one word.
func unmarshalChangeType(text []byte, kind *protocol.LedgerEntryChangeType) error {
	return kind.Parse(string(bytes.Trim(text, `"`)))
}

var answerOptions = json.WithUnmarshalers(json.JoinUnmarshalers(json.UnmarshalFunc(unmarshalInt64), json.UnmarshalFunc(unmarshalChangeType)))

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func (n *node) post(ctx context.Context, method string, params, result any) error {
	body, err := json.Marshal(rpcRequest{Version: "2.0", ID: 1, Method: method, Params: params})
	if err != nil {
		return fmt.Errorf("encode the request: %w", err)
	}
	buffer, _ := buffers.Get().(*bytes.Buffer)
	defer buffers.Put(buffer)
	buffer.Reset()
	if err := n.exchange(ctx, body, buffer); err != nil {
		return err
	}

	answer := rpcAnswer{Result: result}
	switch err := json.Unmarshal(buffer.Bytes(), &answer, answerOptions); {
	case err != nil:
		return errors.New("the answer is not the expected JSON")
	case answer.Error != nil:
		return fmt.Errorf("error %d: %w", answer.Error.Code, n.classify(answer.Error.Message))
	}
	return nil
}

func (n *node) exchange(ctx context.Context, body []byte, answer *bytes.Buffer) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	request := n.request.WithContext(ctx)
	request.ContentLength = int64(len(body))
	request.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	request.Body = io.NopCloser(bytes.NewReader(body))

	response, err := n.transport.RoundTrip(request)
	if err != nil {
		return withoutHost(err)
	}
	defer response.Body.Close()
	if _, err := answer.ReadFrom(io.LimitReader(response.Body, maxAnswerBytes)); err != nil {
		return withoutHost(err)
	}
	if response.StatusCode == http.StatusOK {
		return nil
	}
	err = fmt.Errorf("HTTP %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	wait, _ := httpclient.RetryAfter(response.Header, time.Now())
	overload := &OverloadError{err: err, RetryAfter: min(wait, maxRetryAfter)}
	switch response.StatusCode {
	case http.StatusTooManyRequests:
		overload.RetryAfter = cmp.Or(overload.RetryAfter, time.Second)
	case http.StatusServiceUnavailable:
		overload.mayBeDown = true
	default:
		return err
	}
	if until := time.Now().Add(overload.RetryAfter); overload.RetryAfter > 0 && until.After(n.pausedUntil()) {
		n.resumeAt.Store(until.UnixNano())
	}
	return overload
}

// An OverloadError means that a node refused a call because of its load or its rate limit.
type OverloadError struct {
	RetryAfter time.Duration // how long all calls to the node must pause

	err       error
	mayBeDown bool // a proxy with no node behind it also answers 503
}

func (e *OverloadError) Error() string { return e.err.Error() }

// A rangeError is a call for a ledger that the node does not hold.
type rangeError struct {
	error
	latest uint32
}

// stellar-rpc has no error codes for these failures, so their messages are matched.
var (
	queueFull  = regexp.MustCompile(`preflight queue full|surpassed queue limit`)
	outOfRange = regexp.MustCompile(`(?:within the ledger range: \d+ -|and the latest ledger:) (\d+)`)
)

// classify turns a node's error message into a typed error.
func (n *node) classify(message string) error {
	err := errors.New(n.redact(message))
	if queueFull.MatchString(message) {
		return &OverloadError{err: err}
	}
	if match := outOfRange.FindStringSubmatch(message); match != nil {
		latest, _ := strconv.ParseUint(match[1], 10, 32)
		return &rangeError{err, uint32(latest)}
	}
	return err
}

// withoutHost keeps the cause of a network error and drops the host it names.
func withoutHost(err error) error {
	for _, cause := range []error{context.Canceled, context.DeadlineExceeded} {
		if errors.Is(err, cause) {
			return fmt.Errorf("no answer: %w", cause)
		}
	}
	if errors.Is(err, ErrPlainHTTP) {
		return fmt.Errorf("the URL %w", ErrPlainHTTP)
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return errors.New("the host name does not resolve")
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return errors.New("the TLS certificate is not trusted")
	}
	return errors.New("the connection failed")
}
