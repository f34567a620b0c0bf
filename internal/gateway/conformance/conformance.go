// Package conformance tests a provider against Provider Standard v1 from outside,
// and reports by rule id.
//
// Only the paid call and the recovery check cost money. They share one payment,
// and a second one is never signed.
package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// A Check is a group of rules.
type Check string

// The checks, in the order they run.
const (
	Manifest  Check = "manifest"
	Hygiene   Check = "hygiene"
	Challenge Check = "challenge"
	Identity  Check = "identity"
	PaidCall  Check = "paid call"
	Recovery  Check = "recovery"
	Load      Check = "load"
)

// A Result says whether a provider follows a rule.
type Result string

// The results, from best to worst. A warning is a SHOULD that is not followed.
const (
	Pass    Result = "pass"
	Skipped Result = "skipped"
	Warning Result = "warning"
	Fail    Result = "fail"
)

var severity = []Result{Pass, Skipped, Warning, Fail}

// A Finding is the worst result of one rule in one check.
type Finding struct {
	Check   Check  `json:"check"`
	Rule    string `json:"rule"`
	Result  Result `json:"result"`
	Message string `json:"message,omitempty"` // may quote the provider
}

// A Report is the outcome of a verification.
type Report struct {
	Manifest string `json:"manifest"`
	// Level is 1 for described, 2 for payable, 3 for recoverable, and otherwise 0.
	Level      int       `json:"level"`
	LoadSafe   bool      `json:"loadSafe"`
	Identified bool      `json:"identified"`
	Payment    string    `json:"payment,omitempty"` // what became of the money
	Findings   []Finding `json:"findings"`
}

// Failed returns the ids of the rules that were broken.
func (r *Report) Failed() (rules []string) {
	for _, finding := range r.Findings {
		if finding.Result == Fail && !slices.Contains(rules, finding.Rule) {
			rules = append(rules, finding.Rule)
		}
	}
	return rules
}

// Summary says the level and the badges in a sentence.
func (r *Report) Summary() string {
	text := fmt.Sprintf("Level %d: %s", r.Level, []string{"not conformant", "described", "payable", "recoverable"}[r.Level])
	if r.LoadSafe {
		text += ", load-safe"
	}
	if r.Identified {
		text += ", identity confirmed"
	}
	return text + "."
}

func (r *Report) has(check Check, result Result) bool {
	return slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Check == check && f.Result == result })
}

func (r *Report) passed(checks ...Check) bool {
	return !slices.ContainsFunc(checks, func(c Check) bool { return !r.has(c, Pass) || r.has(c, Fail) })
}

func (r *Report) grade() {
	for _, checks := range [][]Check{{Manifest, Hygiene}, {Challenge, PaidCall}, {Recovery}} {
		if !r.passed(checks...) {
			break
		}
		r.Level++
	}
	r.LoadSafe = r.passed(Load)
	r.Identified = r.passed(Identity) && !r.has(Identity, Skipped)
}

// Config is what a verification needs.
type Config struct {
	// Buyer sends every request. It needs a key only to pay.
	Buyer     *buyer.Buyer
	Manifests jobapi.Reader
	// RPC returns the client for the manifest's network.
	RPC func(stellar.Network) (*stellarrpc.Client, error)
	// Registry is the Stellar 8004 identity contract. Without it identity is skipped.
	Registry stellar.Address
	// Guarded fetches URLs that the provider chose: its registration file, and those in an output.
	Guarded *http.Client
	// IPFSGateway serves registration files with an ipfs:// URI, if set.
	IPFSGateway string

	// Pay buys one job of Service, or else of the cheapest that has an example.
	Pay     bool
	Service string
	// Timeout is how long to wait for a busy provider, and for the paid job beyond its expected duration.
	Timeout time.Duration
	// Progress shows the user a line before anything is paid.
	Progress func(line string)

	clock func() time.Time // lets a test skip the 30 s of [J9]
}

// A run is one verification.
type run struct {
	Config
	report   *Report
	manifest *jobapi.Manifest
	check    Check // the one in progress
}

// Verify checks the provider behind a manifest. A broken rule is a finding in
// the report. An error means that the checks could not be run.
func Verify(ctx context.Context, config Config, manifestURL string) (*Report, error) {
	if config.clock == nil {
		config.clock = time.Now
	}
	r := &run{Config: config, report: &Report{Manifest: manifestURL}, check: Manifest}
	manifest, header, err := r.Manifests.Fetch(ctx, r.Buyer.Client(), manifestURL)
	if violations, ok := errors.AsType[jobapi.Violations](err); ok {
		for _, v := range violations {
			r.report.Findings = append(r.report.Findings, Finding{Manifest, v.Rule, Fail, v.String()})
		}
		if errors.Is(err, jobapi.ErrNoManifest) {
			return r.report, err
		}
		return r.report, nil
	} else if err != nil {
		return nil, err
	}
	r.manifest = manifest
	if r.Service != "" && manifest.Service(r.Service) == nil {
		return nil, fmt.Errorf("the manifest has no service %q", r.Service)
	}
	r.checkManifest(header)
	for _, step := range []struct {
		check Check
		run   func(context.Context) error
	}{
		{Hygiene, r.checkHygiene}, {Challenge, r.checkChallenges}, {Identity, r.checkIdentity},
		{PaidCall, r.checkPaidCall}, {Load, r.checkLoad},
	} {
		r.check = step.check
		if err := cmp.Or(step.run(ctx), ctx.Err()); err != nil {
			return nil, err
		}
	}
	r.report.grade()
	return r.report, nil
}

func (r *run) record(rule string, result Result, message string) {
	finding := Finding{r.check, rule, result, message}
	i := slices.IndexFunc(r.report.Findings, func(f Finding) bool { return f.Check == r.check && f.Rule == rule })
	if i < 0 {
		r.report.Findings = append(r.report.Findings, finding)
	} else if slices.Index(severity, result) > slices.Index(severity, r.report.Findings[i].Result) {
		r.report.Findings[i] = finding
	}
}

func (r *run) assert(otherwise Result, rule string, holds bool, format string, args ...any) bool {
	if holds {
		r.record(rule, Pass, "")
	} else {
		r.record(rule, otherwise, fmt.Sprintf("%.400s", fmt.Sprintf(format, args...)))
	}
	return holds
}

// must records whether a rule holds, and what is wrong if it does not.
func (r *run) must(rule string, holds bool, format string, args ...any) bool {
	return r.assert(Fail, rule, holds, format, args...)
}

func (r *run) should(rule string, holds bool, format string, args ...any) {
	r.assert(Warning, rule, holds, format, args...)
}

func (r *run) skip(rule, format string, args ...any) {
	r.record(rule, Skipped, fmt.Sprintf(format, args...))
}

func (r *run) network() (stellar.Network, *stellarrpc.Client, error) {
	network, err := stellar.ParseNetwork(r.manifest.Payment.Accepts[0].Network)
	if err != nil {
		return network, nil, err
	}
	rpc, err := r.RPC(network)
	return network, rpc, err
}
