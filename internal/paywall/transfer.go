package paywall

import (
	"io"
	"net/http"
	"sync/atomic"
	"time"
)

// stallTimeout is how long a buyer may send or read nothing. It replaces
// the server's limits on a whole request, which would cut off an upload or a stream.
const stallTimeout = time.Minute

// A transfer is a response that, like its request's body, may take any time while it makes progress.
type transfer struct {
	http.ResponseWriter
	upload upload
}

type upload struct {
	io.ReadCloser
	connection *http.ResponseController
	ended      atomic.Bool
}

// allowLongTransfers lets uploads and responses run for as long as they make progress.
func allowLongTransfers(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t := &transfer{ResponseWriter: w, upload: upload{ReadCloser: r.Body, connection: http.NewResponseController(w)}}
		if t.upload.ended.Store(r.ContentLength == 0); r.ContentLength != 0 {
			wrapped := *r
			wrapped.Body, r = &t.upload, &wrapped
			t.extend() // for 100 Continue
		}
		defer t.extend() // for what the server writes last
		next.ServeHTTP(t, r)
	})
}

func (u *upload) Read(p []byte) (int, error) {
	// After the body, the server reads only to learn of a hang-up, and a deadline would look like one.
	if u.ended.Load() {
		return 0, io.EOF
	}
	_ = u.connection.SetReadDeadline(time.Now().Add(stallTimeout)) // If it fails, so does the read.
	n, err := u.ReadCloser.Read(p)
	u.ended.Store(err == io.EOF)
	return n, err
}

func (t *transfer) extend() {
	_ = t.upload.connection.SetWriteDeadline(time.Now().Add(stallTimeout)) // If it fails, so does the write.
}

func (t *transfer) WriteHeader(status int) {
	// The upstream may answer while it still reads. To reuse the connection, the server would discard the rest of the upload.
	if status/100 == 2 && !t.upload.ended.Load() {
		t.Header().Set("Connection", "close")
	}
	t.ResponseWriter.WriteHeader(status)
}

func (t *transfer) Write(p []byte) (int, error) {
	t.extend()
	return t.ResponseWriter.Write(p)
}

// FlushError is for [http.ResponseController].
func (t *transfer) FlushError() error {
	t.extend()
	return t.upload.connection.Flush()
}

// Unwrap is for [http.ResponseController].
func (t *transfer) Unwrap() http.ResponseWriter { return t.ResponseWriter }
