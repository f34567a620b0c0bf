package stellarrpc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const (
	// overloadTimeout is how long a call is retried while the nodes are overloaded.
	overloadTimeout = 30 * time.Second
	// lagAttempts is how many times a call is made while the nodes lag. One URL may
	// be a load balancer, where the next attempt reaches a different node.
	lagAttempts = 5
)

var (
	errPaused     = errors.New("the node has asked for a pause")
	errNotStarted = errors.New("the node was too busy for the call to be made")
)

// A request is one RPC call, across all of its attempts.
type request[T any] struct {
	method string
	params any
	// validate, if set, returns the node's latest ledger according to the answer, or an error if the answer is unusable.
	validate func(*T) (uint32, error)
	firstTry time.Time // a retry keeps its place in the scheduler's queue
}

// call tries each node in turn, and retries all of them while the cause of failure is load or lag.
func call[T any](ctx context.Context, c *Client, method string, params any, validate func(*T) (uint32, error)) (T, error) {
	r := request[T]{method, params, validate, time.Now()}
	var attempt int
	var failures []error
	pauses := &backoff.ExponentialBackOff{InitialInterval: 15 * time.Millisecond, MaxInterval: 750 * time.Millisecond, Multiplier: 2, RandomizationFactor: 0.33}
	answer, err := backoff.Retry(ctx, func() (answer T, err error) {
		attempt++
		answer, failures = r.tryEachNode(ctx, c)
		if err = errors.Join(failures...); !slices.ContainsFunc(failures, func(err error) bool { return isRetryable(err, attempt, time.Since(r.firstTry)) }) {
			err = backoff.Permanent(err)
		}
		return answer, err
	}, backoff.WithBackOff(pauses))
	if err != nil {
		return answer, failures[len(failures)-1] // also when ctx ended the wait
	}
	return answer, nil
}

func isRetryable(err error, attempt int, elapsed time.Duration) bool {
	overload, overloaded := errors.AsType[*OverloadError](err)
	if overloaded && !overload.mayBeDown || errors.Is(err, errPaused) {
		return elapsed < overloadTimeout
	}
	return errors.Is(err, ErrLagging) && attempt < lagAttempts
}

// tryEachNode starts with the preferred node and stops at the first that answers. It then returns no failures.
func (r *request[T]) tryEachNode(ctx context.Context, c *Client) (none T, failures []error) {
	first := int(c.preferred.Load())
	for i := range c.nodes {
		index := (first + i) % len(c.nodes)
		answer, err := r.tryNode(ctx, c, c.nodes[index])
		if err == nil {
			return answer, nil
		}
		failures = append(failures, &Error{Method: r.method, Node: index + 1, Err: err})
		if errors.Is(ctx.Err(), context.Canceled) || errors.Is(err, errNotStarted) {
			break
		}
		c.rotateFrom(index)
		if ctx.Err() != nil {
			break
		}
	}
	return none, failures
}

// tryNode makes the call on one node, once the node's scheduler lets it start.
func (r *request[T]) tryNode(ctx context.Context, c *Client, n *node) (answer T, err error) {
	if n.scheduler == nil {
		if time.Now().Before(n.pausedUntil()) {
			return answer, errPaused
		}
		return r.exchange(ctx, c, n)
	}
	if c.shouldSkip(n) {
		n.scheduler.FailWaiting(errPaused)
		return answer, errPaused
	}
	switch err := n.scheduler.Acquire(ctx, r.firstTry); {
	case errors.Is(err, errPaused):
		return answer, err
	case err != nil:
		return answer, fmt.Errorf("%w: %w", errNotStarted, err)
	}
	started := time.Now()
	answer, err = r.exchange(ctx, c, n)
	if n.scheduler.Release(started, err); err != nil && c.shouldSkip(n) {
		n.scheduler.FailWaiting(errPaused)
	}
	return answer, err
}

// shouldSkip reports whether n is paused, and another node is free sooner.
func (c *cluster) shouldSkip(n *node) bool {
	until := n.pausedUntil()
	return time.Now().Before(until) && slices.ContainsFunc(c.nodes, func(other *node) bool { return other.pausedUntil().Before(until) })
}

func (r *request[T]) exchange(ctx context.Context, c *Client, n *node) (answer T, err error) {
	if err := n.checkNetwork(ctx, c.passphrase); err != nil {
		return answer, err
	}
	err = n.post(ctx, r.method, r.params, &answer)
	if outside, ok := errors.AsType[*rangeError](err); ok && outside.latest < c.atLeast {
		return answer, c.lagging(outside.latest)
	}
	if err != nil || r.validate == nil {
		return answer, err
	}
	ledger, err := r.validate(&answer)
	switch {
	case err != nil:
		return answer, n.classify(err.Error())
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
