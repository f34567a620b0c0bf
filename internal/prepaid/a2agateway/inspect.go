package a2agateway

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"mime"
	"net/http"

	"github.com/souk402/souk/internal/prepaid/jsonrpc"
)

// inspect calls visit with each JSON-RPC response in a body before passing that response on.
// Once a response is too large, the rest of the body is passed on without being inspected.
func inspect(resp *http.Response, visit func(jsonrpc.Response)) {
	resp.Body = &inspectedBody{Closer: resp.Body, source: bufio.NewReader(resp.Body), contentType: resp.Header.Get("Content-Type"), visit: visit}
}

type inspectedBody struct {
	io.Closer
	source      *bufio.Reader
	contentType string
	visit       func(jsonrpc.Response)

	visited  bytes.Buffer
	tooLarge bool
	err      error
}

func (b *inspectedBody) Read(p []byte) (int, error) {
	if b.visited.Len() == 0 && b.err == nil && !b.tooLarge {
		b.readResponse()
		_ = jsonrpc.Each(b.contentType, bytes.NewReader(b.visited.Bytes()), b.visit) // what cannot be read is passed on all the same
	}
	switch {
	case b.visited.Len() > 0:
		return b.visited.Read(p)
	case b.err != nil:
		return 0, b.err
	}
	return b.source.Read(p)
}

// readResponse reads a stream up to the blank line that ends an event, and any other body to its end.
func (b *inspectedBody) readResponse() {
	mediaType, _, _ := mime.ParseMediaType(b.contentType)
	for b.visited.Len() <= jsonrpc.MaxReplyBytes {
		line, err := b.source.ReadSlice('\n')
		b.visited.Write(line)
		if !errors.Is(err, bufio.ErrBufferFull) {
			b.err = err
		}
		if b.err != nil || mediaType == "text/event-stream" && len(bytes.TrimRight(line, "\r\n")) == 0 {
			return
		}
	}
	b.tooLarge = true
}
