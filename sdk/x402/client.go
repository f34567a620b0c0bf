package x402

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/sdk/httpclient"
)

// defaultClient waits as long as stock sellers do. Each settlement holds a connection for a ledger, so it keeps many.
var defaultClient = httpclient.New(httpclient.Options{Timeout: 90 * time.Second, IdleConnsPerHost: 256})

// A Client calls any x402 facilitator. An error means that no verdict arrived,
// so after Settle the payment may still have landed.
type Client struct {
	URL    string
	APIKey string       // sent as a bearer token when set
	HTTP   *http.Client // the default waits 90 s and follows no redirect
}

// A StatusError is an answer other than HTTP 200.
type StatusError struct {
	Status int
	Body   []byte
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("the facilitator answered HTTP %d: %.200q", e.Status, e.Body)
}

// Supported asks what the facilitator settles.
func (c *Client) Supported(ctx context.Context) (Supported, error) {
	var answer Supported
	_, err := c.call(ctx, http.MethodGet, "/supported", nil, nil, &answer)
	return answer, err
}

// Verify asks whether the payment would settle.
func (c *Client) Verify(ctx context.Context, request Request) (VerifyResponse, error) {
	return c.VerifyWithKey(ctx, request, "")
}

// VerifyWithKey is Verify for a caller who will settle with this idempotency key. Under upto it claims the authorization for that key.
func (c *Client) VerifyWithKey(ctx context.Context, request Request, idempotencyKey string) (VerifyResponse, error) {
	var answer VerifyResponse
	_, err := c.call(ctx, http.MethodPost, "/verify", request, keyHeader(idempotencyKey), &answer)
	return answer, err
}

// Settle submits the payment, and also returns the EXTENSION-RESPONSES header.
// The idempotency key may be empty; it must never be a value the buyer chose.
func (c *Client) Settle(ctx context.Context, request Request, idempotencyKey string) (SettleResponse, string, error) {
	var answer SettleResponse
	sent := keyHeader(idempotencyKey)
	if request.Served != "" {
		sent.Set(HeaderServed, request.Served)
	}
	header, err := c.call(ctx, http.MethodPost, "/settle", request, sent, &answer)
	return answer, header.Get(HeaderExtensionResponses), err
}

func keyHeader(idempotencyKey string) http.Header {
	if idempotencyKey == "" {
		return http.Header{}
	}
	return http.Header{HeaderIdempotencyKey: {idempotencyKey}}
}

func (c *Client) call(ctx context.Context, method, path string, body any, header http.Header, answer any) (http.Header, error) {
	got, err := httpclient.API{URL: c.URL, HTTP: cmp.Or(c.HTTP, defaultClient), Bearer: c.APIKey}.Send(ctx, method, path, header, body)
	if err != nil {
		return nil, fmt.Errorf("call the facilitator: %w", err)
	}
	if got.Status != http.StatusOK {
		return nil, &StatusError{Status: got.Status, Body: got.Body}
	}
	if err := json.Unmarshal(got.Body, answer); err != nil {
		return nil, fmt.Errorf("decode the facilitator's answer: %w", err)
	}
	return got.Header, nil
}
