package sandbox_test

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"
	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
)

// lags lists how far behind the nodes at the fixture's URL are.
func (f *fixture) lags() string {
	seen := map[uint32]bool{}
	for range 30 {
		seen[f.Latest().Sequence-call[protocol.GetHealthResponse](f.t, f.URL, "getHealth", nil).LatestLedger] = true
	}
	return fmt.Sprint(slices.Sorted(maps.Keys(seen)))
}

func TestPoolDriftsApartAndCatchesUp(t *testing.T) {
	f := start(t)
	f.SetPool(0, 3, 5)
	equal(t, "the lag at first", f.lags(), "[0 3 5]")
	codes := map[int]bool{}
	for range 30 {
		_, code := try[any](t, f.URL, "getEvents", object{"startLedger": f.Latest().Sequence})
		codes[code] = true
	}
	equal(t, "the errors for events of the newest ledger", fmt.Sprint(slices.Sorted(maps.Keys(codes))), "[-32600 0]")
	for _, step := range []struct {
		ledgers int
		want    string
	}{{19, "[0 3 5]"}, {1, "[0]"}, {10, "[0 1]"}, {3, "[0 3 4]"}, {5, "[0 3 5]"}} {
		f.CloseLedgers(step.ledgers)
		equal(t, fmt.Sprint("the lag at ledger ", f.Latest().Sequence), f.lags(), step.want)
	}
	f.SetPool()
	equal(t, "the lag with no pool", f.lags(), "[0]")
}

// serve makes a call with no socket, so that a test can own the clock.
func serve(node http.Handler, method string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(request(method, nil)))
	r.Header.Set("Content-Type", "application/json")
	answer := httptest.NewRecorder()
	node.ServeHTTP(answer, r)
	return answer
}

func TestRateLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := sandbox.New(sandbox.Config{})
		network.SetRateLimit(15)
		for range 2 {
			for range 15 {
				equal(t, "the status within the limit", serve(network, "getHealth").Code, http.StatusOK)
			}
			refused := serve(network, "getHealth")
			equal(t, "the status beyond it", refused.Code, http.StatusTooManyRequests)
			equal(t, "Retry-After", refused.Header().Get("Retry-After"), "1")
			time.Sleep(time.Second)
		}
		equal(t, "the calls refused", network.Stats().Limited, 2)
	})
}

func TestSimulationsHoldUpEveryOtherCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := sandbox.New(sandbox.Config{})
		network.SetWorkers(2, time.Second)
		for _, tt := range []struct {
			simulations, status int
			wait                time.Duration
		}{{10, http.StatusOK, 5 * time.Second}, {60, http.StatusGatewayTimeout, 25 * time.Second}} {
			for range tt.simulations {
				go serve(network, "simulateTransaction")
			}
			synctest.Wait()
			began := time.Now()
			equal(t, "the status", serve(network, "getHealth").Code, tt.status)
			equal(t, "the wait", time.Since(began), tt.wait)
			synctest.Wait()
			equal(t, "the most at once", network.Stats().MostAtOnce, tt.simulations+1)
		}
	})
}

func TestRentTopUpBetweenSimulationAndInclusion(t *testing.T) {
	const (
		success   = xdr.InvokeHostFunctionResultCodeInvokeHostFunctionSuccess
		shortfall = xdr.InvokeHostFunctionResultCodeInvokeHostFunctionInsufficientRefundableFee
	)
	for _, tt := range []struct {
		name       string
		rent       int64
		toContract bool
		want       xdr.InvokeHostFunctionResultCode
	}{
		{"the token's alone fits in the RPC's margin", 1000, false, success},
		{"but not at a higher rent", 1500, false, shortfall},
		{"nor together with a balance's", 1000, true, shortfall},
	} {
		t.Run(tt.name, func(t *testing.T) {
			f := start(t)
			f.SetRent(tt.rent)
			payment := sandboxtest.Payment{Payer: f.buyer, To: f.seller.Address(), Amount: 5}
			var holders []string
			if tt.toContract {
				payment.To = f.NewSmartAccount(payment.To)
				f.Mint(f.USDC(), payment.To, 1)
				holders = []string{payment.To}
			}
			pay := func() sandbox.Transaction {
				return f.include(must(f.Prepare(f.sponsor, 100, f.Envelope(payment).Operations()[0])))
			}
			f.TopUpIn(1, f.USDC(), holders...)
			first := pay()
			equal(t, "the result", (*first.Result.Result.Results)[0].Tr.InvokeHostFunctionResult.Code, tt.want)
			equal(t, "success when simulated again", pay().Successful, true)
		})
	}
}

func TestEveryCallOfALedgerPaysForItsTopUp(t *testing.T) {
	f := start(t)
	f.TopUpIn(0, f.USDC())
	hashes := []string{must(f.Submit(f.transfer(f.sponsor, 100))), must(f.Submit(f.transfer(f.seller, 100)))}
	f.CloseLedger()
	plain := f.include(f.transfer(f.sponsor, 100))
	for _, hash := range hashes {
		tx, _ := f.Transaction(hash)
		equal(t, "the top-up's cost", tx.FeeCharged-plain.FeeCharged, 9153)
	}
}

func TestResetForgetsAllButTheURL(t *testing.T) {
	f := start(t)
	tx := f.include(f.transfer(f.sponsor, 100))
	must(f.Submit(f.transfer(f.sponsor, 100)))
	f.Reset()
	equal(t, "the latest ledger", call[protocol.GetHealthResponse](t, f.URL, "getHealth", nil).LatestLedger, 120)
	equal(t, "an old transaction's status", f.lookUp(f.URL, tx.Hash).Status, "NOT_FOUND")
	equal(t, "an old account", f.Account(f.sponsor.Address()), nil)
	equal(t, "the queue's length", f.Queued(), 0)
	f.buyer, f.seller, f.sponsor = f.NewAccount(5), f.NewAccount(0), f.NewAccount(0)
	equal(t, "a new payment's success", f.include(f.transfer(f.sponsor, 100)).Successful, true)
}

func TestLateFriendbot(t *testing.T) {
	f := start(t)
	f.SetFriendbotDelay(2)
	address := keypair.MustRandom().Address()
	for _, want := range []int{http.StatusOK, http.StatusBadRequest} {
		status, _, _ := post(f.URL+"/friendbot?addr="+address, nil)
		equal(t, "Friendbot's status", status, want)
		equal(t, "the account so far", f.Account(address), nil)
		f.CloseLedger()
	}
	equal(t, "the balance", f.Balance(f.XLM(), address), sandbox.StartingBalance)
}
