package origincheck

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/souk402/souk/bazaar"
)

// An evaluation is one answer, with its result on each network.
type evaluation struct {
	answer answer
	// networks starts with those that the demand names, since the seller most likely meant them.
	networks []string
	results  map[string]bazaar.ProbeResult
}

// best returns the first result with an offer, or else the first.
func (e evaluation) best() bazaar.ProbeResult {
	i := slices.IndexFunc(e.networks, func(network string) bool { return e.results[network].Offer != nil })
	return e.results[e.networks[max(i, 0)]]
}

func (e evaluation) usable() bool { return e.best().Offer != nil }

// probeOne probes a resource on its target's network.
func (p *Prober) probeOne(ctx context.Context, t target) (bazaar.ProbeResult, error) {
	e, err := p.probe(ctx, t, []string{t.Network})
	return e.results[t.Network], err
}

// probe sends the empty request, for which the caller has taken budget. If that gets no usable demand, it sends
// the example. A failure of the origin is not an error. The error is an *OverBudget, or means that validation did not finish.
func (p *Prober) probe(ctx context.Context, t target, networks []string) (evaluation, error) {
	if t.Kind == bazaar.MCP {
		return p.evaluate(ctx, t, networks, p.askTool(ctx, t))
	}
	key := t.Operation + " " + t.URL
	example, hasExample := withExample(t)
	var first evaluation
	if !hasExample || !p.awaitingExample.Remove(key) {
		var err error
		if first, err = p.evaluate(ctx, t, networks, p.askEmpty(ctx, t)); err != nil || first.usable() || !hasExample || first.answer.unsent {
			return first, err
		}
		if err := p.spend(1, t); err != nil {
			p.awaitingExample.Add(key, struct{}{})
			return evaluation{}, err
		}
	}
	second := p.send(ctx, example)
	second.neededExample = true
	e, err := p.evaluate(ctx, t, networks, second)
	if err != nil || e.usable() || first.results == nil {
		return e, err
	}
	return p.evaluate(ctx, t, networks, failureOf(first.answer, second))
}

// failureOf picks which of two failures to report. If the example got a demand, that demand's
// problem is reported. Otherwise a temporary failure is preferred to a final one, so that an outage withdraws nothing.
func failureOf(empty, example answer) answer {
	a := empty
	if example.demand != nil || example.transient && !empty.transient {
		a = example
	}
	switch {
	case a.demand != nil:
	case a.neededExample:
		a.problem.Reason += " That was with the example, which was sent since an empty request drew no usable demand."
	case a.problem.Code == CodeProbeRefused && example.problem.Code == CodeProbeRefused:
		a.problem.Reason += " It refused the example too."
	case example.status != 0:
		a.problem.Reason += fmt.Sprintf(" To the example it answered %d.", example.status)
	}
	return a
}

func (p *Prober) evaluate(ctx context.Context, t target, networks []string, a answer) (e evaluation, err error) {
	// A request that our own shutdown cut short says nothing about the origin.
	if ctx.Err() != nil {
		return evaluation{}, ctx.Err()
	}
	e = evaluation{answer: a, results: map[string]bazaar.ProbeResult{}}
	var unnamed []string
	for _, network := range networks {
		t.Network = network
		if e.results[network], err = p.resultOf(ctx, t.Subject, a); err != nil {
			return evaluation{}, err
		}
		if bytes.Contains(a.demand, []byte(network)) {
			e.networks = append(e.networks, network)
		} else {
			unnamed = append(unnamed, network)
		}
	}
	e.networks = append(e.networks, unnamed...)
	return e, nil
}
