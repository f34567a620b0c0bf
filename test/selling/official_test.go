//go:build slow

package selling

import (
	"net/http"
	"testing"
	"time"

	"github.com/souk402/souk/internal/gateway/gatewaytest"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/seller"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

// The official facilitator ignores Idempotency-Key, and calls a landed payment invalid.
func TestTheOfficialFacilitatorServesEvenIfItsAnswerIsLost(t *testing.T) {
	// Any faster, and it would find the buyer's authorization too long-lived.
	network := sandboxtest.Start(t, sandboxtest.LedgerTime(3*time.Second))
	official := harness.Must(harness.Official(network.URL))
	defer official.Stop()
	network.Fund(harness.Must((&x402.Client{URL: official.URL}).Supported(t.Context())).Signers["stellar:*"][0])

	s := (&world{network, official.URL}).newShop(t)
	s.config.RPC = s.buyer(s.payer).Chains[0].RPC
	url := s.sell(seller.Route{}, goods)
	for _, lose := range []bool{false, true} {
		if lose {
			s.facilitator.Once("/settle", gatewaytest.LoseAnswer)
		}
		// This facilitator demands the simulated fee, which only a whole buyer adds.
		payment, _, err := s.buyer(s.payer).Accept(t.Context(), buyer.Request{Method: http.MethodGet, URL: url}, s.demand(url))
		harness.Check(err)
		s.wantGoods(s.send(url, &payment.Payload))
		s.wantRefusal(s.send(url, &payment.Payload), http.StatusPaymentRequired, x402.CodeAlreadySettled)
	}
	if s.wantTotals(2*price, 2); s.facilitator.Calls("/settle") < 3 {
		t.Error("no answer was lost")
	}
}
