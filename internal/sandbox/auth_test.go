package sandbox_test

import (
	"testing"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/scval"
	"github.com/souk402/souk/internal/sandbox/soroban"
)

func TestEachSubInvocationAuthorizesOneCall(t *testing.T) {
	f := start(t)
	buyer := scval.MustAddress(f.buyer.Address())
	transfer := soroban.Transfer(scval.MustAddress(f.USDC()), buyer, scval.MustAddress(f.seller.Address()), scval.Amount(5))
	paysTwice := f.Deploy(func(call *soroban.Call) xdr.ScVal {
		call.RequireAuth(buyer)
		call.Invoke(transfer.ContractAddress, "transfer", transfer.Args...)
		return call.Invoke(transfer.ContractAddress, "transfer", transfer.Args...)
	})
	pay := xdr.InvokeContractArgs{ContractAddress: scval.MustAddress(paysTwice), FunctionName: "pay"}

	// The buyer is the source, so the recorded entry needs no signature.
	unsigned := f.Sign(xdr.Transaction{SourceAccount: xdr.MustMuxedAddress(f.buyer.Address()), Operations: []xdr.Operation{soroban.Operation(pay)}})
	recorded := *f.simulate(f.URL, unsigned, "record").Results[0].AuthXDR
	var entry xdr.SorobanAuthorizationEntry
	if err := xdr.SafeUnmarshalBase64(recorded[0], &entry); err != nil || len(recorded) != 1 || len(entry.RootInvocation.SubInvocations) != 2 {
		t.Fatalf("recorded %v, %v; want one entry with two sub-invocations", recorded, err)
	}
	f.include(must(f.Prepare(f.buyer, 100, soroban.Operation(pay, entry))))
	equal(t, "the seller's balance", f.Balance(f.USDC(), f.seller.Address()), 10)

	entry.RootInvocation.SubInvocations = entry.RootInvocation.SubInvocations[:1]
	if _, err := f.Prepare(f.buyer, 100, soroban.Operation(pay, entry)); err == nil {
		t.Error("one sub-invocation authorized two transfers")
	}
}
