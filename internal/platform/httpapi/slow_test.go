//go:build slow

package httpapi_test

import (
	"io"
	"net"
	"strings"
	"testing"
	"time"
)

// This waits out the real timeout for headers.

func TestSlowAndOversizedHeadersAreCutOff(t *testing.T) {
	t.Parallel()
	address, _ := serve(t, testRouter())
	for sent, want := range map[string]string{
		"GET / HTTP/1.1\r\nHost: a\r\n": "",
		"GET / HTTP/1.1\r\nHost: a\r\nX: " + strings.Repeat("x", 104<<10) + "\r\n\r\n": "HTTP/1.1 431",
	} {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		if err := conn.SetDeadline(time.Now().Add(time.Minute)); err != nil {
			t.Fatal(err)
		}
		if _, err := io.WriteString(conn, sent); err != nil {
			t.Fatal(err)
		}
		if answer, err := io.ReadAll(conn); err != nil || !strings.HasPrefix(string(answer), want) {
			t.Errorf("got %q (%v), want %q and a closed connection", answer, err, want)
		}
	}
}
