package httpclient

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const maxAnswerBytes = 8 << 20

var defaultClient = New(Options{Timeout: time.Minute})

// ErrUnexpectedAnswer means that a server answered with success, but not with the JSON that was expected.
var ErrUnexpectedAnswer = errors.New("did not answer with the expected JSON")

// An APIError is a server's refusal of a request. Souk's routes send it as JSON, under the name "error".
type APIError struct {
	Status     int           `json:"-"`
	Code       string        `json:"code"`
	Reason     string        `json:"reason"`    // says what to fix
	Retryable  bool          `json:"retryable"` // the unchanged request may pass later
	RetryAfter time.Duration `json:"-"`         // the Retry-After header, if there is one
}

func (e *APIError) Error() string { return e.Code + ": " + e.Reason }

// An API calls the JSON routes under one base URL.
type API struct {
	URL    string
	HTTP   *http.Client // the default waits a minute and follows no redirect
	Bearer string       // sent as a bearer token when set
}

// An Answer is a response that has been read, up to 8 MiB of it.
type Answer struct {
	Status int
	Header http.Header
	Body   []byte
}

// Do sends in, unless it is nil, and decodes the answer into out, unless that is nil.
// Any status but 2xx is returned as an [*APIError].
func (a API) Do(ctx context.Context, method, path string, in, out any) error {
	answer, err := a.Send(ctx, method, path, nil, in)
	switch {
	case err != nil:
		return err
	case answer.Status/100 != 2:
		return ReadError(answer.Status, answer.Header, answer.Body)
	case out != nil && json.Unmarshal(answer.Body, out) != nil:
		base, _ := url.Parse(a.URL) // Send has parsed it
		return fmt.Errorf("%s %w", strings.TrimRight(base.Redacted(), "/")+path, ErrUnexpectedAnswer)
	}
	return nil
}

// Send makes a request with extra headers, and returns the answer whatever its status.
func (a API) Send(ctx context.Context, method, path string, header http.Header, in any) (Answer, error) {
	var body bytes.Buffer
	if in != nil {
		if err := json.MarshalWrite(&body, in); err != nil {
			return Answer{}, fmt.Errorf("encode the request: %w", err)
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, strings.TrimRight(a.URL, "/")+path, &body)
	if err != nil {
		return Answer{}, err
	}
	maps.Copy(req.Header, header)
	req.Header.Set("Content-Type", "application/json")
	if a.Bearer != "" {
		req.Header.Set("Authorization", "Bearer "+a.Bearer)
	}
	if header.Get("Idempotency-Key") != "" {
		// With that header, net/http would silently repeat the request after a dropped
		// connection, and the caller would take the second answer for the first.
		req.GetBody = nil
	}
	resp, err := cmp.Or(a.HTTP, defaultClient).Do(req)
	if err != nil {
		return Answer{}, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(io.LimitReader(resp.Body, maxAnswerBytes))
	if err != nil {
		return Answer{}, fmt.Errorf("the answer of %s broke off: %w", req.URL.Redacted(), err)
	}
	return Answer{Status: resp.StatusCode, Header: resp.Header, Body: data}, nil
}

// ReadError reads an error response in Souk's own format, as a problem document, or as an
// object with a code and a message. If it has no code, the code is the status, as in "HTTP 502".
func ReadError(status int, header http.Header, answer []byte) *APIError {
	var body struct {
		Error   jsontext.Value `json:"error"`
		Code    string         `json:"code"`
		Detail  string         `json:"detail"`
		Message string         `json:"message"`
	}
	wait, _ := RetryAfter(header, time.Now())
	refusal := APIError{Status: status, RetryAfter: wait}
	if location := header.Get("Location"); location != "" {
		refusal.Reason = "it redirects to " + location
	} else if json.Unmarshal(answer, &body) == nil {
		_ = json.Unmarshal(body.Error, &refusal) // Only Souk's own format has an object there.
	}
	refusal.Code = fmt.Sprintf("%.100s", cmp.Or(refusal.Code, body.Code, fmt.Sprint("HTTP ", status)))
	refusal.Reason = fmt.Sprintf("%.500s", cmp.Or(refusal.Reason, body.Detail, body.Message, http.StatusText(status)))
	return &refusal
}
