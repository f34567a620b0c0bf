package paywall

import (
	"errors"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/souk402/souk/sdk/httpclient"
	"github.com/souk402/souk/sdk/seller"
)

// HeaderPayer tells the upstream whose payment was verified. It is absent on a free route.
const HeaderPayer = "X402-Payer"

// idleConnections is how many connections to the upstream are kept for reuse.
const idleConnections = 256

// withheldHeaders never reach the upstream from a buyer. A name that ends in a hyphen is a prefix.
var withheldHeaders = []string{
	// What only the paywall may say, and the payment, which the upstream could otherwise settle or log.
	"x402-", "payment-signature", "x-payment",
	// What servers take in place of the request's own method or path.
	"x-http-method", "x-http-method-override", "x-method-override", "x-original-method",
	"x-original-url", "x-original-uri", "x-rewrite-url", "x-override-url", "x-forwarded-", "x-envoy-",
	"script-name", "x-script-name", "path-info",
	// A connection that changed protocol would carry requests that the paywall cannot see.
	"upgrade", "connection", "http2-settings",
	// The paywall has answered it.
	"expect",
}

// withheld also knows a name by its other spellings: CGI and its heirs read X402_Payer and X402.Payer as X402-Payer.
func withheld(name string) bool {
	name = strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= '0' && r <= '9' {
			return r
		}
		return '-'
	}, strings.ToLower(name))
	return slices.ContainsFunc(withheldHeaders, func(listed string) bool {
		return name == listed || strings.HasSuffix(listed, "-") && strings.HasPrefix(name, listed)
	})
}

// newUpstreamClient gives up on an answer that could no longer be paid for.
func newUpstreamClient(timeout time.Duration) *http.Client {
	return httpclient.New(httpclient.Options{IdleConnsPerHost: idleConnections, Configure: func(t *http.Transport) {
		t.Proxy, t.DisableCompression, t.ResponseHeaderTimeout = nil, true, timeout
		// Node and uvicorn close an idle connection after 5 s, and a POST sent just then would fail.
		t.IdleConnTimeout = 4 * time.Second
	}})
}

func newProxy(transport http.RoundTripper, upstream *url.URL, publicURL string, cors bool) http.Handler {
	public, _ := url.Parse(publicURL) // The seller's middleware refuses a bad one.
	return &httputil.ReverseProxy{
		Transport: transport, BufferPool: new(buffers),
		ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
		// Rewrite runs after the headers that a buyer names in Connection are gone, so it cannot remove ours that way.
		Rewrite: func(r *httputil.ProxyRequest) {
			for name := range r.Out.Header {
				if withheld(name) {
					delete(r.Out.Header, name)
				}
			}
			// ReverseProxy has dropped the parameters that Go cannot parse, such as ids=1;2, but the API may read them.
			r.Out.URL.RawQuery, r.Out.Trailer = r.In.URL.RawQuery, nil
			if sale := seller.From(r.In.Context()); sale != nil {
				r.Out.Header.Set(HeaderPayer, sale.Payer)
			}
			address(r, upstream, public)
		},
		ModifyResponse: func(response *http.Response) error {
			if path, ok := strings.CutPrefix(response.Header.Get("Location"), upstream.String()+"/"); ok {
				sent := response.Request.Header
				response.Header.Set("Location", sent.Get("X-Forwarded-Proto")+"://"+sent.Get("X-Forwarded-Host")+"/"+path)
			}
			if cors {
				dropCORS(response.Header)
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			refusal, ours := errors.AsType[*seller.Refusal](err)
			if !ours {
				if refusal = errUpstream; r.Context().Err() == nil {
					slog.ErrorContext(r.Context(), "the upstream did not answer", "error", err)
				}
			}
			refuse(w, refusal)
		},
	}
}

// address points a request at the upstream, and tells it where the buyer sent it.
func address(r *httputil.ProxyRequest, upstream, public *url.URL) {
	r.Out.URL.Scheme, r.Out.URL.Host = upstream.Scheme, upstream.Host
	r.Out.Header["X-Forwarded-For"] = r.In.Header["X-Forwarded-For"]
	r.SetXForwarded()
	switch {
	case public.Host != "":
		r.Out.Host = public.Host
		r.Out.Header.Set("X-Forwarded-Host", public.Host)
		r.Out.Header.Set("X-Forwarded-Proto", public.Scheme)
	case strings.HasPrefix(r.In.Header.Get("X-Forwarded-Proto"), "https"):
		r.Out.Header.Set("X-Forwarded-Proto", "https")
	}
	// An upstream makes its links from the Host, so it gets the buyer's. One behind TLS is found by its own.
	if upstream.Scheme == "https" {
		r.Out.Host = upstream.Host
	}
}

// buffers saves each response the allocation of a buffer to copy it through.
type buffers struct{ pool sync.Pool }

const bufferBytes = 32 << 10

func (b *buffers) Get() []byte {
	if buffer, ok := b.pool.Get().(*[bufferBytes]byte); ok {
		return buffer[:]
	}
	return make([]byte, bufferBytes)
}

func (b *buffers) Put(buffer []byte) { b.pool.Put((*[bufferBytes]byte)(buffer)) }
