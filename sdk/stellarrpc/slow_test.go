//go:build slow

package stellarrpc

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/souk402/souk/internal/platform/waitfor"
)

// This waits out the real timeout of a ping.

func TestDeadHTTP2ConnectionIsReplaced(t *testing.T) {
	t.Parallel()
	server := httptest.NewUnstartedServer(http.HandlerFunc(healthy))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()

	client, _ := New("test", server.URL)
	transport := client.nodes[0].transport.(*http.Transport)
	transport.TLSClientConfig = server.Client().Transport.(*http.Transport).TLSClientConfig
	var faded, dialled atomic.Bool
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil || dialled.Swap(true) {
			return conn, err
		}
		return fadingConn{conn, &faded}, nil
	}
	if _, err := client.Health(t.Context()); err != nil {
		t.Fatal(err)
	}

	faded.Store(true)
	waitfor.True(t, "a new connection", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		_, err := client.Health(ctx)
		return err == nil
	})
}
