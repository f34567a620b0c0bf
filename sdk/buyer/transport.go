package buyer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"strconv"

	"github.com/souk402/souk/sdk/httpclient"
)

// RoundTrip makes a request, and pays if it is answered with a 402 that the buyer accepts. If the buyer
// refuses the terms, that is the error. Otherwise the seller's last response is returned, whatever its status.
//
// The request's body is held in memory, and a successful response's is streamed. The payment is not
// looked for on the chain: the PAYMENT-RESPONSE header is only the seller's claim. A client that
// follows redirects pays at most once for all of them. The buyer's own HTTP must not use this transport.
//
// A request that is made again after an error pays again. To resume a payment instead, use [Buyer.Pay].
//
//nolint:bodyclose // The caller closes the response that is returned, and the other holds nothing.
func (b *Buyer) RoundTrip(req *http.Request) (*http.Response, error) {
	request := Request{Method: req.Method, URL: req.URL.String(), Header: req.Header, host: req.Host}
	var paidBefore bool
	for earlier := range redirectedFrom(req) {
		paidBefore = paidBefore || earlier.Context().Value(paidKey{}) != nil
		request.redirectedInClear = request.redirectedInClear || !httpclient.IsSecure(earlier.URL)
	}
	if req.Body != nil {
		body, err := io.ReadAll(req.Body)
		if err = errors.Join(err, req.Body.Close()); err != nil {
			return nil, fmt.Errorf("read the request's body: %w", err)
		}
		request.Body = body
	}

	// The exchange runs until the body has been read, so it needs a goroutine. The first answer that it gives is the one returned.
	type answer struct {
		resp *http.Response
		err  error
	}
	answers := make(chan answer, 2)
	ctx, cancel := context.WithCancel(req.Context())
	reader, writer := io.Pipe()
	request.Output = writer
	request.onOutput = func(r *Response, paid bool) { answers <- answer{resp: r.toHTTP(req, stream{reader, cancel}, paid)} }
	go func() {
		defer cancel()
		stop := context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })
		response, paid, err := b.roundTrip(ctx, request, paidBefore)
		stop()
		if writer.CloseWithError(err); err != nil {
			answers <- answer{err: err}
			return
		}
		answers <- answer{resp: response.toHTTP(req, io.NopCloser(bytes.NewReader(response.Body)), paid)}
	}()
	first := <-answers
	return first.resp, first.err
}

func (b *Buyer) roundTrip(ctx context.Context, request Request, paidBefore bool) (_ *Response, paid bool, _ error) {
	if paidBefore {
		response, err := b.Send(ctx, request, nil)
		return response, false, err
	}
	purchase, err := b.exchange(ctx, request)
	if unpayable, ok := errors.AsType[unpayableError](err); ok {
		return unpayable.response, false, nil
	}
	if err == nil && purchase.sendErr != nil {
		err = purchase.fault()
	}
	if err != nil {
		return nil, false, err
	}
	return purchase.Response, purchase.Payment != nil, nil
}

// paidKey marks the context of a response's request if that request was paid for.
type paidKey struct{}

// redirectedFrom yields the requests whose redirects led to this one.
func redirectedFrom(req *http.Request) iter.Seq[*http.Request] {
	return func(yield func(*http.Request) bool) {
		for r := req.Response; r != nil && r.Request != nil; r = r.Request.Response {
			if !yield(r.Request) {
				return
			}
		}
	}
}

func (r *Response) toHTTP(req *http.Request, body io.ReadCloser, paid bool) *http.Response {
	if paid {
		req = req.WithContext(context.WithValue(req.Context(), paidKey{}, true))
	}
	length, err := strconv.ParseInt(r.Header.Get("Content-Length"), 10, 64)
	if err != nil {
		length = -1
	}
	return &http.Response{
		Status: fmt.Sprint(r.Status, " ", http.StatusText(r.Status)), StatusCode: r.Status, Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: r.Header.Clone(), Trailer: r.Trailer, Body: body, ContentLength: length, Request: req,
	}
}

// A stream is a response's body. Closing it ends the exchange.
type stream struct {
	*io.PipeReader
	cancel context.CancelFunc
}

func (s stream) Close() error {
	s.cancel()
	return s.PipeReader.Close()
}
