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
func (r evaluation) best() bazaar.ProbeResult {
	i := slices.IndexFunc(r.networks, func(network string) bool { return r.results[network].Offer != nil })
	return r.results[r.networks[max(i, 0)]]
}

func (r evaluation) usable() bool { return r.best().Offer != nil }

// probeOne probes a resource on its target's network.
func (p *Prober) probeOne(ctx context.Context, q target) (bazaar.ProbeResult, error) {
	r, err := p.probe(ctx, q, []string{q.Network})
	return r.results[q.Network], err
}

// probe sends the empty request, for which the caller has taken budget. If that gets no usable demand, it sends
// the example. A failure of the origin is not an error. The error is an *OverBudget, or means that validation did not finish.
func (p *Prober) probe(ctx context.Context, q target, networks []string) (evaluation, error) {
	if q.Kind == bazaar.MCP {
		return p.evaluate(ctx, q, networks, p.askTool(ctx, q))
	}
	key := q.Operation + " " + q.URL
	example, hasExample := withExample(q)
	var first evaluation
	if !hasExample || !p.awaitingExample.Remove(key) {
		var err error
		if first, err = p.evaluate(ctx, q, networks, p.askEmpty(ctx, q)); err != nil || first.usable() || !hasExample || first.answer.unsent {
			return first, err
		}
		if err := p.spend(1, q); err != nil {
			p.awaitingExample.Add(key, struct{}{})
			return evaluation{}, err
		}
	}
	second := p.send(ctx, example)
	second.neededExample = true
	r, err := p.evaluate(ctx, q, networks, second)
	if err != nil || r.usable() || first.results == nil {
		return r, err
	}
	return p.evaluate(ctx, q, networks, failureOf(first.answer, second))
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

func (p *Prober) evaluate(ctx context.Context, q target, networks []string, a answer) (r evaluation, err error) {
	// A request that our own shutdown cut short says nothing about the origin.
	if ctx.Err() != nil {
		return evaluation{}, ctx.Err()
	}
	r = evaluation{answer: a, results: map[string]bazaar.ProbeResult{}}
	var unnamed []string
	for _, q.Network = range networks {
		if r.results[q.Network], err = p.resultOf(ctx, q.Subject, a); err != nil {
			return evaluation{}, err
		}
		if bytes.Contains(a.demand, []byte(q.Network)) {
			r.networks = append(r.networks, q.Network)
		} else {
			unnamed = append(unnamed, q.Network)
		}
	}
	r.networks = append(r.networks, unnamed...)
	return r, nil
}
