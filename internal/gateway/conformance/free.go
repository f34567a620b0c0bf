package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/gateway/jobclient"
	"github.com/souk402/souk/internal/platform/schemacheck"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/stellarfacts"
)

const (
	// The burst is small and fixed: the provider is somebody else's server.
	burstSize    = 24
	burstTimeout = 15 * time.Second

	browserOrigin = "https://example.com"
)

// checkManifest passes the rules that reading the manifest has already checked, and checks the rest.
func (r *run) checkManifest(header http.Header) {
	for rule := range strings.FieldsSeq("M1 M3 M5 M6 M7 M8 M9 P1 P11 S4 S5 S6 S9") {
		r.record(rule, Pass, "")
	}
	age := -1
	if match := regexp.MustCompile(`\bmax-age=(\d+)`).FindStringSubmatch(header.Get("Cache-Control")); match != nil {
		age, _ = strconv.Atoi(match[1])
	}
	r.should("M4", age >= 0 && age <= 300, "send Cache-Control with a max-age of 300 or less")
	payable := r.manifest.Payment.Accepts[0].MaxTimeoutSeconds
	for _, s := range r.manifest.Services {
		r.should("S2", s.ChargeMode() == jobapi.Upfront || 2*s.ExpectedDurationSeconds <= payable,
			"%s may outlast its payment; charge upfront, or raise maxTimeoutSeconds", s.Name)
	}
}

// sampleInput returns a valid input for a service, or nil if none is known.
func (r *run) sampleInput(ctx context.Context, s *jobapi.Service) []byte {
	if len(s.Examples) > 0 {
		return s.Examples[0].Input
	}
	if empty := []byte("{}"); r.Manifests.Schemas.Validate(ctx, r.Manifests.Lane, s.InputSchema, empty) == nil {
		return empty
	}
	return nil
}

// chooseService returns the service for the checks that need only one.
func (r *run) chooseService(ctx context.Context) (chosen *jobapi.Service, input []byte) {
	for i := range r.manifest.Services {
		s := &r.manifest.Services[i]
		sample := r.sampleInput(ctx, s)
		if r.Service == s.Name {
			return s, sample
		}
		if chosen == nil || sample != nil && (input == nil || less(s.Price.Amount, chosen.Price.Amount)) {
			chosen, input = s, sample
		}
	}
	return chosen, input
}

// less compares whole numbers that have no leading zeros.
func less(a, b string) bool { return len(a) < len(b) || len(a) == len(b) && a < b }

func (r *run) checkHygiene(ctx context.Context) error {
	m := r.manifest
	for i := range m.Services {
		s := &m.Services[i]
		// An empty object is the more realistic mistake, but the schema may allow it. No input schema allows an array.
		invalid := []byte("[]")
		if _, refused := errors.AsType[*schemacheck.Failure](r.Manifests.Schemas.Validate(ctx, r.Manifests.Lane, s.InputSchema, []byte("{}"))); refused {
			invalid = []byte("{}")
		}
		a := r.ask(ctx, jobclient.CreateJob(m.CreateURL(s), jobapi.NewTicket(), invalid), nil)
		r.must("P8", a.is(400, jobapi.CodeInvalidInput) || invalid[0] == '[' && a.is(400, jobapi.CodeInvalidRequest),
			"the invalid input %s to %s gets %s, not 400 invalid_input", invalid, s.Name, a)
	}

	s, input := r.chooseService(ctx)
	if input == nil {
		input = []byte("{}")
	}
	createURL, ticket := m.CreateURL(s), jobapi.NewTicket()
	r.expect(ctx, "P8", "malformed JSON", jobclient.CreateJob(createURL, ticket, []byte(`{"`)), 400, jobapi.CodeInvalidRequest)
	oversized := append(bytes.Repeat([]byte(" "), s.InputLimit()), input...)
	// A proxy may refuse the body with an error of its own, and a server may close the connection.
	a := r.send(ctx, jobclient.CreateJob(createURL, ticket, oversized), nil)
	r.must("P8", a.Status == 0 || a.Status == http.StatusBadGateway || a.busy() || a.Status == http.StatusRequestEntityTooLarge, "a body over maxInputBytes gets %s, not 413", a)

	r.expect(ctx, "J1", "an Idempotency-Key alone", jobclient.CreateJob(createURL, jobapi.Ticket{ID: ticket.ID}, input), 400, jobapi.CodeInvalidRequest)
	r.expect(ctx, "J1", "a Job-Token alone", jobclient.CreateJob(createURL, jobapi.Ticket{Token: ticket.Token}, input), 400, jobapi.CodeInvalidRequest)
	unknown := m.CreateURL(&jobapi.Service{Name: "absent-" + ticket.ID})
	r.expect(ctx, "E1", "an unknown service", jobclient.CreateJob(unknown, ticket, input), 404, jobapi.CodeServiceNotFound)
	for _, request := range []buyer.Request{jobclient.CheckStatus(m.BaseURL, ticket), jobclient.GetResult(m.BaseURL, ticket)} {
		a := r.ask(ctx, request, nil)
		if r.must("J11", a.Status != http.StatusPaymentRequired, "reading a job asks for payment") {
			r.must("J10", a.is(404, jobapi.CodeJobNotFound), "an unknown job gets %s, not 404 job_not_found", a)
		}
	}

	preflight := r.send(ctx, buyer.Request{Method: http.MethodOptions, URL: createURL, Header: http.Header{
		"Origin": {browserOrigin}, "Access-Control-Request-Method": {"POST"},
		"Access-Control-Request-Headers": {"content-type,idempotency-key,job-token,payment-signature"},
	}}, nil)
	r.should("J17", preflight.OK() && preflight.Header.Get("Access-Control-Allow-Origin") == "*" &&
		lists(preflight.Header, "Access-Control-Allow-Headers", "content-type", "idempotency-key", "job-token", "payment-signature"),
		"a browser's preflight is not allowed for every origin and the standard's headers")
	return nil
}

func lists(header http.Header, name string, items ...string) bool {
	value := strings.ToLower(strings.Join(header.Values(name), ","))
	return value == "*" || !slices.ContainsFunc(items, func(item string) bool { return !strings.Contains(value, item) })
}

func (r *run) checkChallenges(ctx context.Context) error {
	m := r.manifest
	for i := range m.Services {
		s := &m.Services[i]
		input := r.sampleInput(ctx, s)
		if input == nil {
			r.skip("P3", "%s has no example to ask with", s.Name)
			continue
		}
		if _, ok := r.challenge(ctx, s, jobapi.NewTicket(), input); ok {
			a := r.ask(ctx, jobclient.CreateJob(m.CreateURL(s), jobapi.Ticket{}, input), nil)
			r.must("J2", a.Status == http.StatusPaymentRequired, "%s answers a request without job headers with %s, not 402", s.Name, a)
		}
	}
	r.checkTrustline(ctx)
	return nil
}

// challenge asks for a service's 402, and reports whether it may be paid.
func (r *run) challenge(ctx context.Context, s *jobapi.Service, ticket jobapi.Ticket, input []byte) (x402.PaymentRequired, bool) {
	createURL := r.manifest.CreateURL(s)
	request := jobclient.CreateJob(createURL, ticket, input)
	request.Header.Set("Origin", browserOrigin) // without it, some servers send no CORS headers
	a := r.ask(ctx, request, nil)
	challenge, err := a.Challenge()
	if !r.must("P3", a.Status == http.StatusPaymentRequired, "%s answers its own example with %s, not 402", s.Name, a) ||
		!r.must("P3", err == nil, "%s: %v", s.Name, err) {
		return challenge, false
	}
	r.should("J17", a.Header.Get("Access-Control-Allow-Origin") == "*" &&
		lists(a.Header, "Access-Control-Expose-Headers", "payment-required", "payment-response", "location", "retry-after"),
		"the 402 does not let a page on any origin read the standard's headers")
	err = r.manifest.CompareOptions(s, challenge.Accepts)
	r.must("P4", err == nil, "%s: %v", s.Name, err)
	r.must("P5", r.manifest.ServiceAt(challenge.Resource.URL) == s, "resource.url is %q, not %s", challenge.Resource.URL, createURL)
	unlistable := r.checkDeclaration(ctx, challenge.Extensions)
	r.should("P6", unlistable == nil, "no Bazaar can list %s: %v", s.Name, unlistable)
	return challenge, err == nil
}

func (r *run) checkDeclaration(ctx context.Context, extensions jsontext.Value) error {
	var declared struct {
		Bazaar map[string]jsontext.Value `json:"bazaar"`
	}
	if json.Unmarshal(extensions, &declared) != nil || declared.Bazaar == nil {
		return errors.New("its challenge has no bazaar extension")
	}
	return r.Manifests.Schemas.Check(ctx, r.Manifests.Lane, declared.Bazaar["schema"], declared.Bazaar["info"])
}

func (r *run) checkTrustline(ctx context.Context) {
	network, rpc, err := r.network()
	if err != nil {
		r.skip("P2", "%v", err)
		return
	}
	option := r.manifest.Requirements(&r.manifest.Services[0])
	facts, err := stellarfacts.NewChain(network, rpc, nil).Options(ctx, []x402.Requirements{option})
	if err != nil || facts[0].Receivable == nil {
		r.skip("P2", "the chain cannot be read: %v", err)
		return
	}
	r.must("P2", *facts[0].Receivable, "%s cannot receive USDC; it needs an authorized trustline", option.PayTo)
}

func (r *run) checkLoad(ctx context.Context) error {
	s, input := r.chooseService(ctx)
	if input == nil {
		r.skip("Q1", "%s has no example to ask with", s.Name)
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, burstTimeout)
	defer cancel()
	answers := make([]answer, burstSize)
	var burst sync.WaitGroup
	for i := range answers {
		burst.Go(func() {
			request := jobclient.CreateJob(r.manifest.CreateURL(s), jobapi.NewTicket(), input)
			request.MaxMiB = 1 // all the answers are in memory together
			answers[i] = r.send(ctx, request, nil)
		})
	}
	burst.Wait()
	for _, a := range answers {
		_, hasRetryAfter := a.retryAfter()
		fault := fmt.Sprint(a)
		if a.busy() {
			fault += " without Retry-After"
		}
		r.must("Q1", a.Status == http.StatusPaymentRequired || a.busy() && hasRetryAfter, "of %d requests at once, one gets %s", burstSize, fault)
	}
	return nil
}
