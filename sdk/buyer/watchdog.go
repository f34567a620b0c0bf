package buyer

import (
	"context"
	"fmt"
	"io"
	"time"
)

// A watchdog ends an exchange once no bytes have moved for a while. It takes the place of an overall
// timeout for a paid request, whose response cannot be asked for again. A nil watchdog does nothing.
type watchdog struct {
	timer   *time.Timer
	timeout time.Duration
}

func newWatchdog(timeout time.Duration, cancel context.CancelCauseFunc) *watchdog {
	return &watchdog{time.AfterFunc(timeout, func() { cancel(fmt.Errorf("nothing came for %v", timeout)) }), timeout}
}

// watch returns a body that restarts the timer whenever it is read.
func (w *watchdog) watch(body io.ReadCloser) io.ReadCloser {
	if w == nil {
		return body
	}
	return watchedBody{body, w}
}

type watchedBody struct {
	io.ReadCloser
	*watchdog
}

func (b watchedBody) Read(p []byte) (int, error) {
	defer b.timer.Reset(b.timeout)
	return b.ReadCloser.Read(p)
}

// pauseDuring returns a writer that stops the timer while it writes, since a slow consumer is not the seller's silence.
func (w *watchdog) pauseDuring(output io.Writer) io.Writer {
	if w == nil || output == nil {
		return output
	}
	return pausingWriter{output, w}
}

type pausingWriter struct {
	io.Writer
	*watchdog
}

func (w pausingWriter) Write(p []byte) (int, error) {
	w.timer.Stop()
	defer w.timer.Reset(w.timeout)
	return w.Writer.Write(p)
}
