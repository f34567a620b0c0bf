// Package origincheck asks a listed resource what it sells.
//
// A buyer can forge all of a payment's metadata, so a listing is confirmed only
// by the resource's own payment demand. The origin is untrusted too: requests
// go through the outbound guard, and each host has a budget of them. What an
// answer means for a listing is for package bazaar to say.
package origincheck

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// UserAgent is how origins can tell Souk's requests.
const UserAgent = "souk-origin-check/1 (+https://github.com/souk402/souk)"

const (
	httpTimeout = 3 * time.Second
	mcpTimeout  = 10 * time.Second
	// maxHeaderBytes is room for the largest schema and info that can be listed, in base64.
	maxHeaderBytes = 128 << 10
)

// Config sets up a Prober.
type Config struct {
	Networks []stellar.Network
	// Outbound gives the host policy, and in tests the resolver, dialler and roots.
	Outbound outbound.Config
	// PerHostPerMinute is the most requests that one host gets from this process.
	PerHostPerMinute int
	// Terms is needed for dry runs. It returns why the facilitator would refuse every payment of an option, or nil.
	Terms func(x402.Requirements) *bazaar.Problem
	// Payees, if set, tells a dry run which options cannot be paid.
	Payees func(ctx context.Context, network string, options []x402.Requirements) ([]bazaar.OptionFacts, error)
	// Now defaults to the system's clock.
	Now func() time.Time
}

// A Prober sends unpaid requests to resources. It needs no database.
type Prober struct {
	config    Config
	validator *rules.Validator
	http, mcp *http.Client
	budget    *budget
	// awaitingExample holds the probes whose empty request failed when no budget was left for the
	// example. Their next check starts with the example, or a small budget would never reach it.
	awaitingExample *lru.Cache[string, struct{}]
}

// NewProber returns a prober that validates payment demands with the validator.
func NewProber(validator *rules.Validator, config Config) *Prober {
	if config.Now == nil {
		config.Now = time.Now
	}
	client := func(timeout time.Duration) *http.Client {
		guard := config.Outbound
		guard.UserAgent, guard.Timeout, guard.MaxHeaderBytes = UserAgent, timeout, maxHeaderBytes
		return outbound.NewClient(guard)
	}
	awaitingExample, _ := lru.New[string, struct{}](1024) // fails only for a size below 1
	return &Prober{
		config: config, validator: validator, http: client(httpTimeout), mcp: client(mcpTimeout), awaitingExample: awaitingExample,
		budget: newBudget(config.PerHostPerMinute, slices.Contains(config.Networks, stellar.Pubnet)),
	}
}

// An answer is what came back from a resource, before its demand is read.
type answer struct {
	status int
	// demand is the JSON of a payment demand, and digest is the hash of the demand as it arrived.
	demand []byte
	digest logformat.Hash
	// problem is set if there is no demand, and transient if it may be temporary.
	problem   bazaar.Problem
	transient bool
	// unsent reports that the request never reached the server.
	unsent bool

	warnings      []bazaar.Problem
	neededExample bool
}

func finalFailure(status int, code bazaar.Code, fix, format string, args ...any) answer {
	return answer{status: status, problem: *rules.NewProblem(code, fix, format, args...)}
}

func transientFailure(status int, code bazaar.Code, fix, format string, args ...any) answer {
	a := finalFailure(status, code, fix, format, args...)
	a.transient = true
	return a
}

// A target is one probe of one resource.
type target struct {
	rules.Subject
	location rules.Location
	example  rules.Example
	purpose  bazaar.Purpose
	sender   x402.Sender
}

func (p *Prober) spend(requests int, t target) error {
	return p.budget.spend(requests, t.location.Host, t.Network, t.purpose, t.sender, p.config.Now())
}

// resultOf validates the answer's demand, if it has one. An error means that validation did not finish.
func (p *Prober) resultOf(ctx context.Context, subject rules.Subject, a answer) (bazaar.ProbeResult, error) {
	result := bazaar.ProbeResult{
		Check:  bazaar.Check{Result: bazaar.Refused, Problem: a.problem, URL: subject.URL, Status: a.status, Warnings: a.warnings},
		Digest: a.digest, NeededExample: a.neededExample,
	}
	if a.transient {
		result.Check.Result = bazaar.Unreachable
	}
	if a.demand == nil {
		return result, nil
	}
	offer, err := p.validator.ReadOffer(ctx, subject, a.demand)
	if problem, refused := errors.AsType[*bazaar.Problem](err); refused {
		result.Check.Problem = *problem
		return result, nil
	} else if err != nil {
		return bazaar.ProbeResult{}, err
	}
	result.Offer, result.Check.Result, result.Check.Dropped = offer, bazaar.Confirmed, offer.Dropped
	return result, nil
}
