// Package httpclient makes the HTTP clients that Souk and its SDK use, and holds
// the rule for which URLs may carry money or secrets.
package httpclient

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// Options adjusts a client. The zero value is a client with no overall timeout.
type Options struct {
	// Timeout bounds a whole exchange, reading the body included.
	Timeout time.Duration
	// ConnectTimeout bounds the dial, and then the TLS handshake. It defaults to 10 s.
	ConnectTimeout time.Duration
	// IdleConnsPerHost is how many connections to one host are kept for reuse. It defaults to 2.
	IdleConnsPerHost int
	// Dial, if set, opens every connection. The environment's proxy is then
	// ignored, because Dial would be shown the proxy's address and not the server's.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Configure, if set, makes any other change to the transport before it is used.
	Configure func(*http.Transport)
}

// idleTimeout is under the minute after which many load balancers drop an idle connection.
const idleTimeout = 50 * time.Second

// New returns a client with its own connection pool. It returns a redirect to the
// caller, since following one would carry a payment or a credential to another URL.
func New(options Options) *http.Client {
	connectTimeout := cmp.Or(options.ConnectTimeout, 10*time.Second)
	transport := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSHandshakeTimeout: connectTimeout,
		ForceAttemptHTTP2:   true,
		MaxIdleConnsPerHost: options.IdleConnsPerHost,
		IdleConnTimeout:     idleTimeout,
	}
	if options.Dial != nil {
		transport.Proxy, transport.DialContext = nil, options.Dial
	}
	if options.Configure != nil {
		options.Configure(transport)
	}
	return &http.Client{
		Transport:     transport,
		Timeout:       options.Timeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// NotSent reports whether a request's last attempt failed before it had a connection. There may have been an earlier
// one: after a dropped connection, net/http silently repeats a GET, or a request with an Idempotency-Key and a GetBody.
func NotSent(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	return ok && failure.Op == "dial"
}

// IsLoopback reports whether a URL certainly names this machine. A name under
// .localhost does not, since a resolver may pass it on to DNS.
func IsLoopback(u *url.URL) bool {
	address, err := netip.ParseAddr(u.Hostname())
	return strings.EqualFold(u.Hostname(), "localhost") || err == nil && address.IsLoopback()
}

// IsSecure reports whether nobody on the way can read or change a request: the URL is https, or http on loopback.
func IsSecure(u *url.URL) bool { return u.Scheme == "https" || u.Scheme == "http" && IsLoopback(u) }

// RetryAfter returns how long a response's headers ask us to wait, if they do.
func RetryAfter(header http.Header, now time.Time) (time.Duration, bool) {
	value := header.Get("Retry-After")
	// For a number that is too large, ParseUint returns its limit. With 31 bits that is 68 years,
	// which leaves callers room to add to the duration without overflow.
	const longest = math.MaxInt32 * time.Second
	if seconds, err := strconv.ParseUint(value, 10, 31); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second, true
	}
	date, err := http.ParseTime(value)
	return min(max(date.Sub(now), 0), longest), err == nil
}
