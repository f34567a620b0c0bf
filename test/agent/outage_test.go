package agent

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

// ownerWithOwnRPC returns an owner, and a switch that makes its RPC refuse every call.
func (w *world) ownerWithOwnRPC(t *testing.T) (o owner, down *atomic.Bool) {
	o, down = w.newOwner(t), new(atomic.Bool)
	proxy := httputil.NewSingleHostReverseProxy(harness.Must(url.Parse(w.URL)))
	rpc := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if down.Load() {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(rpc.Close)
	o.env["TESTNET_RPC_URL"] = rpc.URL
	return o, down
}

func (w *world) keepsAResponseThatItCannotConfirm(t *testing.T) {
	s := w.newShop(t)
	o, down := w.ownerWithOwnRPC(t)
	listing, m := s.list(t, nil), o.connect()
	ctx, cancel := context.WithCancel(t.Context())
	release := make(chan struct{})
	s.change(func() {
		s.goods = func(answer http.ResponseWriter, _ *http.Request, payment x402.Payload) {
			w.settle(payment)
			down.Store(true)
			cancel()
			<-release
			_, _ = io.WriteString(answer, "late goods")
		}
	})
	if _, err := m.CallTool(ctx, &mcp.CallToolParams{Name: "call", Arguments: arguments(listing, `{}`)}); err == nil {
		t.Fatal("the call was not cancelled")
	}
	m.awaitCancellation()
	s.change(func() {
		s.goods = func(answer http.ResponseWriter, _ *http.Request, _ x402.Payload) {
			answer.WriteHeader(http.StatusPaymentRequired)
		}
	})
	close(release)
	m.use("call", arguments(listing, `{}`), false, "late goods", `"resumed":true`)
}

func (w *world) forgetsAPaymentOfLongAgo(t *testing.T) {
	s := w.newShop(t)
	o, down := w.ownerWithOwnRPC(t)
	listing, m := s.list(t, nil), o.connect()
	s.change(func() {
		s.goods = func(answer http.ResponseWriter, _ *http.Request, _ x402.Payload) {
			answer.WriteHeader(http.StatusBadRequest)
		}
	})
	m.fails(listing, `{}`, `"unfinished"`)
	down.Store(true)
	m.fails(listing, `{}`, `"resumed":true`)

	saved, longAgo := harness.Must(filepath.Glob(filepath.Join(o.env["DATA_DIR"], "calls", "*")))[0], time.Now().AddDate(0, 0, -3)
	harness.Check(os.Chtimes(saved, longAgo, longAgo))
	m.fails(listing, `{}`, `"status":"unpaid"`)
	if _, err := os.Stat(saved); err == nil {
		t.Error("the payment is still saved")
	}
}
