package stellarrpc

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/souk402/souk/sdk/httpclient"
)

// ErrPlainHTTP means that an http URL leads outside the operator's own network, where
// anyone on the way could forge the proof of a payment.
var ErrPlainHTTP = errors.New("must be https, unless its address is loopback or private")

// idleConns is more than a scheduler keeps in flight, so that a burst reuses its connections.
const idleConns = 128

// newNode reads an RPC URL. Its fragment, which HTTP never sends, holds any headers
// for that node alone, as in https://rpc.example.com#X-Api-Key=KEY.
func newNode(text string) (*node, error) {
	request, err := http.NewRequestWithContext(context.Background(), http.MethodPost, strings.TrimSpace(text), nil)
	if err != nil || request.URL.Hostname() == "" || request.URL.Scheme != "https" && request.URL.Scheme != "http" {
		return nil, errors.New("is not a URL such as https://rpc.example.com")
	}
	u := request.URL
	if address, err := netip.ParseAddr(u.Hostname()); err == nil && u.Scheme == "http" && !isPrivate(address) {
		return nil, ErrPlainHTTP
	}
	if password, _ := u.User.Password(); u.User != nil {
		request.SetBasicAuth(u.User.Username(), password)
	}
	for header := range strings.FieldsFuncSeq(u.EscapedFragment(), func(r rune) bool { return r == '&' }) {
		name, escaped, _ := strings.Cut(header, "=")
		value, _ := url.PathUnescape(escaped)
		if !httpguts.ValidHeaderFieldName(name) || value == "" || !httpguts.ValidHeaderFieldValue(value) {
			return nil, errors.New("must give its headers as #NAME=VALUE&NAME=VALUE")
		}
		request.Header.Set(name, value)
	}
	request.Header.Set("Content-Type", "application/json")
	// Every call is safe to repeat. With this header, which is not sent while it is nil,
	// net/http retries a call by itself when a reused connection turns out to be closed.
	request.Header["Idempotency-Key"] = nil
	return &node{request: request, transport: newTransport(u), secrets: secretsOf(u)}, nil
}

func newTransport(u *url.URL) http.RoundTripper {
	options := httpclient.Options{
		ConnectTimeout: callTimeout, IdleConnsPerHost: idleConns,
		// HTTP/2 keeps a connection whose calls time out, so only a ping finds it dead.
		Configure: func(t *http.Transport) {
			t.HTTP2 = &http.HTTP2Config{SendPingTimeout: 2 * time.Second, PingTimeout: 3 * time.Second}
		},
	}
	if !httpclient.IsSecure(u) {
		options.Dial = (&net.Dialer{Timeout: callTimeout, Control: requirePrivate}).DialContext
	}
	return httpclient.New(options).Transport
}

// requirePrivate checks the address that is actually dialled, since a name may resolve differently each time.
func requirePrivate(_, address string, _ syscall.RawConn) error {
	if dialled, err := netip.ParseAddrPort(address); err != nil || !isPrivate(dialled.Addr()) {
		return ErrPlainHTTP
	}
	return nil
}

func isPrivate(address netip.Addr) bool { return address.IsLoopback() || address.IsPrivate() }

// secretsOf returns a replacer that hides each part of u that is long enough to be
// a credential, since providers quote a rejected key in their error message.
func secretsOf(u *url.URL) *strings.Replacer {
	parts := strings.FieldsFunc(u.Fragment+" "+u.String(), func(r rune) bool { return strings.ContainsRune("/:@?&=# ", r) })
	slices.SortFunc(parts, func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, part := range parts {
		if len(part) >= 6 {
			pairs = append(pairs, part, "…")
		}
	}
	return strings.NewReplacer(pairs...)
}
