package socket

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/url"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/nettest"
)

func pipe(t *testing.T) (dialled, accepted net.Conn, stop func(), err error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, nil, nil, err
	}
	defer l.Close()
	if dialled, err = Dial(t.Context(), "tcp", l.Addr().String()); err == nil {
		accepted, err = Listener(l).Accept()
	}
	return dialled, accepted, func() { _, _ = dialled.Close(), accepted.Close() }, err
}

func connected(t *testing.T) (dialled, accepted net.Conn) {
	t.Helper()
	dialled, accepted, stop, err := pipe(t)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stop)
	return dialled, accepted
}

func TestConnectionsKeepTheContractOfNetConn(t *testing.T) {
	nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) { return pipe(t) })
}

func TestWritesThatFillTheSocketArriveWhole(t *testing.T) {
	writer, reader := connected(t)
	sent := make([]byte, 8<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	go func() {
		defer writer.Close()
		for chunk := range slices.Chunk(sent, 60_001) {
			if n, err := writer.Write(chunk); n != len(chunk) || err != nil {
				t.Errorf("wrote %d of %d bytes: %v", n, len(chunk), err)
			}
		}
	}()
	var received bytes.Buffer
	// Small reads keep the writer waiting.
	if _, err := io.CopyBuffer(struct{ io.Writer }{&received}, struct{ io.Reader }{reader}, make([]byte, 500)); err != nil || !bytes.Equal(received.Bytes(), sent) {
		t.Errorf("received %d bytes that differ from the %d sent: %v", received.Len(), len(sent), err)
	}
}

// net/http takes a caller for gone, and stays silent, only on an OpError whose Op is "read".
func TestErrorsReadAsThoseOfATCPConn(t *testing.T) {
	peer, conn := connected(t)
	expect := func(op string, cause, err error) {
		t.Helper()
		if failure, ok := errors.AsType[*net.OpError](err); !ok || failure.Op != op || !errors.Is(err, cause) {
			t.Errorf("got %v, want a failed %s for %v", err, op, cause)
		}
	}
	_ = peer.(interface{ SetLinger(int) error }).SetLinger(0)
	_ = peer.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	_, err := conn.Read(make([]byte, 1))
	expect("read", syscall.ECONNRESET, err)
	_, err = conn.Write([]byte("x"))
	expect("write", syscall.EPIPE, err)
	_, err = peer.Read(make([]byte, 1))
	expect("read", net.ErrClosed, err)
}

func TestIsSecure(t *testing.T) {
	for text, want := range map[string]bool{
		"https://example.com": true, "http://127.0.0.1:80": true, "http://[::1]": true, "http://LocalHost": true,
		"http://example.com": false, "http://10.0.0.1": false, "http://shop.localhost": false,
		"http://127.0.0.1.example.com": false, "http://localhost@example.com": false, "ftp://localhost": false,
	} {
		if u, err := url.Parse(text); err != nil || IsSecure(u) != want {
			t.Errorf("%s: want %v (%v)", text, want, err)
		}
	}
}
