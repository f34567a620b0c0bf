package origincheck

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/sdk/x402"
)

// Warnings that only a dry run gives.
const (
	// CodePayeeUnknown means that the network did not say whether payments would arrive.
	CodePayeeUnknown bazaar.Code = "payto_not_checked"
	// CodeToolElsewhere means that a payment would list a tool under another URL than its server's.
	CodeToolElsewhere bazaar.Code = "tool_listed_elsewhere"
)

// payeeTimeout keeps a slow RPC from holding up a dry run.
const payeeTimeout = 3 * time.Second

// A prediction is what would happen if a buyer paid for an offer.
type prediction struct {
	// payable holds the options whose terms the facilitator accepts.
	payable []x402.Requirements
	// problem is why a buyer's payment would fail or list nothing. It is also among the warnings.
	problem  bazaar.Problem
	warnings []bazaar.Problem
}

// predictPayment predicts the payment of a buyer who picks the first option that this facilitator accepts.
func (p *Prober) predictPayment(ctx context.Context, result bazaar.ProbeResult) (predicted prediction) {
	fail := func(problem bazaar.Problem) {
		predicted.problem = cmp.Or(predicted.problem, problem)
	}
	for _, option := range result.Offer.Terms {
		if refusal := p.config.Terms(option); refusal != nil {
			predicted.warnings = append(predicted.warnings, *refusal)
		} else {
			predicted.payable = append(predicted.payable, option)
		}
	}
	if len(predicted.payable) == 0 {
		fail(predicted.warnings[0])
	}

	facts, err := p.readPayees(ctx, predicted.payable)
	if err != nil {
		predicted.warnings = append(predicted.warnings, bazaar.Problem{
			Code: CodePayeeUnknown, Reason: "The RPC of " + predicted.payable[0].Network + " did not say whether payTo can receive the token.", Fix: "Try again later.",
		})
	}
	predicted.warnings = append(predicted.warnings, bazaar.Warnings(facts.Options)...)
	if len(predicted.payable) > 0 {
		for _, unreceivable := range bazaar.Warnings([]bazaar.OptionFacts{facts.Option(predicted.payable[0])}) {
			fail(unreceivable)
		}
	}

	// Headers that are too large for Node stop every stock buyer.
	if i := slices.IndexFunc(result.Check.Warnings, func(w bazaar.Problem) bool { return w.Code == CodeHeaderOversized }); i >= 0 {
		fail(result.Check.Warnings[i])
	}
	if problem, fatal := p.misplacedTool(result.Offer); problem != nil {
		if predicted.warnings = append(predicted.warnings, *problem); fatal {
			fail(*problem)
		}
	}
	return predicted
}

func (p *Prober) readPayees(ctx context.Context, options []x402.Requirements) (facts bazaar.Facts, err error) {
	if p.config.Payees == nil || len(options) == 0 {
		return facts, nil
	}
	ctx, cancel := context.WithTimeout(ctx, payeeTimeout)
	defer cancel()
	facts.Options, err = p.config.Payees(ctx, options[0].Network, options)
	return facts, err
}

// misplacedTool explains a tool whose demand names another URL than the server that was asked, since a payment lists it under that one.
func (p *Prober) misplacedTool(offer *rules.Offer) (problem *bazaar.Problem, fatal bool) {
	if offer.Content.Kind != bazaar.MCP {
		return nil, false
	}
	fix := "Set the tool's resource.url to " + offer.Content.Resource + "."
	declared, err := p.validator.Admit(offer.Terms[0].Network, bazaar.MCP, offer.DeclaredURL)
	if refusal, refused := errors.AsType[*bazaar.Problem](err); refused {
		return &bazaar.Problem{Code: refusal.Code, Reason: refusal.Reason, Fix: fix}, true
	}
	if declared.String() == offer.Content.Resource {
		return nil, false
	}
	return rules.NewProblem(CodeToolElsewhere, fix, "A payment lists the tool as %s, where this server cannot confirm it or keep it up to date.", declared), false
}
