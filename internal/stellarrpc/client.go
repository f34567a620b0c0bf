// Package stellarrpc talks to Stellar RPC nodes over plain HTTP.
//
// The SDK's own client lets one failed or hung call stall every other, so only
// its types are used. A node's URL often holds a credential and never appears
// in an error.
package stellarrpc

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"

	"github.com/souk402/souk/internal/socket"
)

var (
	// ErrLagging means that no node has reached the ledger asked for with AtLeast.
	ErrLagging = errors.New("the node is behind the network")
	// ErrWrongNetwork means that a node has another network's passphrase.
	ErrWrongNetwork = errors.New("the node serves another network")
)

// An Error is a call that no node answered usefully. It says nothing about the
// transaction asked about: a send that ends in an Error may still land.
type Error struct {
	Method     string
	Node       int           // which of the configured URLs failed last, from 1
	RetryAfter time.Duration // what a rate-limited node asked for, else 0
	Err        error
}

func (e *Error) Error() string { return fmt.Sprintf("RPC node %d: %s: %v", e.Node, e.Method, e.Err) }
func (e *Error) Unwrap() error { return e.Err }

// A Client calls the first of its nodes that works, and stays with it.
type Client struct {
	*cluster
	atLeast uint32
}

type cluster struct {
	passphrase string
	nodes      []*node
	preferred  atomic.Int32
}

// New returns a client for nodes of the network with this passphrase. A URL is
// https, or http on loopback. No node is used before it has shown the passphrase.
func New(passphrase string, urls ...string) (*Client, error) {
	if len(urls) == 0 {
		return nil, errors.New("no RPC URL is given")
	}
	transport := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         socket.Dial,
		ForceAttemptHTTP2:   true,
		MaxIdleConnsPerHost: 256, // a ledger's worth of payments in flight
		IdleConnTimeout:     50 * time.Second,
		TLSHandshakeTimeout: callTimeout,
		// HTTP/2 keeps a connection whose calls time out, so only a ping finds it dead.
		HTTP2:          &http.HTTP2Config{SendPingTimeout: 2 * time.Second, PingTimeout: 3 * time.Second},
		ReadBufferSize: 8 << 10,
	}
	c := &cluster{passphrase: passphrase}
	for i, url := range urls {
		n, err := newNode(url, transport)
		if err != nil {
			return nil, fmt.Errorf("RPC URL %d %w", i+1, err)
		}
		c.nodes = append(c.nodes, n)
	}
	return &Client{cluster: c}, nil
}

// AtLeast returns a view of c that takes answers only from nodes which have
// reached this ledger. Use it wherever an absence is taken to mean something.
func (c *Client) AtLeast(ledger uint32) *Client {
	return &Client{cluster: c.cluster, atLeast: max(c.atLeast, ledger)}
}

// Rotate makes the next node the preferred one, for a caller that has found the
// present one stalled or its answers incomplete.
func (c *Client) Rotate() { c.rotateFrom(int(c.preferred.Load())) }

func (c *cluster) rotateFrom(index int) {
	c.preferred.CompareAndSwap(int32(index), int32((index+1)%len(c.nodes)))
}

// reconsider prefers the first node that is within a ledger of the most current.
// Nothing else would leave a node that works but runs late, or return to one that has recovered.
func (c *cluster) reconsider(ctx context.Context) {
	ledgers := make([]uint32, len(c.nodes))
	var asking sync.WaitGroup
	for i, n := range c.nodes {
		asking.Go(func() {
			if health, err := ask[protocol.GetHealthResponse](ctx, &Client{cluster: c}, n, protocol.GetHealthMethodName, nil, nil); err == nil {
				ledgers[i] = health.LatestLedger
			}
		})
	}
	asking.Wait()
	if newest := slices.Max(ledgers); newest > 0 {
		c.preferred.Store(int32(slices.IndexFunc(ledgers, func(ledger uint32) bool { return ledger+1 >= newest })))
	}
}

// CheckNetwork asks every node for its passphrase and reports one that serves
// another network. A node that is down is checked when it is first used.
func (c *Client) CheckNetwork(ctx context.Context) error {
	for i, n := range c.nodes {
		if err := n.identify(ctx, c.passphrase); errors.Is(err, ErrWrongNetwork) {
			return &Error{Method: protocol.GetNetworkMethodName, Node: i + 1, Err: err}
		}
	}
	return nil
}

// call tries each node once. inspect returns the ledger that an answer speaks
// of, or why the answer is the node's fault.
func call[T any](ctx context.Context, c *Client, method string, params any, inspect func(*T) (uint32, error)) (T, error) {
	var failure *Error
	first := int(c.preferred.Load())
	for i := range c.nodes {
		index := (first + i) % len(c.nodes)
		answer, err := ask(ctx, c, c.nodes[index], method, params, inspect)
		if err == nil {
			return answer, nil
		}
		failure = &Error{Method: method, Node: index + 1, Err: err}
		if status, ok := errors.AsType[*statusError](err); ok {
			failure.RetryAfter = status.retryAfter
		}
		if errors.Is(ctx.Err(), context.Canceled) {
			break
		}
		c.rotateFrom(index)
		if ctx.Err() != nil {
			break
		}
	}
	var none T
	return none, failure
}

func ask[T any](ctx context.Context, c *Client, n *node, method string, params any, inspect func(*T) (uint32, error)) (T, error) {
	var answer T
	if err := n.identify(ctx, c.passphrase); err != nil {
		return answer, err
	}
	if err := n.post(ctx, method, params, &answer); err != nil {
		return answer, err
	}
	if inspect == nil {
		return answer, nil
	}
	ledger, err := inspect(&answer)
	switch {
	case err != nil:
		return answer, errors.New(n.redact(err.Error()))
	case ledger == 0:
		return answer, errors.New("the answer names no ledger")
	case ledger < c.atLeast:
		return answer, fmt.Errorf("%w: at ledger %d, not %d", ErrLagging, ledger, c.atLeast)
	}
	return answer, nil
}
