package outbound_test

import (
	"compress/gzip"
	"context"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/internal/platform/outbound/outboundtest"
)

const origin = "http://shop.example.com"

func serve(t *testing.T, handler http.HandlerFunc) (*outboundtest.Internet, netip.Addr) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	internet := new(outboundtest.Internet)
	return internet, internet.Serve("shop.example.com", server.Listener)
}

func get(t *testing.T, cfg outbound.Config, url string) (int, string, error) {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	if err != nil {
		t.Fatal(err)
	}
	cfg.ConnectTimeout = time.Minute
	client := outbound.NewClient(cfg)
	defer client.CloseIdleConnections()
	resp, err := client.Do(req)
	if err != nil {
		return 0, "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(body), err
}

func TestOnlyVettedAddressesAreDialled(t *testing.T) {
	t.Setenv("HTTP_PROXY", "http://proxy.example.com")
	internet, addr := serve(t, func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Host+" "+r.UserAgent()) })
	dead4, dead6 := netip.MustParseAddr("11.9.9.9"), netip.MustParseAddr("2a00::9")
	internet.Answer("shop.example.com", dead4, netip.AddrFrom16(addr.As16()), dead6)
	cfg := internet.Config()
	cfg.UserAgent = "souk-test/1"

	if _, body, err := get(t, cfg, origin+":8080"); err != nil || body != "shop.example.com:8080 souk-test/1" {
		t.Fatalf("got %q, %v", body, err)
	}
	if got, want := internet.Dialled(), []string{"11.9.9.9:8080", "[2a00::9]:8080", addr.String() + ":8080"}; !slices.Equal(got, want) {
		t.Errorf("dialled %v, want %v", got, want)
	}
}

func TestPrivateHostsAreRefusedBeforeAnyDial(t *testing.T) {
	t.Parallel()
	internet, addr := serve(t, func(http.ResponseWriter, *http.Request) {})
	internet.Answer("mixed.example.com", addr, netip.MustParseAddr("10.0.0.7"))
	internet.Answer("mapped.example.com", netip.MustParseAddr("::ffff:10.0.0.7"))
	internet.Answer("self.example.com", netip.MustParseAddr("127.0.0.1"))
	internet.Answer("db.internal", addr)
	for _, host := range []string{"mixed.example.com", "mapped.example.com", "self.example.com", "db.internal", "localhost", "0x7f.1", "[fc00::1]"} {
		if _, _, err := get(t, internet.Config(), "http://"+host); !errors.Is(err, outbound.ErrNotPublic) || strings.Contains(err.Error(), "10.0.0.7") {
			t.Errorf("%s gave %v", host, err)
		}
	}
	if dialled := internet.Dialled(); len(dialled) > 0 {
		t.Errorf("dialled %v", dialled)
	}
}

func TestLoopbackWhenAllowed(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	cfg := outbound.Config{Policy: outbound.Policy{AllowLoopback: true}, Resolver: new(outboundtest.Internet)}
	for _, host := range []string{"127.0.0.1", "shop.localhost"} {
		if status, _, err := get(t, cfg, strings.Replace(server.URL, "127.0.0.1", host, 1)); status != http.StatusNotFound {
			t.Errorf("%s gave %d, %v", host, status, err)
		}
	}
}

func TestRedirectIsReturned(t *testing.T) {
	t.Parallel()
	internet, _ := serve(t, func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/next", http.StatusFound) })
	if status, _, err := get(t, internet.Config(), origin); status != http.StatusFound {
		t.Errorf("got %d, %v", status, err)
	}
}

func TestBodyIsBoundedAfterDecompression(t *testing.T) {
	t.Parallel()
	const size = 100_000
	internet, _ := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		packed := gzip.NewWriter(w)
		_, _ = packed.Write(make([]byte, size))
		_ = packed.Close()
	})
	for limit, want := range map[int64]error{size: nil, size - 1: outbound.ErrTooLarge} {
		cfg := internet.Config()
		cfg.MaxBodyBytes = limit
		if _, body, err := get(t, cfg, origin); !errors.Is(err, want) || int64(len(body)) != limit {
			t.Errorf("limit %d: read %d bytes, %v", limit, len(body), err)
		}
	}
}

func TestStalledBodyTimesOut(t *testing.T) {
	t.Parallel()
	for _, status := range []int{http.StatusOK, http.StatusResetContent, http.StatusFound} {
		internet, _ := serve(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Location", "/next")
			w.WriteHeader(status)
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		})
		cfg := internet.Config()
		cfg.Timeout = 100 * time.Millisecond
		_, _, err := get(t, cfg, origin)
		if timeout, ok := errors.AsType[net.Error](err); !ok || !timeout.Timeout() {
			t.Errorf("status %d gave %v", status, err)
		}
	}
}

func TestUnaskedUpgradeHoldsNoConnection(t *testing.T) {
	t.Parallel()
	internet, _ := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: other\r\n\r\n")
		_, _ = io.Copy(io.Discard, conn)
	})
	if status, _, err := get(t, internet.Config(), origin); status != http.StatusSwitchingProtocols || err != nil {
		t.Errorf("got %d, %v", status, err)
	}
}

func TestCertificateMustNameTheHost(t *testing.T) {
	t.Parallel()
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	internet := new(outboundtest.Internet)
	cfg := internet.Config()
	cfg.RootCAs = x509.NewCertPool()
	cfg.RootCAs.AddCert(server.Certificate())
	for host, trusted := range map[string]bool{"example.com": true, "example.org": false} {
		internet.Serve(host, server.Listener)
		if _, _, err := get(t, cfg, "https://"+host); (err == nil) != trusted {
			t.Errorf("%s gave %v", host, err)
		}
	}
}

func TestMCPClientWorksThroughTheGuard(t *testing.T) {
	t.Parallel()
	server := mcp.NewServer(&mcp.Implementation{Name: "shop"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "ping"}, func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
		return &mcp.CallToolResult{}, nil, nil
	})
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{DisableLocalhostProtection: true})
	internet, _ := serve(t, handler.ServeHTTP)

	transport := &mcp.StreamableClientTransport{Endpoint: origin, HTTPClient: outbound.NewClient(internet.Config()), DisableStandaloneSSE: true}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	if listed, err := session.ListTools(t.Context(), nil); err != nil || len(listed.Tools) != 1 {
		t.Errorf("got %+v, %v", listed, err)
	}
}
