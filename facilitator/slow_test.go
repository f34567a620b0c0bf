//go:build slow

package facilitator

import (
	"testing"

	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox"
)

// These wait out the real pauses between calls to a failing node.

func TestLaggingNodeIsNoProofOfAbsence(t *testing.T) {
	w := newWorld(t)
	lagging, url := w.AddNode()
	r := w.start(w.nodes(w.URL, url))
	request := w.expiringIn(2)
	c := r.send(request)
	lagging.Stall()
	// The current node tells the time and nothing else.
	w.SetFaults(func(request sandbox.Request) sandbox.Fault {
		if request.Method == "getHealth" {
			return sandbox.NoFault
		}
		return sandbox.Unavailable
	})
	w.CloseLedgers(3)
	waitfor.True(t, "the lagging node to be asked", func() bool { return lagging.Stats().Calls["getLedgerEntries"] > 2 })
	if state := w.settlement(request).State; state != store.Pending {
		t.Fatalf("%s on the word of a lagging node", state)
	}
	lagging.SetLag(0)
	c.finish("")
}

func TestNodeThatNeverCatchesUpStillProvesAPayment(t *testing.T) {
	w := newWorld(t)
	lagging, url := w.AddNode()
	r := w.start(w.nodes(w.URL, url))
	c := r.send(w.payment())
	lagging.Stall()
	// The current node tells the time and nothing else.
	w.SetFaults(func(request sandbox.Request) sandbox.Fault {
		if request.Method == "getHealth" {
			return sandbox.NoFault
		}
		return sandbox.Unavailable
	})
	lagging.SetFaults(failing("getHealth", sandbox.Unavailable))
	for range 4 {
		ledger := w.CloseLedger().Sequence
		waitfor.True(t, "the ledger to be seen", func() bool { return r.follower.Latest() == ledger })
	}
	lagging.SetLag(4)
	c.finish("")
}
