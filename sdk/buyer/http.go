package buyer

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"time"

	"github.com/souk402/souk/sdk/httpclient"
	"github.com/souk402/souk/sdk/x402"
)

const defaultMaxMiB = 256

// defaultClient waits as long as stock sellers may take.
// It keeps many connections, since a new one would cost a call through a payment channel more than its payment does.
var defaultClient = httpclient.New(httpclient.Options{Timeout: 3 * time.Minute, IdleConnsPerHost: 256})

// Client returns the HTTP client that the buyer uses.
func (b *Buyer) Client() *http.Client { return cmp.Or(b.HTTP, defaultClient) }

// A Request is a call to a seller. It holds its body in memory, so that it can be sent more than once.
type Request struct {
	Method, URL string
	Header      http.Header
	Body        []byte
	// Tool makes this a call to the MCP server at the URL. Body is then the tool's arguments.
	Tool *Tool
	// MaxMiB bounds a body that is kept in memory. It defaults to 256.
	MaxMiB int64
	// Output, if set, gets the body of a 2xx HTTP response as it arrives.
	Output io.Writer

	// Save, if set, is given a new payment before Pay sends it, so that it can outlive a crash.
	Save func(*Payment) error
	// Resume, if set, is an earlier payment for this request. Pay sends it, and signs no other.
	Resume *Payment

	opening string // the deposit with which to open a payment channel
	host    string // for the Host header, if it is not the URL's
	// redirectedInClear is set if a redirect that anyone on the way could have written led to the URL.
	redirectedInClear bool
	// onOutput is told of a response just before its body starts to go to Output.
	onOutput func(response *Response, paid bool)
}

func (r Request) save(payment *Payment) error {
	if r.Save == nil {
		return nil
	}
	if err := r.Save(payment); err != nil {
		return fmt.Errorf("cannot save the payment before sending it: %w", err)
	}
	return nil
}

// answering returns the request that carries a payment in the way that a demand came.
func (r Request) answering(demand *Response) Request {
	if r.Tool != nil {
		r.Tool = new(*r.Tool)
		r.Tool.payInHeader = !demand.inResult
	}
	return r
}

func (r Request) maxMiB() int64 { return cmp.Or(r.MaxMiB, defaultMaxMiB) }

// Send makes a request once, with a payment unless that is nil. The HTTP client's timeout bounds
// the whole of an unpaid request, but only each silence in a paid one. Send returns both
// a response and an error only if the body broke off after part of it went to Output.
func (b *Buyer) Send(ctx context.Context, request Request, payment *Payment) (*Response, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	client := *b.Client()
	// Following a redirect would pay a URL that the budget was never shown, and carry the payment there.
	client.CheckRedirect = defaultClient.CheckRedirect
	var idle *watchdog
	if payment != nil && client.Timeout > 0 {
		idle, client.Timeout = newWatchdog(client.Timeout, cancel), 0
		defer idle.timer.Stop()
	}
	if request.Tool != nil {
		return callTool(ctx, client, idle, request, payment)
	}
	req, err := http.NewRequestWithContext(ctx, request.Method, request.URL, bytes.NewReader(request.Body))
	if err != nil {
		return nil, err
	}
	if len(request.Body) > 0 {
		req.Body = idle.watch(req.Body)
	}
	maps.Copy(req.Header, request.Header)
	req.Host = cmp.Or(request.host, req.Host)
	if payment != nil {
		header, err := x402.EncodeHeader(payment.message(), x402.Lenient)
		if err != nil {
			return nil, err
		}
		req.Header.Set(x402.HeaderPaymentSignature, header)
	}
	resp, err := client.Do(req)
	if err != nil {
		return nil, errors.Unwrap(err) // without the URL, whose query may hold a key
	}
	defer resp.Body.Close()
	resp.Body, request.Output = idle.watch(resp.Body), idle.pauseDuring(request.Output)
	return readResponse(resp, request, payment != nil)
}

func readResponse(resp *http.Response, request Request, paid bool) (response *Response, err error) {
	response = &Response{Status: resp.StatusCode, Header: resp.Header, Trailer: resp.Trailer} // Reading the body fills in the trailer.
	if request.Output == nil || !response.OK() {
		if response.Body, err = io.ReadAll(http.MaxBytesReader(nil, resp.Body, request.maxMiB()<<20)); err != nil {
			return nil, fmt.Errorf("read the response, of at most %d MiB: %w", request.maxMiB(), err)
		}
		return response, nil
	}
	// A failure before the first byte leaves Output untouched, so the request can be sent again.
	body := bufio.NewReader(resp.Body)
	if _, err := body.Peek(1); err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("read the response: %w", err)
	}
	if request.onOutput != nil {
		request.onOutput(response, paid)
	}
	if n, err := io.Copy(request.Output, body); err != nil {
		return response, fmt.Errorf("the response broke off after %d bytes (%w)", n, err)
	}
	return response, nil
}
