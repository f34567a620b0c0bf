// Package socket holds what Souk's servers and clients share below HTTP: cheap
// TCP connections, and the rule for which URLs may carry money or secrets.
package socket

import (
	"context"
	"errors"
	"net"
)

// Listener returns l with its TCP connections made cheaper for short exchanges.
func Listener(l net.Listener) net.Listener { return listener{l} }

type listener struct{ net.Listener }

func (l listener) Accept() (net.Conn, error) { return wrap(l.Listener.Accept()) }

// Dial is a zero [net.Dialer]'s DialContext, with connections like those of [Listener].
func Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return wrap(new(net.Dialer).DialContext(ctx, network, address))
}

// Unreached reports whether a request failed for want of a connection, and so was never sent.
func Unreached(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	return ok && failure.Op == "dial"
}
