package gateway

import (
	"context"
	_ "embed"
	"errors"
	"math"
	"math/big"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/net/http/httpguts"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/schemacheck"
	"github.com/souk402/souk/sdk/httpclient"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// Starter is a commented gateway file to begin from.
//
//go:embed starter.toml
var Starter string

// A Shop is a validated gateway file: the services for sale, and their terms.
type Shop struct {
	Manifest       *jobapi.Manifest
	ManifestURL    string
	FacilitatorURL string
	Network        stellar.Network

	manifestJSON  []byte
	services      map[string]*service
	retention     time.Duration
	ratePerMinute int
	proxyHops     int
}

type service struct {
	jobapi.Service
	price        *big.Int
	requirements x402.Requirements
	challenge    challenge
	schemas      *schemacheck.Checker
	upstream     *upstream
	timeout      time.Duration
}

// A loader turns a file into a shop.
type loader struct {
	*Shop
	getenv        func(string) string
	root, profile *table
	tables        []*table // of each service, in the manifest's order
}

// Load reads a gateway file. Faults in it are returned as [Mistakes]. The
// resulting manifest must pass the same validation as any other provider's.
func Load(ctx context.Context, schemas *schemacheck.Checker, text string, getenv func(string) string) (*Shop, error) {
	root, err := parse(text)
	if err != nil {
		return nil, err
	}
	l := &loader{Shop: &Shop{Manifest: &jobapi.Manifest{Standard: jobapi.Standard}, services: map[string]*service{}}, getenv: getenv, root: root}
	l.readTerms()
	l.readProfile()
	all := root.table("services")
	for _, name := range all.keys() {
		l.readService(name, all.table(name))
	}
	if len(l.services) == 0 {
		root.report("services", "add a table such as [services.my-service]")
	}
	root.reportUnknownKeys()
	if err := root.err(); err != nil {
		return nil, err
	}

	if l.manifestJSON, err = json.Marshal(l.Manifest); err != nil {
		return nil, err
	}
	reader := jobapi.Reader{Schemas: schemas, Lane: "input", Development: true}
	_, err = reader.Read(ctx, l.ManifestURL, l.manifestJSON)
	if violations, ok := errors.AsType[jobapi.Violations](err); ok {
		for _, violation := range violations {
			l.reportViolation(violation, all)
		}
		return nil, root.err()
	} else if err != nil {
		return nil, err
	}
	for i, described := range l.Manifest.Services {
		s := l.services[described.Name]
		s.requirements = l.Manifest.Requirements(&s.Service)
		s.schemas = schemas
		if s.upstream.exampleURL, err = s.upstream.target(s.Examples[0].Input); err != nil {
			l.tables[i].report("upstream", "example_input cannot fill it in: %v", err)
		}
		if s.challenge, err = newChallenge(ctx, schemas, l.Manifest, &s.Service); err != nil {
			return nil, err
		}
	}
	if err := root.err(); err != nil {
		return nil, err
	}
	return l.Shop, nil
}

func (l *loader) readTerms() {
	t, m := l.root, l.Manifest
	t.require("public_url", "facilitator_url", "pay_to")
	if err := l.Network.UnmarshalText([]byte(t.text("network", "testnet"))); err != nil {
		t.report("network", `write "testnet" or "pubnet"`)
	}
	public := secureURL(t, "public_url")
	if public.Scheme == "http" && l.Network == stellar.Pubnet {
		t.report("public_url", "on pubnet it must be https")
	}
	m.BaseURL = strings.TrimRight(public.String(), "/")
	l.ManifestURL = public.Scheme + "://" + public.Host + jobapi.ManifestPath
	l.FacilitatorURL = secureURL(t, "facilitator_url").String()

	payTo := t.text("pay_to", "")
	if address, err := stellar.ParseAddress(payTo); err != nil || address != address.Base() {
		t.report("pay_to", "write the G… or C… address that is to be paid; never a secret key")
	}
	m.Payment.Protocol, m.Payment.Version = "x402", x402.Version
	m.Payment.Accepts = []jobapi.Option{{
		Scheme: x402.SchemeExact, Network: l.Network.ID, Asset: l.Network.USDC, PayTo: payTo,
		MaxTimeoutSeconds: t.number("payment_timeout_seconds", 60, 30, 300), Extra: x402.SponsoredFees(),
	}}
	m.Jobs.RetentionSeconds = t.number("retention_seconds", 86400, 3600, 366*86400)
	l.retention = time.Duration(m.Jobs.RetentionSeconds) * time.Second
	l.ratePerMinute = t.number("rate_limit_per_minute", 6000, 0, 60_000_000)
	// The gateway speaks plain HTTP, so an https URL means that a proxy is in front.
	l.proxyHops = t.number("trusted_proxy_hops", map[string]int{"https": 1}[public.Scheme], 0, 10)
}

func secureURL(t *table, key string) *url.URL {
	u, err := url.Parse(t.text(key, ""))
	if err != nil || u.Hostname() == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" ||
		strings.Contains(u.Path, "//") || strings.Contains(u.Path, "/.") ||
		!httpclient.IsSecure(u) {
		t.report(key, "write an https URL, or http on 127.0.0.1, with no user, query or fragment")
		return &url.URL{}
	}
	return u
}

func (l *loader) readProfile() {
	t, p := l.root.table("provider"), &l.Manifest.Provider
	l.profile = t
	t.require("name")
	p.Name, p.Description = t.text("name", ""), t.text("description", "")
	p.Homepage, p.TermsURL = t.text("homepage", ""), t.text("terms_url", "")
	p.DataUse.StoresInputs, p.DataUse.TrainsOnInputs = t.flag("stores_inputs"), t.flag("trains_on_inputs")
	if t.value("agent_id") != nil {
		p.AgentID = new(uint32(t.number("agent_id", 0, 0, math.MaxUint32)))
	}
	t.reportUnknownKeys()
}

func (l *loader) readService(name string, t *table) {
	t.require("description", "price", "upstream", "input_schema", "output_schema", "example_input", "example_output")
	s := &service{
		Service: jobapi.Service{
			Name: name, Title: t.text("title", ""), Description: t.text("description", ""), Tags: t.list("tags"),
			Charge:                  jobapi.Charge(t.text("charge", string(jobapi.OnSuccess))),
			ExpectedDurationSeconds: t.number("expected_duration_seconds", 1, 1, int(maxWorkTime.Seconds())),
			MaxInputBytes:           t.number("max_input_bytes", jobapi.DefaultMaxInputBytes, 1, 10<<20),
			InputSchema:             t.document("input_schema"),
			OutputSchema:            t.document("output_schema"),
			Examples:                []jobapi.Example{{Input: t.document("example_input"), Output: t.document("example_output")}},
			Capacity: &jobapi.Capacity{
				Concurrency:         t.number("concurrency", 8, 1, 10_000),
				MaxQueueWaitSeconds: t.number("max_queue_wait_seconds", 20, 0, 86400),
			},
		},
		upstream: l.readUpstream(name, t),
	}
	longest := int(maxWorkTime.Seconds())
	s.timeout = time.Duration(t.number("timeout_seconds", min(max(60, 4*s.ExpectedDurationSeconds), longest), 1, longest)) * time.Second
	if price, err := stellar.ParseUnits(t.decimal("price"), stellar.ClassicDecimals); err != nil {
		t.report("price", "%v", err)
	} else if s.price, s.Price.Amount = price, price.String(); price.Sign() == 0 {
		t.report("price", "it must be above 0")
	}
	payable := l.Manifest.Payment.Accepts[0].MaxTimeoutSeconds
	if s.Charge == jobapi.OnSuccess && 2*s.ExpectedDurationSeconds > payable { // [S2]
		t.report("expected_duration_seconds", `the payment would expire first; raise payment_timeout_seconds to twice this, or set charge = "upfront"`)
	}
	t.reportUnknownKeys()
	l.services[name], l.tables = s, append(l.tables, t)
	l.Manifest.Services = append(l.Manifest.Services, s.Service)
}

func (l *loader) readUpstream(service string, t *table) *upstream {
	u := &upstream{
		service: service, method: strings.ToUpper(t.text("method", http.MethodPost)), url: l.expand(t, "upstream", url.QueryEscape),
		outputField: t.text("output_field", ""), healthURL: l.expand(t, "health_url", url.QueryEscape), header: http.Header{},
	}
	if !slices.Contains([]string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch}, u.method) {
		t.report("method", "write GET, POST, PUT or PATCH")
	}
	// A brace is not valid in a host, so no placeholder can move the request elsewhere.
	parsed, err := url.Parse(u.url)
	if err != nil || parsed.Hostname() == "" || parsed.Scheme != "http" && parsed.Scheme != "https" ||
		strings.ContainsAny(parsed.RawQuery, "{}") || parsed.Fragment != "" {
		t.report("upstream", "write an http or https URL, with {field} placeholders only in its path")
	}
	// The health check is sent the API's headers, which may hold a key, so it must go to the same host.
	if health, healthErr := url.Parse(u.healthURL); u.healthURL != "" && err == nil &&
		(healthErr != nil || health.Scheme != parsed.Scheme || health.Hostname() != parsed.Hostname()) {
		t.report("health_url", "write a URL with the scheme and host name of upstream")
	}
	headers := t.table("headers")
	for _, name := range headers.keys() {
		value := l.expand(headers, name, strings.TrimSpace)
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			headers.report(name, "it is not a valid HTTP header")
		}
		u.header.Set(name, value)
	}
	return u
}

// expand fills in ${NAME} from the environment, which keeps secrets out of the file.
func (l *loader) expand(t *table, key string, encode func(string) string) string {
	return regexp.MustCompile(`\$\{\w+\}`).ReplaceAllStringFunc(t.text(key, ""), func(mark string) string {
		name := mark[2 : len(mark)-1]
		if l.getenv(name) == "" {
			t.report(key, "the environment variable %s is not set", name)
		}
		return encode(l.getenv(name))
	})
}

// reportViolation traces a fault in the manifest to the key that it came from.
func (l *loader) reportViolation(v jobapi.Violation, services *table) {
	t, key, within := l.root, "services", ""
	servicePointer := regexp.MustCompile(`^/services/(\d+)/(examples/0/\w+|\w+)(.*)$`)
	if match := servicePointer.FindStringSubmatch(v.Pointer); match != nil {
		i, _ := strconv.Atoi(match[1])
		t, key, within = l.tables[i], strings.Replace(match[2], "examples/0/", "example_", 1), match[3]
		if key == "name" {
			services.report(l.Manifest.Services[i].Name, "a name is up to 64 lower-case letters, digits, - and _")
			return
		}
	} else if field, ok := strings.CutPrefix(v.Pointer, "/provider/"); ok {
		t, key = l.profile, field
	} else if v.Pointer == "/baseUrl" {
		key = "public_url"
	}
	key = regexp.MustCompile(`[A-Z]`).ReplaceAllStringFunc(key, func(letter string) string { return "_" + strings.ToLower(letter) })
	t.report(key, "%s [%s]", schemacheck.Problem{Pointer: within, Message: v.Message}, v.Rule)
}
