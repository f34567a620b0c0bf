// Package apiclient calls a running Souk on behalf of a command, with errors that tell its user what to check.
package apiclient

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/souk402/souk/sdk/httpclient"
)

// A Service is the base URL of a Souk, as a user gave it with --url.
type Service string

// Check refuses anything but an http or https URL to which a route can be added.
func (s Service) Check() error {
	parsed, err := url.Parse(string(s))
	if err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" || strings.ContainsAny(string(s), "?#") {
		return errors.New("it must be a base URL, such as http://127.0.0.1:8080 or https://souk.example.com")
	}
	return nil
}

// Get decodes the answer of a route. A refusal comes back as an *httpclient.APIError.
func (s Service) Get(ctx context.Context, path string, answer any) error {
	return s.call(ctx, http.MethodGet, path, nil, answer)
}

// Post is Get for a route that takes a body, which may be nil.
func (s Service) Post(ctx context.Context, path string, body, answer any) error {
	return s.call(ctx, http.MethodPost, path, body, answer)
}

func (s Service) call(ctx context.Context, method, path string, body, answer any) error {
	return s.Explain(httpclient.API{URL: string(s)}.Do(ctx, method, path, body, answer))
}

// Explain adds advice to the error of a call to the service, unless it is the service's own refusal.
func (s Service) Explain(err error) error {
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("cannot reach %s (%w); start `souk dev` or `souk serve`, or check --url", s.redacted(), failure.Err)
	}
	switch refusal, refused := errors.AsType[*httpclient.APIError](err); {
	case errors.Is(err, httpclient.ErrUnexpectedAnswer):
		return s.UnexpectedAnswer()
	case refused && strings.HasPrefix(refusal.Code, "HTTP "):
		return fmt.Errorf("%s answered %s (%s), and not as Souk does; check --url", s.redacted(), refusal.Code, refusal.Reason)
	case refused && refusal.Code == "not_found":
		return fmt.Errorf("%s serves no Bazaar; check --url", s.redacted())
	}
	return err
}

// UnexpectedAnswer returns the error for a successful answer that Souk would never give.
func (s Service) UnexpectedAnswer() error {
	return fmt.Errorf("%s answered, but not as Souk does; check --url", s.redacted())
}

func (s Service) redacted() string {
	parsed, _ := url.Parse(string(s))
	return parsed.Redacted()
}
