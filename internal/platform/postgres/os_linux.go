package postgres

import (
	"errors"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// limitSilence bounds the wait for a host that has vanished. Keep-alives do not
// apply once a query is sent, and Linux would send it again for a quarter of an hour.
func limitSilence(network, _ string, socket syscall.RawConn) (err error) {
	if !strings.HasPrefix(network, "tcp") {
		return nil
	}
	reached := socket.Control(func(fd uintptr) {
		err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(maxSilence.Milliseconds()))
	})
	if errors.Is(err, unix.ENOPROTOOPT) { // Some container sandboxes lack the option.
		return nil
	}
	return errors.Join(reached, err)
}
