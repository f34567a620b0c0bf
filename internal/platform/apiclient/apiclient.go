// Package apiclient calls the JSON routes of a running Souk, or of a service that speaks one of its protocols.
package apiclient

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/sdk/httpclient"
)

const maxAnswerBytes = 8 << 20

var defaultClient = httpclient.New(httpclient.Options{Timeout: time.Minute})

// A Client calls the JSON routes under one base URL.
type Client struct {
	URL    string
	HTTP   *http.Client // by default, one that waits a minute and follows no redirect
	Bearer string       // if the routes need one
}

var errUnexpected = errors.New("did not answer with the expected JSON")

// Do sends in, unless it is nil, and decodes the answer into out, unless that is nil.
// Any status but 2xx is returned as a Refusal.
func (c Client) Do(ctx context.Context, method, path string, in, out any) error {
	var body bytes.Buffer
	if in != nil {
		if err := json.MarshalWrite(&body, in); err != nil {
			return err
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, strings.TrimRight(c.URL, "/")+path, &body)
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	if c.Bearer != "" {
		req.Header.Set("Authorization", "Bearer "+c.Bearer)
	}
	resp, err := cmp.Or(c.HTTP, defaultClient).Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(resp.Body, maxAnswerBytes))
	switch {
	case err != nil:
		return fmt.Errorf("the answer of %s broke off: %w", req.URL.Redacted(), err)
	case resp.StatusCode/100 != 2:
		return Refusal(resp.StatusCode, resp.Header, answer)
	case out != nil && json.Unmarshal(answer, out) != nil:
		return fmt.Errorf("%s %w", req.URL.Redacted(), errUnexpected)
	}
	return nil
}

// uncoded starts the code of a refusal that has none of its own. Its status follows.
const uncoded = "HTTP "

// Refusal reads an error body: Souk's own, a problem document, or that of MCP billing.
func Refusal(status int, header http.Header, answer []byte) *httpapi.Error {
	var body struct {
		Error   jsontext.Value `json:"error"`
		Code    string         `json:"code"`
		Detail  string         `json:"detail"`
		Message string         `json:"message"`
	}
	seconds, _ := strconv.ParseUint(header.Get("Retry-After"), 10, 16)
	refusal := httpapi.Error{Status: status, RetryAfter: time.Duration(seconds) * time.Second}
	if location := header.Get("Location"); location != "" {
		refusal.Reason = "it redirects to " + location
	} else if json.Unmarshal(answer, &body) == nil {
		_ = json.Unmarshal(body.Error, &refusal) // Only Souk's own has an object there.
	}
	refusal.Code = fmt.Sprintf("%.100s", cmp.Or(refusal.Code, body.Code, fmt.Sprint(uncoded, status)))
	refusal.Reason = fmt.Sprintf("%.500s", cmp.Or(refusal.Reason, body.Detail, body.Message, http.StatusText(status)))
	return &refusal
}
