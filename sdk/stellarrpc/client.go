// Package stellarrpc talks to Stellar RPC nodes over plain HTTP.
//
// The SDK's own client lets one failed or hung call stall every other, so only
// its types are used. Each node has a scheduler, through which every call to it
// passes. A node's URL often holds a credential and never appears in an error.
package stellarrpc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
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
	Method string
	Node   int // which of the configured URLs failed last, from 1
	Err    error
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
// https, or http on a private network. No node is used before it has shown the passphrase.
func New(passphrase string, urls ...string) (*Client, error) {
	if len(urls) == 0 {
		return nil, errors.New("no RPC URL is given")
	}
	c := &cluster{passphrase: passphrase}
	for i, url := range urls {
		n, err := newNode(url)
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
			r := request[protocol.GetHealthResponse]{method: protocol.GetHealthMethodName, first: time.Now()}
			if health, err := r.ask(ctx, &Client{cluster: c}, n); err == nil {
				ledgers[i] = health.LatestLedger
			}
		})
	}
	asking.Wait()
	if newest := slices.Max(ledgers); newest > 0 {
		c.preferred.Store(int32(slices.IndexFunc(ledgers, func(ledger uint32) bool { return ledger+1 >= newest })))
	}
}

// CheckNetwork asks every node for its passphrase and reports one that serves another
// network, or is unsafe to reach. A node that is down is checked when it is first used.
func (c *Client) CheckNetwork(ctx context.Context) error {
	for i, n := range c.nodes {
		if err := n.identify(ctx, c.passphrase); errors.Is(err, ErrWrongNetwork) || errors.Is(err, ErrPlainHTTP) {
			return &Error{Method: protocol.GetNetworkMethodName, Node: i + 1, Err: err}
		}
	}
	return nil
}

// isRationed reports whether the preferred node has lately asked for a pause.
func (c *cluster) isRationed() bool {
	return time.Since(c.nodes[c.preferred.Load()].calls.pausedUntil()) < time.Minute
}
