package ledgerwatch

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/souk402/souk/internal/platform/rpcqueue"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

func connect(t *testing.T, urls ...string) *stellarrpc.Client {
	t.Helper()
	client, err := rpcqueue.NewClient(stellar.Testnet.Passphrase, urls...)
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func TestProbeStandsInForAPollUntilItFails(t *testing.T) {
	t.Parallel()
	// An hour a ledger, so that no close is ever overdue.
	s := sandboxtest.Serve(t, sandbox.Config{LedgerTime: time.Hour})
	follower, first := NewFollower(connect(t, s.URL)), s.Latest().Sequence
	var broken atomic.Bool
	follower.Probe = func(context.Context, uint32) (uint32, error) {
		if broken.Load() {
			return 0, errors.New("this node serves no events")
		}
		return s.Latest().Sequence, nil
	}
	go follower.Run(t.Context())
	reach := func(ledger uint32) {
		waitfor.True(t, "the ledger to be seen", func() bool { return follower.Latest() == ledger })
	}

	reach(first)
	reach(s.CloseLedger().Sequence)
	if polls := s.Stats().Calls["getHealth"]; polls != 1 {
		t.Errorf("getHealth was called %d times, and only the first poll needs it", polls)
	}
	broken.Store(true)
	reach(s.CloseLedger().Sequence)
}

func TestFollowerLeavesAStalledNodeAndNeverGoesBack(t *testing.T) {
	t.Parallel()
	s := sandboxtest.Start(t, sandboxtest.LedgerTime(30*time.Millisecond))
	second, url := s.AddNode()
	follower := NewFollower(connect(t, s.URL, url))
	if follower.Err() == nil {
		t.Error("healthy before its first poll")
	}
	go follower.Run(t.Context())

	var last uint32
	follow := func(ledgers uint32) {
		goal := s.Latest().Sequence + ledgers
		waitfor.True(t, "new ledgers", func() bool {
			if follower.Latest() < last {
				t.Fatalf("went back from %d", last)
			}
			last = follower.Latest()
			return last >= goal
		})
	}
	follow(5)
	s.Stall()
	second.SetLag(3)
	follow(5)
	if err := follower.Err(); err != nil || follower.Interval() >= stellarrpc.TargetInterval {
		t.Errorf("got %v, and an interval of %v", err, follower.Interval())
	}

	down := func(sandbox.Request) sandbox.Fault { return sandbox.Unavailable }
	s.SetFaults(down)
	second.SetFaults(down)
	waitfor.True(t, "the outage to show", func() bool { return follower.Err() != nil })
}

func TestFollowerLeavesANodeThatRunsLate(t *testing.T) {
	t.Parallel()
	s := sandboxtest.Start(t, sandboxtest.LedgerTime(30*time.Millisecond))
	s.CloseLedgers(200)
	_, current := s.AddNode()
	s.SetLag(100)
	client := connect(t, s.URL, current)
	go NewFollower(client).Run(t.Context())
	waitfor.True(t, "the current node to be preferred", func() bool {
		health, _ := client.Health(t.Context())
		return health.LatestLedger+50 > s.Latest().Sequence
	})
}

func TestWhoeverIsToldOfALedgerFindsTheFollowerHealthy(t *testing.T) {
	t.Parallel()
	client := connect(t, sandboxtest.Start(t, sandboxtest.Manual).URL)
	for range 300 {
		ctx, stop := context.WithCancel(t.Context())
		follower := NewFollower(client)
		go follower.Run(ctx)
		for follower.Latest() == 0 {
			runtime.Gosched()
		}
		err := follower.Err()
		if stop(); err != nil {
			t.Fatal(err)
		}
	}
}
