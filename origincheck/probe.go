package origincheck

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/souk402/souk/bazaar"
)

// A reading is one answer, judged on each network.
type reading struct {
	answer answer
	// networks has first those that the demand names, which are the likeliest to be meant.
	networks []string
	findings map[string]bazaar.Finding
}

// best returns the first finding with an offer, or else the first.
func (r reading) best() bazaar.Finding {
	i := slices.IndexFunc(r.networks, func(network string) bool { return r.findings[network].Offer != nil })
	return r.findings[r.networks[max(i, 0)]]
}

func (r reading) usable() bool { return r.best().Offer != nil }

// find probes a resource on its inquiry's network.
func (p *Prober) find(ctx context.Context, q inquiry) (bazaar.Finding, error) {
	r, err := p.probe(ctx, q, []string{q.Network})
	return r.findings[q.Network], err
}

// probe sends the bare request, which the caller has spent, and then the example if that drew no usable demand.
// It fails with an *OverBudget, or if it reached no verdict; anything the origin does is a reading.
func (p *Prober) probe(ctx context.Context, q inquiry, networks []string) (reading, error) {
	if q.Kind == bazaar.MCP {
		return p.read(ctx, q, networks, p.askTool(ctx, q))
	}
	key := q.Operation + " " + q.URL
	example, hasExample := withExample(q)
	var first reading
	if !hasExample || !p.awaitingExample.Remove(key) {
		var err error
		if first, err = p.read(ctx, q, networks, p.askBare(ctx, q)); err != nil || first.usable() || !hasExample || first.answer.unsent {
			return first, err
		}
		if err := p.spend(1, q); err != nil {
			p.awaitingExample.Add(key, struct{}{})
			return reading{}, err
		}
	}
	second := p.send(ctx, example)
	second.neededExample = true
	r, err := p.read(ctx, q, networks, second)
	if err != nil || r.usable() || first.findings == nil {
		return r, err
	}
	return p.read(ctx, q, networks, failureOf(first.answer, second))
}

// failureOf picks which of two failures to report. A demand for the example is the last word.
// Short of that, a failure that may pass comes first, so that an outage withdraws nothing.
func failureOf(bare, example answer) answer {
	a := bare
	if example.demand != nil || example.transient && !bare.transient {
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

func (p *Prober) read(ctx context.Context, q inquiry, networks []string, a answer) (r reading, err error) {
	// A request that our own shutdown cut short says nothing about the origin.
	if ctx.Err() != nil {
		return reading{}, ctx.Err()
	}
	r = reading{answer: a, findings: map[string]bazaar.Finding{}}
	var unnamed []string
	for _, q.Network = range networks {
		if r.findings[q.Network], err = p.judge(ctx, q.Subject, a); err != nil {
			return reading{}, err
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
