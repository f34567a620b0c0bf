// Package stellarrpc talks to Stellar RPC nodes over plain HTTP.
//
// It fails over between nodes, and waits when a node asks it to. The client in go-stellar-sdk
// lets one failed or hung call stall every other, so only that package's types are used.
// A node's URL often holds a credential, so it never appears in an error.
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
	"github.com/stellar/go-stellar-sdk/xdr"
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

// A Client calls the first of its nodes that works, and keeps using that one. It is safe for concurrent use.
type Client struct {
	*cluster
	atLeast uint32
}

type cluster struct {
	passphrase string
	nodes      []*node
	preferred  atomic.Int32
	health     recent[protocol.GetHealthResponse]
	archival   recent[xdr.StateArchivalSettings]
}

// A Scheduler decides when each call to one node may start. It lets a busy service limit and order its calls.
type Scheduler interface {
	// Acquire blocks until a call may start. firstTry is the same for all retries of one call.
	// Unless Acquire fails, Release follows.
	Acquire(ctx context.Context, firstTry time.Time) error
	// Release reports how a call ended. After an [*OverloadError], no call may start for its RetryAfter.
	Release(started time.Time, err error)
	// FailWaiting makes every blocked Acquire return err, so that those calls can go to another node.
	FailWaiting(err error)
}

// New returns a client for nodes of the network with this passphrase. A URL must be https,
// or http on a private network. Each node's passphrase is checked before its first use.
func New(passphrase string, urls ...string) (*Client, error) {
	return NewScheduled(func() Scheduler { return nil }, passphrase, urls...)
}

// NewScheduled is New with a scheduler for each node.
func NewScheduled(newScheduler func() Scheduler, passphrase string, urls ...string) (*Client, error) {
	if len(urls) == 0 {
		return nil, errors.New("no RPC URL is given")
	}
	c := &cluster{passphrase: passphrase}
	for i, url := range urls {
		n, err := newNode(url)
		if err != nil {
			return nil, fmt.Errorf("RPC URL %d %w", i+1, err)
		}
		n.scheduler = newScheduler()
		c.nodes = append(c.nodes, n)
	}
	return &Client{cluster: c}, nil
}

// AtLeast returns a view of c that takes answers only from nodes which have
// reached this ledger. Use it whenever "not found" will be taken as proof.
func (c *Client) AtLeast(ledger uint32) *Client {
	return &Client{cluster: c.cluster, atLeast: max(c.atLeast, ledger)}
}

// Rotate makes the next node the preferred one. Call it on finding that the
// current node has stalled or gives incomplete answers.
func (c *Client) Rotate() { c.rotateFrom(int(c.preferred.Load())) }

func (c *cluster) rotateFrom(index int) {
	c.preferred.CompareAndSwap(int32(index), int32((index+1)%len(c.nodes)))
}

// PreferCurrent asks every node for its latest ledger, and prefers the first that is at most one ledger
// behind. Failover alone never leaves a node that works but runs late, nor returns to one that has recovered.
func (c *Client) PreferCurrent(ctx context.Context) {
	if len(c.nodes) == 1 {
		return
	}
	ledgers := make([]uint32, len(c.nodes))
	var asking sync.WaitGroup
	for i, n := range c.nodes {
		asking.Go(func() {
			r := request[protocol.GetHealthResponse]{method: protocol.GetHealthMethodName, firstTry: time.Now()}
			if health, err := r.tryNode(ctx, &Client{cluster: c.cluster}, n); err == nil {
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
		if err := n.checkNetwork(ctx, c.passphrase); errors.Is(err, ErrWrongNetwork) || errors.Is(err, ErrPlainHTTP) {
			return &Error{Method: protocol.GetNetworkMethodName, Node: i + 1, Err: err}
		}
	}
	return nil
}

// PausedUntil returns the end of the last pause that the preferred node asked for, which may be long past.
func (c *Client) PausedUntil() time.Time { return c.nodes[c.preferred.Load()].pausedUntil() }
