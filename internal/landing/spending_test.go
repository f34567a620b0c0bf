package landing_test

import (
	"testing"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/landing"
	"github.com/souk402/souk/internal/sandbox/scval"
	"github.com/souk402/souk/internal/sandbox/soroban"
	"github.com/souk402/souk/internal/stellar"
)

// entry returns the payment's authorization under a nonce.
func (s *scene) entry(nonce int64) xdr.SorobanAuthorizationEntry {
	p := s.payment
	p.Nonce = nonce
	return s.Envelope(p).Operations()[0].Body.InvokeHostFunctionOp.Auth[0]
}

// divert lands a call to the payer's own contract, which spends some nonces on nothing and then makes
// the transfer so many times. The transaction carries the payment's authorization under each of carried.
func (s *scene) divert(spent []int64, transfers int, carried ...int64) string {
	payer, transfer := s.From.ScAddress(), s.Call()
	sink := scval.MustAddress(s.Deploy(func(c *soroban.Call) xdr.ScVal {
		c.RequireAuth(payer)
		return scval.Void()
	}))
	own := scval.MustAddress(s.Deploy(func(c *soroban.Call) xdr.ScVal {
		for range spent {
			c.Invoke(sink, "spend")
		}
		for range transfers {
			c.Invoke(transfer.ContractAddress, "transfer", transfer.Args...)
		}
		return scval.Void()
	}))
	var entries []xdr.SorobanAuthorizationEntry
	for _, nonce := range carried {
		entries = append(entries, s.entry(nonce))
	}
	for _, nonce := range spent {
		entries = append(entries, soroban.Authorization{
			Address: payer, Call: xdr.InvokeContractArgs{ContractAddress: sink, FunctionName: "spend"}, Nonce: nonce, Expiry: s.Expiration,
		}.Sign(s.Passphrase(), s.payment.Payer))
	}
	call := soroban.Operation(xdr.InvokeContractArgs{ContractAddress: own, FunctionName: "run"}, entries...)
	hash := must(s.Submit(must(s.Prepare(s.NewAccount(0), 100, call))))
	s.CloseLedger()
	return hash
}

func TestANonceSpentWithNoEventIsSuperseded(t *testing.T) {
	s := newScene(t)
	hash := s.divert([]int64{s.Nonce}, 0, s.Nonce)
	got, err := landing.NewFinder(s.rpc, stellar.Testnet).Find(t.Context(), s.Authorization)
	if err != nil || got.Fate != landing.Superseded || got.Hash != hash {
		t.Errorf("got %+v, %v; want it superseded in %s", got, err, hash)
	}
}

func TestEventsThatANodeLeavesOutAreNoAbsence(t *testing.T) {
	s := newScene(t)
	details := must(s.rpc.Transaction(t.Context(), s.land(s.payment))).TransactionDetails
	var meta xdr.TransactionMeta
	if err := stellar.Decode64(details.ResultMetaXDR, &meta); err != nil {
		t.Fatal(err)
	}
	meta.V4.Operations[0].Events = nil
	details.ResultMetaXDR = must(xdr.MarshalBase64(meta))
	for _, result := range []string{details.ResultXDR, ""} {
		details.ResultXDR = result
		if got, err := must(landing.Decode(stellar.Testnet, details)).Judge(s.Authorization); err == nil {
			t.Errorf("with the result %q got %+v", result, got)
		}
	}
}
