//go:build slow

package upgrade

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

// The old replica need not work once the database is migrated. It must only cause no loss, and no second success.
func TestOldReplicaDoesNoHarmBesideTheMigratedDatabase(t *testing.T) {
	w := newWorld(t)
	old := released.serve(t, w.service.With(harness.Env{"PORT": harness.FreePort()}))
	before := w.newPayment("before", 200)
	before.expect(t, old.URL, "")
	awaitListing(t, old.URL, before)

	// The old replica has sent one payment, and its caller is waiting, when the new replica migrates.
	var calls sync.WaitGroup
	var successes [6]atomic.Int64
	payments := make([]*payment, len(successes))
	call := func(i int, url string) {
		calls.Go(func() {
			if payments[i].settle(t.Context(), url).Success {
				successes[i].Add(1)
			}
		})
	}
	for i := range payments {
		payments[i] = w.newPayment(fmt.Sprint("both-", i), 200)
	}
	w.ledgers.Lock()
	call(0, old.URL)
	w.awaitQueued(t, 1)
	current.serve(t, w.service)
	w.ledgers.Unlock()

	// A load balancer sends copies of each payment to both.
	for i := range payments {
		call(i, old.URL)
		call(i, w.url)
	}
	onlyOld := w.newPayment("only-old", 200)
	answer := onlyOld.settle(t.Context(), old.URL)
	user := w.NewAccount(funds)
	current.run(t, w.as(user), "Deposited 5 USDC", "prepaid", "deposit", "5")
	current.run(t, w.as(user), "Withdrew 2 USDC", "prepaid", "withdraw", "2")
	calls.Wait()

	if !answer.Success && answer.Transaction == "" && w.feesPaid(onlyOld.payer) > 0 {
		t.Errorf("the old replica sent a payment that it answered with %+v", answer)
	}
	if !answer.Success {
		onlyOld.expect(t, w.url, "")
	}
	for i, p := range payments {
		if successes[i].Load() != 1 {
			t.Errorf("%s succeeded %d times", p.name, successes[i].Load())
		}
	}
	for _, p := range append(payments, before, onlyOld) {
		p.expect(t, w.url, x402.CodeAlreadySettled)
		if fees := w.feesPaid(p.payer); fees != 1 {
			t.Errorf("the sponsor paid %d fees for %s", fees, p.name)
		}
	}
	// While it runs, the old replica takes any sweep or origin check that it reaches first, and fails it.
	old.Stop()
	for _, p := range append(payments, before, onlyOld) {
		awaitListing(t, w.url, p)
	}
	w.expectBalance(t, "the seller", w.payTo, int64(len(payments)+2)*price)
	w.expectBalance(t, "the prepaid user", user.Address(), funds-3*sandbox.Unit)
	w.awaitReconciled(t, 3)
	current.run(t, w.client, "The history verifies", "audit", "--all")
}
