//go:build slow

package network

import (
	"bytes"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/souk402/souk/test/harness"
)

// A relay stands between a program and the RPC, so that a test can count calls and act on them.
type relay struct {
	url string
	// The stock buyer takes only HTTPS.
	secureURL, certificateFile string

	calls, sends atomic.Int64
	// beforeSend, if set, is called before each transaction is passed on.
	beforeSend atomic.Pointer[func()]
}

func newRelay(t *testing.T, rpcURL string) *relay {
	r, target := &relay{certificateFile: filepath.Join(t.TempDir(), "relay.pem")}, harness.Must(url.Parse(rpcURL))
	proxy := &httputil.ReverseProxy{
		Rewrite:   func(request *httputil.ProxyRequest) { request.Out.URL, request.Out.Host = target, target.Host },
		Transport: harness.Client.Transport,
		ErrorLog:  log.New(io.Discard, "", 0),
	}
	handler := http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		request.Body = io.NopCloser(bytes.NewReader(body))
		r.calls.Add(int64(bytes.Count(body, []byte(`"method"`))))
		if bytes.Contains(body, []byte(`"sendTransaction"`)) {
			if act := r.beforeSend.Load(); act != nil {
				(*act)()
			}
			defer r.sends.Add(1)
		}
		proxy.ServeHTTP(w, request)
	})
	plain, secure := httptest.NewServer(handler), httptest.NewTLSServer(handler)
	t.Cleanup(plain.Close)
	t.Cleanup(secure.Close)
	r.url, r.secureURL = plain.URL, secure.URL
	harness.Check(os.WriteFile(r.certificateFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}), 0o600))
	return r
}
