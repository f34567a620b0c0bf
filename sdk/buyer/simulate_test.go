package buyer

import (
	"sync/atomic"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/stellar/go-stellar-sdk/keypair"
	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

func (d *deal) sign() *Payment {
	d.t.Helper()
	payment, _, err := d.Accept(d.t.Context(), Request{URL: "https://shop.example"}, x402.PaymentRequired{Accepts: []x402.Requirements{d.terms}})
	if err != nil {
		d.t.Fatal(err)
	}
	return payment
}

func TestAWarmSignIsOneCallThatShowsNoSignature(t *testing.T) {
	d := newDeal(t, stellar.Testnet)
	var simulations atomic.Int32
	d.SetFaults(func(call sandbox.Request) sandbox.Fault {
		if call.Method == protocol.SimulateTransactionMethodName {
			simulations.Add(1)
			var params protocol.SimulateTransactionRequest
			_ = json.Unmarshal(call.Params, &params)
			if invocation, err := stellar.ParseInvocation(params.Transaction); err != nil || len(invocation.Auth) > 0 {
				t.Errorf("the RPC was shown %+v: %v", invocation, err)
			}
		}
		return sandbox.NoFault
	})
	d.sign()
	cold := d.Stats()
	d.sign()
	if warm := d.Stats(); warm.Total() != cold.Total()+1 || simulations.Load() != 2 {
		t.Errorf("the calls went from %v to %v", cold.Calls, warm.Calls)
	}
}

// The official facilitator refuses a fee below its own simulation's or above its cap, and sends the buyer's resources unchanged.
func TestAnEnvelopeLandsWithItsOwnResources(t *testing.T) {
	for name, tt := range map[string]struct {
		network     stellar.Network
		setUp       func(*deal)
		simulations int
		aboveCap    bool
	}{
		"on testnet":            {stellar.Testnet, func(*deal) {}, 1, false},
		"on pubnet":             {stellar.Pubnet, func(*deal) {}, 1, false},
		"with the longest life": {stellar.Testnet, func(d *deal) { d.terms.MaxTimeoutSeconds = 300 }, 1, false},
		"to a muxed address": {stellar.Testnet, func(d *deal) {
			d.terms.PayTo = stellar.MuxedAddress(stellar.MustAddress(d.terms.PayTo).Key(), 7).String()
		}, 1, false},
		"from an account with many signers": {stellar.Testnet, func(d *deal) {
			weights := map[string]byte{d.Signer.Address(): 1}
			for range 20 {
				weights[keypair.MustRandom().Address()] = 1
			}
			d.SetSigners(d.Signer.Address(), 1, weights)
		}, 1, false},
		"with rent a little above its floor": {stellar.Pubnet, func(d *deal) { d.SetRent(1050) }, 1, false},
		"with rent far above its floor":      {stellar.Pubnet, func(d *deal) { d.SetRent(5000) }, 2, false},
		"with no archival settings": {stellar.Testnet, func(d *deal) {
			d.SetFaults(func(call sandbox.Request) sandbox.Fault {
				if call.Method == protocol.GetLedgerEntriesMethodName {
					return sandbox.Unavailable
				}
				return sandbox.NoFault
			})
		}, 2, false},
		"to a contract that has no balance yet": {stellar.Pubnet, func(d *deal) { d.terms.PayTo = d.NewSmartAccount(d.terms.PayTo) }, 2, true},
		"from a smart account": {stellar.Testnet, func(d *deal) {
			key := keypair.MustRandom()
			d.Signer = KeySigner{Key: key, Account: d.NewSmartAccount(key.Address())}
			d.Mint(d.USDC(), d.Signer.Address(), 1_000_000)
		}, 2, false},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDeal(t, tt.network, func(config *sandbox.Config) { config.Passphrase = tt.network.Passphrase })
			tt.setUp(d)
			payment := d.sign()
			if got := d.Stats().Calls[protocol.SimulateTransactionMethodName]; got != tt.simulations {
				t.Errorf("made %d simulations, want %d", got, tt.simulations)
			}
			d.SetFaults(nil)

			envelope := envelopeOf(payment.Payload)
			enforced, err := d.Chains[0].RPC.Simulate(t.Context(), envelope, protocol.AuthModeEnforce)
			if err != nil || enforced.Error != "" {
				t.Fatal(enforced.Error, err)
			}
			tx := envelope.V1.Tx
			if fee := int64(tx.Ext.SorobanData.ResourceFee); fee < enforced.MinResourceFee || (tx.Fee > stockMaxFee) != tt.aboveCap {
				t.Errorf("the fee is %d, and %d is needed", tx.Fee, enforced.MinResourceFee)
			}

			facilitator := d.NewAccount(0)
			tx.SourceAccount, tx.SeqNum = xdr.MustMuxedAddress(facilitator.Address()), d.Account(facilitator.Address()).SeqNum+1
			hash, err := d.Submit(d.Sandbox.Sign(tx, facilitator))
			if err != nil {
				t.Fatal(err)
			}
			d.CloseLedger()
			if outcome, err := d.Confirm(t.Context(), payment, hash, 0); outcome.Status != landing.Landed {
				t.Errorf("got %+v, %v", outcome, err)
			}
		})
	}
}
