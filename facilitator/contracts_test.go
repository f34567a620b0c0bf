package facilitator

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/facilitator/upto/contract"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/upto"
	"github.com/souk402/souk/sdk/x402"
)

func (w *world) contractKeys() []xdr.LedgerKey {
	return []xdr.LedgerKey{upto.Code.CodeKey(), stellar.InstanceKey(upto.Address(stellar.Testnet, stellar.MustAddress(w.sponsor.Address())))}
}

// untilKept closes a ledger for each of the sponsor's transactions, until the code and the instance have over 40 days to live.
func (w *world) untilKept(r *replica) {
	w.t.Helper()
	waitfor.True(w.t, "a contract with a long life", func() bool {
		if w.Queued() > 0 || w.Latest().Sequence == r.follower.Latest() {
			w.step()
		}
		for _, key := range w.contractKeys() {
			if entry := w.Entry(key); entry == nil || entry.LiveUntil < w.Latest().Sequence+40*sponsor.LedgersPerDay {
				return false
			}
		}
		return true
	})
}

func TestTestnetsContractIsDeployedOnABudgetOfItsOwn(t *testing.T) {
	w := newWorld(t)
	// This would not pay for the upload.
	small := with(func(c *NetworkConfig) { c.Sponsor.Budget.Hourly = 200_000 })
	r := w.start(metering(), small)
	w.start(metering(), small)
	w.untilKept(r)
	r.callAs(charging(r.held(shopKey, ""), price), shopKey, "").finish("")
	if w.count(`contract_fees`) == 0 || w.count(`fee_spending WHERE stroops > 100000`) > 0 {
		t.Error("the contract's fees were not counted apart")
	}
}

func TestAContractIsExtendedOrRestored(t *testing.T) {
	for name, left := range map[string]int{"about to be archived": 1000, "archived": -1} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.Install(w.sponsor.Address(), contract.Wasm)
			until := uint32(int(w.Latest().Sequence) + left)
			for _, key := range w.contractKeys() {
				w.EditEntry(key, func(e *ledger.Entry) { e.LiveUntil = until })
			}
			r := w.start(metering())
			w.untilKept(r)
			r.held(shopKey, "")
		})
	}
}

func TestANewReplicaWaitsForItsFirstReadingOfTheContract(t *testing.T) {
	w := newWorld(t)
	request := charging(w.startMetered().held(shopKey, ""), price)
	node, url := w.AddNode()
	code, recovers := ledger.Base64(&w.contractKeys()[0]), time.Now().Add(contractWait+time.Second)
	node.SetFaults(func(call sandbox.Request) sandbox.Fault {
		if strings.Contains(string(call.Params), code) && time.Now().Before(recovers) {
			return sandbox.Unavailable
		}
		return sandbox.NoFault
	})
	settling := w.launch(metering(), w.nodes(url)).callAs(request, shopKey, "")
	waitfor.True(t, "the payment to be sent", func() bool { return w.Queued() > 0 || settling.isDone() })
	settling.finish("")
}

func TestAContractWithOtherCodeIsNeverUsed(t *testing.T) {
	w := newWorld(t)
	w.Install(w.sponsor.Address(), contract.Wasm)
	w.EditEntry(w.contractKeys()[1], func(e *ledger.Entry) {
		instance := *e.Data.ContractData.Val.Instance
		instance.Executable.WasmHash = &xdr.Hash{1}
		e.Data.ContractData.Val.Instance = &instance
	})
	r := w.start(metering())
	r.verifiesAs(r.authorization(sandboxtest.Payment{}), shopKey, "", x402.CodeContractUnavailable)
	r.pay(w.payment())
	if reports, err := r.sponsor.ReportContracts(t.Context()); err != nil || reports[0].State != sponsor.ContractWrongCode {
		t.Errorf("got %+v, %v", reports, err)
	}
}

func TestPubnetsContractIsDeployedOnlyOnCommandAndWithinTheBudget(t *testing.T) {
	w := newWorld(t, sandboxtest.Pubnet)
	settler := keypair.MustRandom()
	r := w.start(metering(settler), with(func(c *NetworkConfig) { c.Network, c.Sponsor.Budget.Hourly = stellar.Pubnet, sponsor.XLM }))
	for range 2 * sponsor.StuckLedgers {
		w.step()
	}
	if w.count(`contract_fees`) > 0 || w.Account(settler.Address()) != nil {
		t.Fatal("something was deployed unasked")
	}

	deploy := func(budget int64) (err error) {
		config := r.config.Sponsor
		config.ContractBudget = budget
		ctx, done := context.WithCancel(t.Context())
		go func() {
			defer done()
			err = sponsor.New(stellar.Pubnet, w.db, r.config.RPC, config).Deploy(ctx)
		}()
		waitfor.True(t, "the command to end", func() bool {
			if w.Queued() > 0 {
				w.CloseLedger()
			}
			return ctx.Err() != nil
		})
		return err
	}
	if err := deploy(sponsor.XLM / 10); !errors.Is(err, sponsor.ErrContractBudget) || w.count(`contract_fees`) > 0 {
		t.Errorf("got %v", err)
	}
	w.check(deploy(r.config.Sponsor.ContractBudget))
	w.stepUntil("the replica to notice", func() bool { return r.sponsor.CanSettle(r.config.Contracts[x402.SchemeUpto], r.config.Settlers[0]) })
	if w.Account(settler.Address()) == nil {
		t.Error("the settling account was not opened")
	}
	// Whoever has a settling key can merge its account away, and have it opened again.
	if w.count(`contract_fees WHERE sequence = (SELECT max(sequence) FROM contract_fees) AND stroops > $1`, sponsor.ChannelBalance) == 0 {
		t.Error("the settling account's balance was not counted against the budget")
	}
}
