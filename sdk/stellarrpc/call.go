package stellarrpc

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// overloadTimeout is how long a call is repeated while nodes turn it away for load.
	overloadTimeout = 30 * time.Second
	// lagAttempts is how often a call is made while nodes lag. One URL may be a
	// pool, in which the next attempt meets another node.
	lagAttempts = 5
)

// A request is a call, and how to judge its answer.
type request[T any] struct {
	method string
	params any
	// inspect, if set, returns the ledger that an answer speaks of, or why the answer is the node's fault.
	inspect func(*T) (uint32, error)
	first   time.Time // a repeat keeps its place in the node's queue
}

// call asks the nodes in turn, and goes round again while the trouble is load or lag.
func call[T any](ctx context.Context, c *Client, method string, params any, inspect func(*T) (uint32, error)) (T, error) {
	r := request[T]{method, params, inspect, time.Now()}
	for attempt, delay := 1, 20*time.Millisecond; ; attempt, delay = attempt+1, min(2*delay, time.Second) {
		answer, failures := r.askEach(ctx, c)
		if failures == nil {
			return answer, nil
		}
		last := failures[len(failures)-1]
		if !slices.ContainsFunc(failures, func(err error) bool { return mayPass(err, attempt, time.Since(r.first)) }) {
			return answer, last
		}
		select {
		case <-ctx.Done():
			return answer, last
		case <-time.After(delay/2 + rand.N(delay/2)):
		}
	}
}

// mayPass reports whether a call that has failed is worth repeating at once.
func mayPass(err error, attempt int, elapsed time.Duration) bool {
	overload, overloaded := errors.AsType[*overloadError](err)
	if overloaded && !overload.mayBeDown || errors.Is(err, errPaused) {
		return elapsed < overloadTimeout
	}
	return errors.Is(err, ErrLagging) && attempt < lagAttempts
}

// askEach tries each node once, from the preferred one on. It returns no failures if any answers.
func (r *request[T]) askEach(ctx context.Context, c *Client) (none T, failures []error) {
	first := int(c.preferred.Load())
	for i := range c.nodes {
		index := (first + i) % len(c.nodes)
		answer, err := r.ask(ctx, c, c.nodes[index])
		if err == nil {
			return answer, nil
		}
		failures = append(failures, &Error{Method: r.method, Node: index + 1, Err: err})
		if errors.Is(ctx.Err(), context.Canceled) || errors.Is(err, errNoTurn) {
			break
		}
		c.rotateFrom(index)
		if ctx.Err() != nil {
			break
		}
	}
	return none, failures
}

var errNoTurn = errors.New("the node was too busy for the call to be made")

// ask makes the call on one node, when its turn comes.
func (r *request[T]) ask(ctx context.Context, c *Client, n *node) (answer T, err error) {
	if c.canAvoid(n) {
		n.calls.evict()
		return answer, errPaused
	}
	switch err := n.calls.acquire(ctx, r.first); {
	case errors.Is(err, errPaused):
		return answer, err
	case err != nil:
		return answer, fmt.Errorf("%w: %w", errNoTurn, err)
	}
	started := time.Now()
	answer, err = r.exchange(ctx, c, n)
	if n.calls.release(started, err); err != nil && c.canAvoid(n) {
		n.calls.evict()
	}
	return answer, err
}

// canAvoid reports whether n is paused, and another node is free sooner.
func (c *cluster) canAvoid(n *node) bool {
	until := n.calls.pausedUntil()
	return time.Now().Before(until) && slices.ContainsFunc(c.nodes, func(other *node) bool { return other.calls.pausedUntil().Before(until) })
}

func (r *request[T]) exchange(ctx context.Context, c *Client, n *node) (answer T, err error) {
	if err := n.identify(ctx, c.passphrase); err != nil {
		return answer, err
	}
	err = n.post(ctx, r.method, r.params, &answer)
	if outside, ok := errors.AsType[*rangeError](err); ok && outside.latest < c.atLeast {
		return answer, c.lagging(outside.latest)
	}
	if err != nil || r.inspect == nil {
		return answer, err
	}
	ledger, err := r.inspect(&answer)
	switch {
	case err != nil:
		return answer, n.failure(err.Error())
	case ledger == 0:
		return answer, errors.New("the answer names no ledger")
	case ledger < c.atLeast:
		return answer, c.lagging(ledger)
	}
	return answer, nil
}

func (c *Client) lagging(ledger uint32) error {
	return fmt.Errorf("%w: at ledger %d, not %d", ErrLagging, ledger, c.atLeast)
}
