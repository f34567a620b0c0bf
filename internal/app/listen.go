package app

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"syscall"
)

// Listen opens a TCP port. Its error advises changing the named setting.
func Listen(ctx context.Context, host string, port uint16, portSetting string) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, strconv.Itoa(int(port))))
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("port %d is in use; stop what is listening there, or choose another %s", port, portSetting)
	case err != nil:
		return nil, fmt.Errorf("cannot listen (choose another %s or HOST): %w", portSetting, err)
	}
	return listener, nil
}
