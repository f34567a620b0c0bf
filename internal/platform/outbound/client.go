// Package outbound makes HTTP requests to URLs that strangers chose.
//
// Such a URL may point into the operator's own network, or at a server that never stops
// answering. So a name is resolved once, refused if any answer is not public, and only those
// answers are dialled. Proxy variables are ignored, redirects are returned rather than followed,
// and every exchange is bounded in time and bytes.
package outbound

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/souk402/souk/sdk/httpclient"
)

// ErrTooLarge is returned by a response body that runs past Config.MaxBodyBytes.
var ErrTooLarge = errors.New("response body is too large")

// A Resolver looks up a name's addresses. *net.Resolver is one.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// A DialFunc connects to an IP address and port that the policy has admitted.
type DialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// Config sets a client's limits. The zero value is safe.
type Config struct {
	Policy
	// Resolver defaults to the system's.
	Resolver Resolver
	// Dial defaults to a plain TCP dial.
	Dial DialFunc
	// RootCAs defaults to the system's.
	RootCAs *x509.CertPool
	// UserAgent, if set, replaces the User-Agent of every request.
	UserAgent string
	// Timeout bounds a whole exchange, reading the body included. It defaults to 10 s.
	Timeout time.Duration
	// ConnectTimeout bounds lookup and dial together, and then the TLS handshake. It defaults to 3 s.
	ConnectTimeout time.Duration
	// MaxBodyBytes bounds a body after decompression. It defaults to 256 KiB.
	MaxBodyBytes int64
	// MaxHeaderBytes bounds a response's headers. It defaults to 128 KiB, room for a large 402.
	MaxHeaderBytes int64
	// IdleConnsPerHost is how many connections to one host are kept for reuse. It defaults to 2.
	IdleConnsPerHost int
}

const maxIdleConns = 512

// NewClient returns a guarded client. To add behaviour, wrap its Transport in place.
// A refused host gives an error that wraps ErrNotPublic.
func NewClient(cfg Config) *http.Client {
	connectTimeout := cmp.Or(cfg.ConnectTimeout, 3*time.Second)
	guard := &dialer{policy: cfg.Policy, resolver: cfg.Resolver, dial: cfg.Dial, timeout: connectTimeout}
	if guard.resolver == nil {
		guard.resolver = net.DefaultResolver
	}
	if guard.dial == nil {
		guard.dial = new(net.Dialer).DialContext
	}
	client := httpclient.New(httpclient.Options{
		Timeout: cmp.Or(cfg.Timeout, 10*time.Second), ConnectTimeout: connectTimeout,
		IdleConnsPerHost: cfg.IdleConnsPerHost, Dial: guard.dialContext,
		Configure: func(t *http.Transport) {
			t.TLSClientConfig = &tls.Config{RootCAs: cfg.RootCAs, MinVersion: tls.VersionTLS12}
			t.MaxResponseHeaderBytes, t.MaxIdleConns = cmp.Or(cfg.MaxHeaderBytes, 128<<10), maxIdleConns
			t.ForceAttemptHTTP2 = false // The limits here are tested over HTTP/1.1 only.
		},
	})
	client.Transport = &transport{client.Transport.(*http.Transport), cfg.UserAgent, cmp.Or(cfg.MaxBodyBytes, 256<<10)}
	return client
}

type transport struct {
	*http.Transport
	userAgent    string
	maxBodyBytes int64
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if t.userAgent != "" {
		req = req.Clone(req.Context())
		req.Header.Set("User-Agent", t.userAgent)
	}
	resp, err := t.Transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	// After a 101 the body is the raw connection, which no deadline of the request covers.
	if resp.StatusCode == http.StatusSwitchingProtocols {
		_ = resp.Body.Close()
		resp.Body = http.NoBody
	}
	resp.Body = boundedBody{http.MaxBytesReader(nil, resp.Body, t.maxBodyBytes)}
	return resp, nil
}

// boundedBody replaces the size limit's error, whose text is about a request, with ErrTooLarge. It also
// removes the addresses from a network error, since strangers may read it and one address is ours.
type boundedBody struct{ io.ReadCloser }

func (b boundedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return n, ErrTooLarge
	}
	if cut, ok := errors.AsType[*net.OpError](err); ok {
		return n, &net.OpError{Op: cut.Op, Net: cut.Net, Err: cut.Err}
	}
	return n, err
}

// EncodeQuery writes a query for someone else's server. A space is %20, since not every server reads + as one.
func EncodeQuery(query url.Values) string { return strings.ReplaceAll(query.Encode(), "+", "%20") }
