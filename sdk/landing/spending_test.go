package landing_test

import (
	"testing"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/internal/sandbox/scval"
	"github.com/souk402/souk/internal/sandbox/soroban"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
)

func (s *scene) sign(p sandboxtest.Payment) xdr.SorobanAuthorizationEntry {
	return s.Envelope(p).Operations()[0].Body.InvokeHostFunctionOp.Auth[0]
}

// entry returns the payment's authorization under a nonce.
func (s *scene) entry(nonce int64) xdr.SorobanAuthorizationEntry {
	p := s.payment
	p.Nonce = nonce
	return s.sign(p)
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
	if err != nil || got.Status != landing.Superseded || got.Hash != hash {
		t.Errorf("got %+v, %v; want it superseded in %s", got, err, hash)
	}
}

func TestEventsThatANodeLeavesOutAreNoAbsence(t *testing.T) {
	s := newScene(t)
	details := must(s.rpc.Transaction(t.Context(), s.land(s.payment))).TransactionDetails
	var meta xdr.TransactionMeta
	if err := xdr.SafeUnmarshalBase64(details.ResultMetaXDR, &meta); err != nil {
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

// A gateway and a buyer each judge one authorization at a time, with no record of the others.
func TestOneTransferProvesOneAuthorization(t *testing.T) {
	const paid, unpaid = landing.Landed, landing.Superseded
	for name, tt := range map[string]struct {
		diverted  []int64
		transfers int
		want      []landing.Status // of the nonces 1, 2 and 3
	}{
		"one for three":   {[]int64{2, 3}, 1, []landing.Status{paid, unpaid, unpaid}},
		"two for three":   {[]int64{3}, 2, []landing.Status{paid, paid, unpaid}},
		"three for three": {nil, 3, []landing.Status{paid, paid, paid}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.divert(tt.diverted, tt.transfers, 1, 2, 3)
			for i, want := range tt.want {
				s.Nonce = int64(i + 1)
				if got, err := landing.NewFinder(s.rpc, stellar.Testnet).Find(t.Context(), s.Authorization); err != nil || got.Status != want {
					t.Errorf("nonce %d: got %+v, %v; want fate %d", s.Nonce, got, err, want)
				}
			}
		})
	}
}

func TestEntriesThatAStrangerAddsDoNotHideATransfer(t *testing.T) {
	s := newScene(t)
	lesser, others := s.payment, s.payment
	lesser.Amount, others.Payer = 1, s.NewAccount(100)
	misattributed := s.sign(others)
	misattributed.RootInvocation = s.entry(1).RootInvocation
	hash := must(s.Submit(must(s.Prepare(s.NewAccount(0), 100,
		soroban.Operation(s.Call(), s.sign(lesser), misattributed, s.entry(s.Nonce), s.entry(1), s.entry(s.Nonce))))))
	s.CloseLedger()
	got, err := landing.NewFinder(s.rpc, stellar.Testnet).Find(t.Context(), s.Authorization)
	if err != nil || got.Status != landing.Landed || got.Hash != hash {
		t.Errorf("got %+v, %v; want a landing in %s", got, err, hash)
	}
}
