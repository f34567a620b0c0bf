//go:build slow

package upgrade

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

// An installation is what the first release has been used for when it stops.
type installation struct {
	*world
	shop *shop

	// Each payment is named for the state in which it is left.
	collected, keyed, uncollected, failed, revived, unsent, queued *payment

	// One user has a deposit that awaits its job, one a pending deposit, and one a pending withdrawal.
	uncredited, depositor, withdrawer *keypair.Full
	// published holds what the old service answered, by path.
	published map[string][]byte
}

func TestEverythingSurvivesAnUpgrade(t *testing.T) {
	i := &installation{world: newWorld(t), published: map[string][]byte{}}
	i.uncredited, i.depositor, i.withdrawer = i.NewAccount(funds), i.NewAccount(funds), i.NewAccount(funds)
	i.shop = newShop(t, i.world)
	i.finishSomeWork(t)
	// Looking with today's commands must leave the database to the release, which goes on using it.
	for _, command := range [][]string{{"doctor"}, {"keys", "list"}} {
		if output, err := current(i.service, command...).CombinedOutput(); err == nil || !strings.Contains(string(output), "an earlier version of Souk") {
			t.Fatalf("souk %s ended with %v:\n%s", command, err, output)
		}
	}
	i.leaveWorkUnfinished(t)

	current.serve(t, i.service)
	i.shop.open(t, current)
	// These come first, since the stranger's transaction and the saved job's authorization would expire.
	i.landAsStranger(t, i.revived)
	t.Run("the gateway's jobs and the saved job", i.shop.check)
	t.Run("what was published", i.checkPublished)
	t.Run("payments", i.checkPayments)
	t.Run("prepaid", i.checkPrepaid)
	t.Run("the catalog and its audit", i.checkCatalog)
}

func (i *installation) finishSomeWork(t *testing.T) {
	server := released.serve(t, i.service)
	gateway := i.shop.open(t, released)
	i.collected, i.keyed = i.newPayment("collected", 200), i.newPayment("keyed", 200)
	i.keyed.idempotencyKey = rand.Text() + rand.Text()
	i.keyed.apiKey = strings.Fields(released.run(t, i.service, "", "keys", "create", "shop"))[0]
	for _, p := range []*payment{i.collected, i.keyed} {
		path := "/settlements/" + p.expect(t, i.url, "").Transaction
		i.published[path] = harness.Get(i.url + path)
		awaitListing(t, i.url, p)
	}
	released.run(t, i.as(i.withdrawer), "Deposited 5 USDC", "prepaid", "deposit", "5")
	waitfor.True(t, "the log to be signed", func() bool {
		output, err := released(i.client, "audit", "--all").CombinedOutput()
		return err == nil && strings.Contains(string(output), "of 2 listings")
	})
	i.shop.finishJob(t)
	gateway.Stop()
	server.Stop()
}

// leaveWorkUnfinished runs the release with no worker, so that its River jobs stay queued, and then kills it.
func (i *installation) leaveWorkUnfinished(t *testing.T) {
	server := released.serve(t, i.service.With(harness.Env{"ROLES": "facilitator,discovery"}))
	gateway := i.shop.open(t, released)
	database := pgtest.Open(t, i.service["DATABASE_URL"])
	awaitRow := func(condition string, args ...any) {
		waitfor.True(t, condition, func() (found bool) {
			harness.Check(database.QueryRow(t.Context(), `SELECT EXISTS (SELECT FROM settlements WHERE `+condition+`)`, args...).Scan(&found))
			return found
		})
	}
	send := func(ctx context.Context, name string, ledgers uint32) *payment {
		p := i.newPayment(name, ledgers)
		go p.settle(ctx, i.url)
		return p
	}

	// These sellers hang up before they are answered.
	calls, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	i.ledgers.Lock()
	i.uncollected, i.failed, i.revived = send(calls, "uncollected", 200), send(calls, "failed", 25), send(calls, "revived", 200)
	released.start(t, i.as(i.uncredited), "prepaid", "deposit", "3")
	i.awaitQueued(t, 4)
	hangUp()
	i.Mint(i.USDC(), i.failed.payer, -price)
	i.Mint(i.USDC(), i.revived.payer, -price)
	i.ledgers.Unlock()
	awaitRow(`payer = $1 AND state = 'settled' AND collected_at IS NULL`, i.uncollected.payer)
	awaitRow(`payer = $1 AND state = 'settled'`, i.uncredited.Address())
	for _, p := range []*payment{i.failed, i.revived} {
		awaitRow(`payer = $1 AND state = 'pending' AND failure_code IS NOT NULL`, p.payer)
	}

	// The next four land only once the release has been killed.
	i.ledgers.Lock()
	defer i.ledgers.Unlock()
	i.queued = send(t.Context(), "queued", 200)
	processes := []*harness.Process{
		released.start(t, i.as(i.depositor), "prepaid", "deposit", "4"), released.start(t, i.as(i.withdrawer), "prepaid", "withdraw", "2"),
		released.start(t, i.as(i.shop.buyer), i.shop.payCommand()...), gateway.Process, server.Process,
	}
	i.awaitQueued(t, 4)

	var swallowed atomic.Bool
	i.SetFaults(func(request sandbox.Request) sandbox.Fault {
		if request.Method == "sendTransaction" {
			swallowed.Store(true)
		}
		return sandbox.Swallowed
	})
	defer i.SetFaults(nil)
	i.unsent = send(t.Context(), "unsent", 200)
	awaitRow(`payer = $1 AND state = 'pending'`, i.unsent.payer)
	waitfor.True(t, "the last transaction to be lost", swallowed.Load)
	for _, process := range processes {
		process.Kill()
	}
}

func (w *world) landAsStranger(t *testing.T, p *payment) {
	var envelope xdr.TransactionEnvelope
	harness.Check(xdr.SafeUnmarshalBase64(p.request.Payload.Transaction(), &envelope))
	w.Mint(w.USDC(), p.payer, price)
	if _, err := w.Land(envelope); err != nil {
		t.Fatal(err)
	}
}

func (i *installation) checkPublished(t *testing.T) {
	for path, old := range i.published {
		var before, after map[string]any
		harness.Check(json.Unmarshal(old, &before))
		harness.Check(json.Unmarshal(harness.Get(i.url+path), &after))
		for _, field := range slices.Sorted(maps.Keys(before)) {
			if fmt.Sprint(before[field]) != fmt.Sprint(after[field]) {
				t.Errorf("%s: %s was %v, and is now %v", path, field, before[field], after[field])
			}
		}
	}
}

func (i *installation) checkPayments(t *testing.T) {
	i.collected.expect(t, i.url, x402.CodeAlreadySettled)
	i.keyed.expect(t, i.url, "") // Its API key and its Idempotency-Key still collect it.
	var callers sync.WaitGroup
	for _, p := range []*payment{i.uncollected, i.revived, i.unsent, i.queued, i.newPayment("new", 60)} {
		callers.Go(func() {
			t.Run(p.name, func(t *testing.T) {
				p.expect(t, i.url, "")
				p.expect(t, i.url, x402.CodeAlreadySettled)
			})
		})
	}
	callers.Wait()
	i.failed.expect(t, i.url, x402.CodeInsufficientFunds)

	i.expectBalance(t, "the seller", i.payTo, 7*price)
	for _, p := range []*payment{i.collected, i.keyed, i.uncollected, i.failed, i.revived, i.unsent, i.queued} {
		if fees := i.feesPaid(p.payer); fees != 1 {
			t.Errorf("the sponsor paid %d fees for %s", fees, p.name)
		}
	}
}

func (i *installation) checkPrepaid(t *testing.T) {
	i.awaitPrepaidBalance(t, i.uncredited, "3")
	i.awaitPrepaidBalance(t, i.depositor, "4")
	i.awaitPrepaidBalance(t, i.withdrawer, "3")
	i.expectBalance(t, "the user who withdrew", i.withdrawer.Address(), funds-3*sandbox.Unit)
	i.awaitReconciled(t, 10)
}

// awaitReconciled waits until no withdrawal is pending, and users are owed exactly what the treasury holds.
func (w *world) awaitReconciled(t *testing.T, usdc int64) {
	want := fmt.Sprintf("Owed to users: %d USDC Pending withdrawals: 0 USDC Held on chain: %d USDC", usdc, usdc)
	waitfor.True(t, want, func() bool {
		report, err := current(w.service, "prepaid", "reconcile").CombinedOutput()
		return err == nil && strings.Contains(strings.Join(strings.Fields(string(report)), " "), want)
	})
}

func (i *installation) checkCatalog(t *testing.T) {
	for _, p := range []*payment{i.collected, i.keyed, i.uncollected, i.revived, i.unsent, i.queued} {
		awaitListing(t, i.url, p)
	}
	current.run(t, i.client, "still begins with", "audit", "--all")
	// An auditor who has not upgraded can follow the log too.
	released.run(t, i.client.With(harness.Env{"SOUK_AUDIT_STATE": t.TempDir()}), "The history verifies", "audit", "--all")
}
