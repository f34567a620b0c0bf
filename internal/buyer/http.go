package buyer

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"time"

	"github.com/souk402/souk/internal/x402"
)

const defaultMaxMiB = 256

// NewHTTPClient returns a client that follows no redirect, since a payment is
// for the URL that asked for it. It waits as long as stock sellers may take.
func NewHTTPClient() *http.Client {
	return &http.Client{
		Timeout:       3 * time.Minute,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// Client returns what reaches sellers.
func (b *Buyer) Client() *http.Client { return cmp.Or(b.HTTP, NewHTTPClient()) }

// A Request can be sent more than once.
type Request struct {
	Method, URL string
	Header      http.Header
	Body        []byte
	// MaxMiB bounds the response's body. It defaults to 256.
	MaxMiB int64
}

// A Response has been read to its end.
type Response struct {
	Status int
	Header http.Header
	Body   []byte
}

// OK reports whether the status is 2xx.
func (r *Response) OK() bool { return r.Status/100 == 2 }

// Challenge reads the demand for payment in a 402.
func (r *Response) Challenge() (x402.PaymentRequired, error) {
	var challenge x402.PaymentRequired
	header := r.Header.Get(x402.HeaderPaymentRequired)
	if header == "" {
		return challenge, errors.New("the 402 has no PAYMENT-REQUIRED header, so it is not x402 version 2")
	}
	if err := x402.DecodeHeader(header, &challenge); err != nil {
		return challenge, fmt.Errorf("the PAYMENT-REQUIRED header is %w", err)
	}
	if challenge.Version != x402.Version {
		return challenge, fmt.Errorf("the seller speaks x402 version %d, not %d", challenge.Version, x402.Version)
	}
	return challenge, nil
}

// Settlement returns what the seller claims became of a payment, if anything.
func (r *Response) Settlement() (claim x402.SettleResponse) {
	_ = x402.DecodeHeader(r.Header.Get(x402.HeaderPaymentResponse), &claim) // the header is optional
	return claim
}

// Refusal returns the seller's reason for a 402 to a paid request.
func (r *Response) Refusal() string {
	challenge, _ := r.Challenge()
	return cmp.Or(r.Settlement().ErrorReason, challenge.Error)
}

// Send makes a request, with a payment unless that is nil.
func (b *Buyer) Send(ctx context.Context, request Request, payment *Payment) (*Response, error) {
	client, progress := *b.Client(), io.Discard
	if patience := client.Timeout; payment != nil && patience > 0 {
		// What was paid for cannot be asked for again, so it may take as long as it keeps coming.
		var cancel context.CancelCauseFunc
		ctx, cancel = context.WithCancelCause(ctx)
		defer cancel(nil)
		silence := time.AfterFunc(patience, func() { cancel(fmt.Errorf("nothing came for %v", patience)) })
		defer silence.Stop()
		client.Timeout, progress = 0, watchdog{silence, patience}
	}
	req, err := http.NewRequestWithContext(ctx, request.Method, request.URL, bytes.NewReader(request.Body))
	if err != nil {
		return nil, err
	}
	maps.Copy(req.Header, request.Header)
	if payment != nil {
		header, err := x402.EncodeHeader(payment.Payload)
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
	maxMiB := cmp.Or(request.MaxMiB, defaultMaxMiB)
	body, err := io.ReadAll(io.TeeReader(http.MaxBytesReader(nil, resp.Body, maxMiB<<20), progress))
	if err != nil {
		return nil, fmt.Errorf("read the response, of at most %d MiB: %w", maxMiB, err)
	}
	return &Response{Status: resp.StatusCode, Header: resp.Header, Body: body}, nil
}

// A watchdog puts its timer back whenever it is written to.
type watchdog struct {
	timer    *time.Timer
	patience time.Duration
}

func (w watchdog) Write(p []byte) (int, error) {
	w.timer.Reset(w.patience)
	return len(p), nil
}
