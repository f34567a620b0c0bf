package stellarrpc

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/souk402/souk/sdk/httpclient"
)

func healthy(w http.ResponseWriter, _ *http.Request) {
	fmt.Fprint(w, `{"result":{"passphrase":"test","latestLedger":7}}`)
}

func TestCallSurvivesTheEndOfAnIdleConnection(t *testing.T) {
	var closing atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if closing.Swap(false) {
			panic(http.ErrAbortHandler)
		}
		healthy(w, r)
	}))
	defer server.Close()
	client, _ := New("test", server.URL)
	for range 2 {
		if _, err := client.Health(t.Context()); err != nil {
			t.Fatal(err)
		}
		closing.Store(true)
	}
}

// A fadingConn loses what is written to it once it has faded, as when a NAT forgets it.
type fadingConn struct {
	net.Conn
	faded *atomic.Bool
}

func (c fadingConn) Write(data []byte) (int, error) {
	if c.faded.Load() {
		return len(data), nil
	}
	return c.Conn.Write(data)
}

func TestRetryAfterIsSecondsOrADate(t *testing.T) {
	now := time.Unix(1_800_000_000, 0)
	for header, want := range map[string]time.Duration{
		"": 0, "soon": 0, "-1": 0, "2": 2 * time.Second, "999999": maxRetryAfter,
		now.Add(7 * time.Second).UTC().Format(http.TimeFormat): 7 * time.Second, now.Add(-time.Hour).UTC().Format(http.TimeFormat): 0,
	} {
		if got, _ := httpclient.RetryAfter(http.Header{"Retry-After": {header}}, now); min(got, maxRetryAfter) != want {
			t.Errorf("%q: got %v, want %v", header, got, want)
		}
	}
}
