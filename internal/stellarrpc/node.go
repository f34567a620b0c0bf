package stellarrpc

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"
	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"

	"github.com/souk402/souk/internal/socket"
)

const (
	// callTimeout leaves time to ask a second node within a payment's 15 s.
	callTimeout = 8 * time.Second
	// maxAnswerBytes holds a full page of getTransactions several times over.
	maxAnswerBytes = 64 << 20
	maxRetryAfter  = 30 * time.Second
)

// A node is one RPC URL.
type node struct {
	request    *http.Request // what all calls share
	transport  http.RoundTripper
	secrets    *strings.Replacer
	identified atomic.Bool
}

func newNode(text string, transport http.RoundTripper) (*node, error) {
	request, err := http.NewRequestWithContext(context.Background(), http.MethodPost, strings.TrimSpace(text), nil)
	if err != nil || request.URL.Hostname() == "" {
		return nil, errors.New("is not a URL such as https://rpc.example.com")
	}
	u := request.URL
	if !socket.IsSecure(u) {
		return nil, errors.New("must be https, or http on loopback")
	}
	request.Header.Set("Content-Type", "application/json")
	// Every call is safe to repeat. This has net/http do so when a reused connection breaks, and is not sent.
	request.Header["Idempotency-Key"] = nil
	if password, _ := u.User.Password(); u.User != nil {
		request.SetBasicAuth(u.User.Username(), password)
	}
	return &node{request: request, transport: transport, secrets: secretsOf(u)}, nil
}

// secretsOf hides each part of u that is long enough to be a credential,
// since providers quote a key that they refuse.
func secretsOf(u *url.URL) *strings.Replacer {
	var pairs []string
	for _, part := range strings.FieldsFunc(u.String(), func(r rune) bool { return strings.ContainsRune("/:@?&=", r) }) {
		if len(part) >= 6 {
			pairs = append(pairs, part, "…")
		}
	}
	return strings.NewReplacer(pairs...)
}

// redact makes a node's own words safe to log.
func (n *node) redact(text string) string { return fmt.Sprintf("%.200q", n.secrets.Replace(text)) }

func (n *node) identify(ctx context.Context, passphrase string) error {
	if n.identified.Load() {
		return nil
	}
	var network protocol.GetNetworkResponse
	if err := n.post(ctx, protocol.GetNetworkMethodName, nil, &network); err != nil {
		return err
	}
	switch network.Passphrase {
	case passphrase:
		n.identified.Store(true)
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
func eitherNumberForm(text []byte, n *int64) (err error) {
	*n, err = strconv.ParseInt(string(bytes.Trim(text, `"`)), 10, 64)
	return err
}

// The SDK's own method starts a second JSON decoder for this one word.
func changeType(text []byte, kind *protocol.LedgerEntryChangeType) error {
	return kind.Parse(string(bytes.Trim(text, `"`)))
}

var answerForms = json.WithUnmarshalers(json.JoinUnmarshalers(json.UnmarshalFunc(eitherNumberForm), json.UnmarshalFunc(changeType)))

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
	switch err := json.Unmarshal(buffer.Bytes(), &answer, answerForms); {
	case err != nil:
		return errors.New("the answer is not the expected JSON")
	case answer.Error != nil:
		return fmt.Errorf("error %d: %s", answer.Error.Code, n.redact(answer.Error.Message))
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
		return anonymous(err)
	}
	defer response.Body.Close()
	if _, err := answer.ReadFrom(io.LimitReader(response.Body, maxAnswerBytes)); err != nil {
		return anonymous(err)
	}
	if response.StatusCode != http.StatusOK {
		seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16)
		return &statusError{response.StatusCode, min(time.Duration(seconds)*time.Second, maxRetryAfter)}
	}
	return nil
}

type statusError struct {
	status     int
	retryAfter time.Duration
}

func (e *statusError) Error() string {
	return fmt.Sprintf("HTTP %d %s", e.status, http.StatusText(e.status))
}

// anonymous keeps the cause of a network error and drops the host it names.
func anonymous(err error) error {
	for _, cause := range []error{context.Canceled, context.DeadlineExceeded} {
		if errors.Is(err, cause) {
			return fmt.Errorf("no answer: %w", cause)
		}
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
