package x402

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json"
)

// maxAnswerBytes is where stock clients stop reading a facilitator's answer.
const maxAnswerBytes = 1 << 20

// A Client calls any x402 facilitator. An error means that no verdict arrived,
// so after Settle the payment may still have landed.
type Client struct {
	URL    string
	APIKey string       // sent as a bearer token when set
	HTTP   *http.Client // http.DefaultClient when nil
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
	_, err := c.call(ctx, http.MethodGet, "/supported", nil, "", &answer)
	return answer, err
}

// Verify asks whether the payment would settle.
func (c *Client) Verify(ctx context.Context, request Request) (VerifyResponse, error) {
	var answer VerifyResponse
	_, err := c.call(ctx, http.MethodPost, "/verify", request, "", &answer)
	return answer, err
}

// Settle submits the payment, and also returns the EXTENSION-RESPONSES header.
// The idempotency key may be empty; it must never be a value the buyer chose.
func (c *Client) Settle(ctx context.Context, request Request, idempotencyKey string) (SettleResponse, string, error) {
	var answer SettleResponse
	header, err := c.call(ctx, http.MethodPost, "/settle", request, idempotencyKey, &answer)
	return answer, header.Get(HeaderExtensionResponses), err
}

func (c *Client) call(ctx context.Context, method, path string, body any, idempotencyKey string, answer any) (http.Header, error) {
	var encoded bytes.Buffer
	if body != nil {
		if err := json.MarshalWrite(&encoded, body); err != nil {
			return nil, fmt.Errorf("encode %s request: %w", path, err)
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(c.URL, "/")+path, &encoded)
	if err != nil {
		return nil, fmt.Errorf("build %s request: %w", path, err)
	}
	req.Header.Set("Content-Type", "application/json")
	if c.APIKey != "" {
		req.Header.Set("Authorization", "Bearer "+c.APIKey)
	}
	if idempotencyKey != "" {
		req.Header.Set(HeaderIdempotencyKey, idempotencyKey)
		// With that header net/http would silently repeat the call after a dropped
		// connection, and pass a second call's refusal off as the first's.
		req.GetBody = nil
	}

	resp, err := cmp.Or(c.HTTP, http.DefaultClient).Do(req)
	if err != nil {
		return nil, fmt.Errorf("call the facilitator: %w", err)
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(io.LimitReader(resp.Body, maxAnswerBytes))
	if err != nil {
		return nil, fmt.Errorf("read the facilitator's answer: %w", err)
	}
	if resp.StatusCode != http.StatusOK {
		return nil, &StatusError{Status: resp.StatusCode, Body: data}
	}
	if err := json.Unmarshal(data, answer); err != nil {
		return nil, fmt.Errorf("decode the facilitator's answer: %w", err)
	}
	return resp.Header, nil
}
