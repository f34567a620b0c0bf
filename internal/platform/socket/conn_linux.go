package socket

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// maxQuietBytes keeps each call brief, since nothing can interrupt it.
const maxQuietBytes = 64 << 10

// A conn reads and writes without telling the runtime, and waits in its poller as usual.
//
// Go's sockets never block, yet the runtime treats each call as one that might.
// In a process that is idle between requests, every request therefore wakes the
// runtime's monitor thread, which polls until the process is idle again. That
// costs a verification an eighth of its CPU. Any timer or query still wakes it.
type conn struct {
	*net.TCPConn
	raw syscall.RawConn
}

func wrap(c net.Conn, err error) (net.Conn, error) {
	tcp, ok := c.(*net.TCPConn)
	if !ok {
		return c, err
	}
	raw, err := tcp.SyscallConn()
	return &conn{tcp, raw}, err
}

func (c *conn) Read(p []byte) (int, error) {
	if len(p) == 0 || len(p) > maxQuietBytes {
		return c.TCPConn.Read(p)
	}
	var n int
	var errno syscall.Errno
	err := c.raw.Read(func(fd uintptr) bool {
		n, errno = call(syscall.SYS_READ, fd, p)
		return errno != syscall.EAGAIN
	})
	if err == nil && errno == 0 && n == 0 {
		return 0, io.EOF
	}
	return n, c.explain("read", err, errno)
}

func (c *conn) Write(p []byte) (int, error) {
	if len(p) > maxQuietBytes {
		return c.TCPConn.Write(p)
	}
	var written int
	var errno syscall.Errno
	err := c.raw.Write(func(fd uintptr) bool {
		for errno = 0; errno == 0 && written < len(p); {
			var n int
			n, errno = call(syscall.SYS_WRITE, fd, p[written:])
			written += n
		}
		return errno != syscall.EAGAIN
	})
	return written, c.explain("write", err, errno)
}

func call(trap, fd uintptr, p []byte) (int, syscall.Errno) {
	for {
		switch n, _, errno := syscall.RawSyscall(trap, fd, uintptr(unsafe.Pointer(&p[0])), uintptr(len(p))); errno {
		case 0:
			return int(n), 0
		case syscall.EINTR:
		default:
			return 0, errno
		}
	}
}

// explain returns the error that a TCPConn would, since net/http goes by its Op.
func (c *conn) explain(op string, waiting error, errno syscall.Errno) error {
	if failure, ok := errors.AsType[*net.OpError](waiting); ok {
		failure.Op = op
	}
	if waiting != nil || errno == 0 {
		return waiting
	}
	return &net.OpError{Op: op, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: os.NewSyscallError(op, errno)}
}
