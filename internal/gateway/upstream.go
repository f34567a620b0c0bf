package gateway

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/internal/platform/schemacheck"
	"github.com/souk402/souk/sdk/x402"
)

// An upstream is the API that does a service's work. The operator chose its
// host, so it may be private; a buyer can only fill in its path and query.
type upstream struct {
	service     string
	method      string
	url         string // its path may hold {field} placeholders
	header      http.Header
	outputField string
	exampleURL  string // url, filled in from the example input
	healthURL   string // empty unless the file names one

	breaker breaker
	calls   atomic.Int32 // jobs that are calling the API now
}

var placeholder = regexp.MustCompile(`\{[^{}/]+\}`)

// An upstreamStatus is an HTTP error from the API. The buyer is told the status and nothing else.
type upstreamStatus int

func (s upstreamStatus) Error() string {
	return fmt.Sprintf("The upstream API answered HTTP %d.", int(s))
}

// target returns the URL to call for an input that fits the schema. A fault in
// the input is a *schemacheck.Failure.
func (u *upstream) target(input []byte) (string, error) {
	if u.method != http.MethodGet && !strings.Contains(u.url, "{") {
		return u.url, nil
	}
	var fields map[string]jsontext.Value
	if err := json.Unmarshal(input, &fields); err != nil {
		return "", err
	}
	path, fixedQuery, _ := strings.Cut(u.url, "?")
	for _, mark := range placeholder.FindAllString(path, -1) {
		name := mark[1 : len(mark)-1]
		// Escaping is not enough, since some servers resolve dots and slashes after decoding the path.
		text := x402.PlainText(fields[name])
		if strings.Trim(text, ".") == "" || strings.ContainsAny(text, `/\;`) {
			return "", badField(name, `it must not be null, empty or only dots, or hold /, \ or ;`)
		}
		path = strings.Replace(path, mark, url.PathEscape(text), 1)
	}
	query := url.Values{}
	fixed, _ := url.ParseQuery(fixedQuery)
	for name, value := range fields {
		if u.method != http.MethodGet || strings.Contains(u.url, "{"+name+"}") || value.Kind() == 'n' {
			continue
		}
		if fixed.Has(name) {
			return "", badField(name, "it is not allowed")
		}
		var items []jsontext.Value
		if json.Unmarshal(value, &items) != nil {
			items = []jsontext.Value{value}
		}
		for _, item := range items {
			text := x402.PlainText(item)
			if item.Kind() == 'n' {
				text = "null" // which the API can tell from an empty string
			}
			query.Add(name, text)
		}
	}
	return strings.TrimSuffix(path+"?"+strings.Trim(fixedQuery+"&"+outbound.EncodeQuery(query), "&"), "?"), nil
}

func badField(name, message string) error {
	pointer := jsontext.Pointer("").AppendToken(name)
	return &schemacheck.Failure{Kind: schemacheck.DocumentInvalid, Problems: []schemacheck.Problem{{Pointer: string(pointer), Message: message}}}
}

func (u *upstream) callOnce(ctx context.Context, client *http.Client, j *job) ([]byte, error) {
	u.calls.Add(1)
	defer u.calls.Add(-1)
	target, err := u.target(j.Input)
	if err != nil {
		return nil, err
	}
	header, body := u.header.Clone(), j.Input
	if u.method == http.MethodGet {
		body = nil
	} else {
		header.Set("Content-Type", "application/json")
	}
	// A crash can make a job run twice. This lets the API notice.
	header.Set("Idempotency-Key", j.ID)
	output, contentType, err := send(ctx, client, u.method, target, header, body)
	if err != nil || u.outputField == "" {
		return output, err
	}
	var value any = string(output)
	if strings.Contains(contentType, "json") {
		value = jsontext.Value(output)
	}
	return json.Marshal(map[string]any{u.outputField: value})
}

// send returns the body of a 2xx answer. Any other status is an upstreamStatus.
func send(ctx context.Context, client *http.Client, method, url string, header http.Header, body []byte) (_ []byte, contentType string, _ error) {
	req, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return nil, "", errors.Unwrap(err) // without the URL, which may hold a key
	}
	req.Header = header
	resp, err := client.Do(req)
	if err != nil {
		return nil, "", errors.Unwrap(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return nil, "", upstreamStatus(resp.StatusCode)
	}
	output, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, jobapi.MaxOutputBytes))
	if err != nil {
		return nil, "", fmt.Errorf("read an output of at most %d bytes: %w", jobapi.MaxOutputBytes, err)
	}
	return output, resp.Header.Get("Content-Type"), nil
}
