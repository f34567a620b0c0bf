package jobapi

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/internal/platform/schemacheck"
	"github.com/souk402/souk/sdk/httpclient"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

//go:embed manifest.schema.json
var manifestSchema []byte

const maxSchemaBytes = 32 << 10 // [S6]

// A Violation is a broken rule, at a JSON Pointer into the manifest.
type Violation struct {
	Rule string
	schemacheck.Problem
}

// Violations are the reasons why a manifest is not valid.
type Violations []Violation

func (v Violations) Error() string {
	lines := make([]string, len(v))
	for i, violation := range v {
		lines[i] = "[" + violation.Rule + "] " + violation.String()
	}
	return strings.Join(lines, "; ")
}

func (v *Violations) add(rule, pointer, format string, args ...any) {
	*v = append(*v, Violation{rule, schemacheck.Problem{Pointer: pointer, Message: fmt.Sprintf(format, args...)}})
}

func violation(rule, format string, args ...any) (v Violations) {
	v.add(rule, "", format, args...)
	return v
}

// ErrNoManifest is wrapped when a URL holds nothing that claims to be a manifest.
var ErrNoManifest = errors.New("no provider manifest")

// A Reader fetches and validates manifests. An invalid one gives [Violations];
// any other error means that it could not be checked.
type Reader struct {
	Schemas *schemacheck.Checker
	Lane    string
	// Development accepts plain HTTP on loopback [M6].
	Development bool
}

// Fetch reads the manifest at a URL, and also returns the response's headers.
// The client must not follow redirects.
func (r Reader) Fetch(ctx context.Context, client *http.Client, manifestURL string) (*Manifest, http.Header, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, manifestURL, nil)
	if err != nil {
		return nil, nil, err
	}
	resp, err := client.Do(req)
	if err != nil {
		return nil, nil, fmt.Errorf("fetch the manifest: %w", err)
	}
	defer resp.Body.Close()
	switch status := resp.StatusCode; {
	case status == http.StatusTooManyRequests || status >= 500:
		return nil, nil, fmt.Errorf("fetch the manifest: HTTP %d", status)
	case status != http.StatusOK:
		return nil, nil, fmt.Errorf("%w: %w", ErrNoManifest, violation("M1", "the URL answers HTTP %d, not 200, and redirects are not followed", status))
	}
	text, err := io.ReadAll(io.LimitReader(resp.Body, MaxManifestBytes+1))
	if err != nil {
		return nil, nil, fmt.Errorf("fetch the manifest: %w", err)
	}
	manifest, err := r.Read(ctx, manifestURL, text)
	if mediaType, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type")); err == nil && mediaType != "application/json" {
		return nil, nil, violation("M1", "the Content-Type is %q, not application/json", mediaType)
	}
	return manifest, resp.Header, err
}

// Describe returns the service behind a resource, if the manifest at its host's
// default URL is valid, lists it, and agrees with the options of its 402.
func (r Reader) Describe(ctx context.Context, client *http.Client, resourceURL string, accepts []x402.Requirements) (_ *Service, manifestURL string, _ error) {
	manifestURL, ok := DefaultManifestURL(resourceURL)
	if !ok {
		return nil, "", nil
	}
	manifest, _, err := r.Fetch(ctx, client, manifestURL)
	if _, invalid := errors.AsType[Violations](err); invalid {
		return nil, "", nil
	} else if err != nil {
		return nil, "", err
	}
	if service := manifest.ServiceAt(resourceURL); service != nil && manifest.CompareOptions(service, accepts) == nil {
		return service, manifestURL, nil
	}
	return nil, "", nil
}

// Read validates the text found at a URL.
func (r Reader) Read(ctx context.Context, manifestURL string, text []byte) (*Manifest, error) {
	if !claimsStandard(text) {
		return nil, fmt.Errorf("%w: %w", ErrNoManifest, violation("M8", "nothing in it names the standard %q", Standard))
	}
	if len(text) > MaxManifestBytes {
		return nil, violation("M3", "the manifest is larger than %d bytes", MaxManifestBytes)
	}
	// Canonical form also writes 60.0 as the integer it is.
	canonical := jsontext.Value(text).Clone()
	if err := canonical.Canonicalize(); err != nil {
		return nil, violation("M3", "the manifest is not I-JSON: %v", err)
	}
	var broken Violations
	problems, err := r.problems(ctx, manifestSchema, canonical)
	if err != nil {
		return nil, err
	}
	for _, problem := range problems {
		broken = append(broken, Violation{ruleAt(problem.Pointer), problem})
	}
	if broken != nil {
		return nil, broken
	}
	var manifest Manifest
	if err := json.Unmarshal(canonical, &manifest); err != nil {
		return nil, violation("M9", "%v", err)
	}

	r.checkURLs(&broken, &manifest, manifestURL)
	if _, err := stellar.ParseAddress(manifest.Payment.Accepts[0].PayTo); err != nil {
		broken.add("P11", "/payment/accepts/0/payTo", "its checksum is wrong")
	}
	for i := range manifest.Services {
		service, at := &manifest.Services[i], fmt.Sprint("/services/", i)
		if manifest.Service(service.Name) != service {
			broken.add("M7", at+"/name", "%q names an earlier service too", service.Name)
		}
		if err := r.checkSchemas(ctx, &broken, service, at); err != nil {
			return nil, err
		}
	}
	if broken != nil {
		return nil, broken
	}
	return &manifest, nil
}

// claimsStandard tells a broken manifest from some other document.
func claimsStandard(text []byte) bool {
	return bytes.Contains(text, []byte(`stellar-agent-services/provider`)) || bytes.Contains(text, []byte(`stellar-agent-services\/provider`))
}

func (r Reader) checkURLs(broken *Violations, m *Manifest, manifestURL string) {
	location, err := url.Parse(manifestURL)
	if err != nil || !r.Secure(location) {
		broken.add("M1", "", "the manifest is not served over HTTPS; plain HTTP passes only on loopback, with --dev")
		return
	}
	if base, err := url.Parse(m.BaseURL); err != nil || origin(base) != origin(location) {
		broken.add("M5", "/baseUrl", "its origin is not the manifest's, %s", origin(location))
	}
	for _, link := range [][2]string{{"/provider/homepage", m.Provider.Homepage}, {"/provider/termsUrl", m.Provider.TermsURL}} {
		if u, err := url.Parse(link[1]); link[1] != "" && (err != nil || !r.Secure(u)) {
			broken.add("M6", link[0], "it is not an HTTPS URL")
		}
	}
}

// Secure reports whether a provider may use a URL [M6].
func (r Reader) Secure(u *url.URL) bool {
	return u.Scheme == "https" || r.Development && u.Scheme == "http" && httpclient.IsLoopback(u)
}

func (r Reader) checkSchemas(ctx context.Context, broken *Violations, s *Service, at string) error {
	for _, side := range []struct {
		name    string
		schema  jsontext.Value
		example func(Example) jsontext.Value
	}{
		{"input", s.InputSchema, func(e Example) jsontext.Value { return e.Input }},
		{"output", s.OutputSchema, func(e Example) jsontext.Value { return e.Output }},
	} {
		schemaAt := at + "/" + side.name + "Schema"
		if len(side.schema) > maxSchemaBytes {
			broken.add("S6", schemaAt, "it is %d bytes; the limit is %d", len(side.schema), maxSchemaBytes)
			continue
		}
		// The first round checks the schema itself, and each later one an example. Stopping at
		// the first violation limits the time that a manifest full of slow schemas can take.
		for i := -1; i < len(s.Examples) && len(*broken) == 0; i++ {
			rule, documentAt, document := "M9", schemaAt, jsontext.Value(nil)
			if i >= 0 {
				rule, documentAt, document = "S9", fmt.Sprintf("%s/examples/%d/%s", at, i, side.name), side.example(s.Examples[i])
			}
			problems, err := r.problems(ctx, side.schema, document)
			if err != nil {
				return err
			}
			for _, problem := range problems {
				broken.add(rule, documentAt+problem.Pointer, "%s", problem.Message)
			}
		}
	}
	return nil
}

func (r Reader) problems(ctx context.Context, schema, document []byte) ([]schemacheck.Problem, error) {
	err := r.Schemas.Validate(ctx, r.Lane, schema, document)
	if failure, ok := errors.AsType[*schemacheck.Failure](err); ok {
		return failure.Problems, nil
	}
	return nil, err
}

// ruleAt returns the id of the rule that the manifest's JSON Schema enforces at a JSON Pointer.
func ruleAt(pointer string) string {
	for _, rule := range []struct{ id, at string }{
		{"M8", `^/standard$`},
		{"M5", `^/baseUrl$`},
		{"M6", `^/provider/(homepage|termsUrl)$`},
		{"P1", `^/payment/accepts(/\d+/amount)?$`},
		{"P11", `^/payment/accepts/\d+/payTo$`},
		{"S4", `^/services/\d+/(in|out)putSchema(/type)?$`},
		{"S5", `^/services/\d+/(in|out)putSchema/`},
	} {
		if regexp.MustCompile(rule.at).MatchString(pointer) {
			return rule.id
		}
	}
	return "M9"
}
