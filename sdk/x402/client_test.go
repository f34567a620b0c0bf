package x402

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
)

func TestSettleIsNeverRepeatedUnasked(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	facilitator := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/settle" && calls.Add(1) == 1 {
			panic(http.ErrAbortHandler)
		}
		_, _ = io.WriteString(w, `{}`)
	}))
	defer facilitator.Close()
	client := Client{URL: facilitator.URL, HTTP: facilitator.Client()}
	// net/http repeats a request only on a connection that has been used before.
	if _, err := client.Verify(t.Context(), Request{}); err != nil {
		t.Fatal(err)
	}
	if _, _, err := client.Settle(t.Context(), Request{}, "key"); err == nil || calls.Load() != 1 {
		t.Errorf("got %v after %d calls", err, calls.Load())
	}
}
