package wallet

import (
	"math/big"
	"testing"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/upto/contract"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
	"github.com/souk402/souk/sdk/upto"
	"github.com/souk402/souk/sdk/x402"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestACeilingCountsUntilTheChainShowsTheCharge(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s, w := sandboxtest.Start(t, sandboxtest.Manual), At(dir)
	setLimits(t, w, Limits{PerCall: "0.4", PerDay: "1"})
	facilitator, chain := s.NewAccount(0), buyer.Chain{Network: stellar.Testnet, RPC: must(stellarrpc.New(s.Passphrase(), s.URL)), Assets: []stellar.Asset{usdc}}
	b := &buyer.Buyer{Signer: buyer.KeySigner{Key: s.NewAccount(10 * sandbox.Unit)}, Chains: []buyer.Chain{chain}, Budget: w}
	extra := upto.Extra{FeesSponsored: true, Facilitator: stellar.MustAddress(facilitator.Address()), Contract: stellar.MustAddress(s.Install(facilitator.Address(), contract.Wasm))}
	terms := x402.Requirements{
		Scheme: x402.SchemeUpto, Network: stellar.Testnet.ID, Asset: s.USDC(), PayTo: s.NewAccount(0).Address(), Amount: "4000000", MaxTimeoutSeconds: 60, Extra: extra.JSON(),
	}
	sign := func(limit string) *buyer.Payment {
		t.Helper()
		payment, _, err := b.Accept(t.Context(), buyer.Request{URL: "https://shop.example"}, x402.PaymentRequired{Accepts: []x402.Requirements{terms}})
		expectLimit(t, err, limit)
		return payment
	}
	settle := func(payment *buyer.Payment, amount int64) {
		signed, entry, err := upto.Parse(payment.Payload.Payload)
		must(s.Submit(must(s.Prepare(facilitator, 100, must(signed, err).Operation(entry.XDR, big.NewInt(amount))))))
		s.CloseLedger()
	}
	reconcile := func(left int64) {
		t.Helper()
		must(0, w.Reconcile(t.Context(), chain))
		expectLeft(t, At(dir), left)
	}

	partial, _ := sign(""), sign("")
	reconcile(2 * tenth)
	sign(LimitPerDay)

	// Nobody has told the wallet, so it must look for itself when the day is full.
	settle(partial, tenth)
	terms.PayTo = stellar.Testnet.USDCIssuer
	burnt := sign("")
	expectLeft(t, w, tenth)

	// A payment to the issuer emits a burn, and no transfer.
	settle(burnt, 4*tenth)
	s.CloseLedgers(20)
	reconcile(5 * tenth)

	terms.Amount = "4000001"
	sign(LimitPerCall)
	var costs string
	for _, p := range must(w.History()) {
		costs += string(p.Status) + " " + p.Cost() + "; "
	}
	if want := "paid 0.1 USDC of up to 0.4 USDC; unpaid up to 0.4 USDC; paid 0.4 USDC of up to 0.4 USDC; "; costs != want {
		t.Errorf("the history is %q, want %q", costs, want)
	}

	terms.Scheme, terms.Amount = x402.SchemeExact, "1000000"
	var envelope xdr.TransactionEnvelope
	must(0, xdr.SafeUnmarshalBase64(sign("").Payload.Transaction(), &envelope))
	must(s.Land(envelope))
	s.CloseLedger()
	reconcile(4 * tenth)
}
