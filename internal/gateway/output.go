package gateway

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
)

const (
	// chunkSize is the most of an output that a request holds in memory.
	chunkSize = 128 << 10
	// downloadTimeout is the time that a buyer has to take each chunk. The whole download has no time limit.
	downloadTimeout = 2 * time.Minute
)

// serveOutput answers with a job that has succeeded. It reads the output from the
// database only as fast as the buyer takes it, and honours Range on a GET.
func (g *Gateway) serveOutput(w http.ResponseWriter, r *http.Request, view *jobView) error {
	fields := *view.Job
	fields.Output = nil
	prefix, err := json.Marshal(fields)
	if err != nil {
		return err
	}
	prefix = append(bytes.TrimSuffix(prefix, []byte("}")), `,"output":`...)
	body := &resultBody{prefix: prefix, outputSize: view.outputSize, chunk: view.Output}
	extendDeadline := func() {
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(downloadTimeout)) // on a closed connection the write fails too
	}
	extendDeadline()
	body.fetch = func(offset int) (chunk []byte, err error) {
		extendDeadline()
		ctx, cancel := context.WithTimeout(r.Context(), storeTimeout)
		defer cancel()
		err = g.retryStore(ctx, func(ctx context.Context) (err error) {
			chunk, err = g.store.outputChunk(ctx, view.ID, offset)
			return err
		})
		return chunk, err
	}

	// A job's output never changes, so its other fields identify the whole body.
	sum := sha256.Sum256(prefix)
	w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sum[:16]))
	w.Header().Set("Content-Type", "application/json")
	// HTTP lets us ignore a list of ranges, each of which would cost a query.
	conditions := r
	if r.Method == http.MethodPost || strings.Contains(r.Header.Get("Range"), ",") {
		conditions = &http.Request{Method: r.Method}
	}
	http.ServeContent(w, conditions, "", time.Time{}, io.NewSectionReader(body, 0, int64(len(prefix)+view.outputSize+len("}"))))
	return nil
}

// A resultBody is a job's JSON: a prefix, the output, and a closing brace.
type resultBody struct {
	prefix     []byte
	outputSize int
	fetch      func(offset int) ([]byte, error)

	chunk       []byte // the part of the output that was fetched last
	chunkOffset int
}

func (b *resultBody) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) && err == nil {
		var next []byte
		next, err = b.from(int(offset) + n)
		n += copy(p[n:], next)
	}
	return n, err
}

// from returns at least one byte of the body, starting at an offset.
func (b *resultBody) from(offset int) ([]byte, error) {
	switch offset -= len(b.prefix); {
	case offset < 0:
		return b.prefix[len(b.prefix)+offset:], nil
	case offset == b.outputSize:
		return []byte("}"), nil
	case offset > b.outputSize:
		return nil, io.EOF
	case offset < b.chunkOffset || offset >= b.chunkOffset+len(b.chunk):
		chunk, err := b.fetch(offset)
		if err != nil {
			return nil, err
		} else if len(chunk) == 0 {
			return nil, io.ErrUnexpectedEOF // the job's retention has ended
		}
		b.chunk, b.chunkOffset = chunk, offset
	}
	return b.chunk[offset-b.chunkOffset:], nil
}
