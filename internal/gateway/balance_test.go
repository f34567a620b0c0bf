package gateway_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/gateway/gatewaytest"
	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/x402"
)

func TestNoMoreWorkIsDoneThanAPayerCanPayFor(t *testing.T) {
	c := newParallelFixture(t, options{Hold: time.Millisecond})
	owner := c.NewAccount(gatewaytest.Price)
	wallet := c.NewSmartAccount(owner.Address())
	c.Mint(c.USDC(), wallet, 3*gatewaytest.Price)
	for payer, affordable := range map[string]int{owner.Address(): 1, wallet: 3} {
		payments := make([]*buyer.Payment, 12)
		for i := range payments {
			transaction := c.Pay(sandboxtest.Payment{Payer: owner, From: payer, To: c.PayTo, Amount: gatewaytest.Price, Expiry: c.Latest().Sequence + 2000})
			payments[i] = &buyer.Payment{Payload: x402.Payload{Version: x402.Version, Payload: x402.TransactionPayload(transaction)}}
		}
		c.wantPayments(float64(affordable), func() {
			release := c.Upstream.Block(t, "/count")
			if statuses := burst(c, payments); statuses[202] != affordable || statuses[429] != len(payments)-affordable {
				t.Errorf("a payer who can afford %d got %v", affordable, statuses)
			}
			release()
			waitfor.True(t, "the jobs", func() bool { return c.count("gateway_jobs WHERE runner IS NOT NULL") == 0 })
		})
	}
	if calls := c.Upstream.Calls("/count"); calls != 4 {
		t.Errorf("the API did %d jobs", calls)
	}
}

func TestAJobWhosePaymentIsUncertainStillCountsAgainstItsPayer(t *testing.T) {
	c := newParallelFixture(t, options{Hold: time.Millisecond})
	payer := c.NewAccount(gatewaytest.Price)
	c.interceptSettle(gatewaytest.LoseRequest)
	c.startUncertain(c.signFor(payer, gatewaytest.Price, 2000))
	waitfor.True(t, "the settlement to be repeated", func() bool { return c.Facilitator.Calls("/settle") > 2 })
	c.wantProblem(c.send(c.create(jobapi.NewTicket()), c.signFor(payer, gatewaytest.Price, 2000)), 429, jobapi.CodeRateLimited)
}

func TestP2AGatewayThatCannotBePaidDoesNotStart(t *testing.T) {
	c := newParallelFixture(t, options{})
	unknown, bare, frozen, full := keypair.MustRandom().Address(), keypair.MustRandom().Address(), c.NewAccount(0).Address(), c.NewAccount(1).Address()
	c.Fund(bare)
	c.Freeze(c.USDC(), frozen)
	c.SetLimit(c.USDC(), full, gatewaytest.Price)
	for payTo, says := range map[string]string{unknown: "fund the account", bare: "trustline to USDC:G", frozen: "not authorized", full: "no room"} {
		if _, err := c.replica(payTo, 0); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
	_, err := c.replica(c.NewSmartAccount(bare), 0)
	c.check(err)
}
