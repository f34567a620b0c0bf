package sandbox_test

import (
	"math/big"
	"strings"
	"testing"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/upto/contract"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/soroban"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/upto"
)

// draft simulates an operation over the RPC, and returns it as the sponsor's next transaction, with the simulation's error.
func (f *fixture) draft(body xdr.OperationBody, footprint xdr.LedgerFootprint) (xdr.Transaction, string) {
	tx := xdr.Transaction{
		SourceAccount: xdr.MustMuxedAddress(f.sponsor.Address()), SeqNum: f.Account(f.sponsor.Address()).SeqNum + 1, Operations: []xdr.Operation{{Body: body}},
		Ext: xdr.TransactionExt{V: 1, SorobanData: &xdr.SorobanTransactionData{Resources: xdr.SorobanResources{Footprint: footprint}}},
	}
	reply := f.simulate(f.URL, f.Sign(tx), "")
	if reply.Error == "" {
		equal(f.t, "decoding the resources", xdr.SafeUnmarshalBase64(reply.TransactionDataXDR, tx.Ext.SorobanData), nil)
	}
	tx.Fee = xdr.Uint32(reply.MinResourceFee + 100)
	return tx, reply.Error
}

func (f *fixture) run(body xdr.OperationBody, footprint xdr.LedgerFootprint) {
	f.t.Helper()
	tx, failure := f.draft(body, footprint)
	equal(f.t, "the simulation's error", failure, "")
	equal(f.t, body.Type.String(), f.include(f.Sign(tx, f.sponsor)).Result.Result.Code, xdr.TransactionResultCodeTxSuccess)
}

func TestAContractIsUploadedDeployedExtendedAndRestored(t *testing.T) {
	f := start(t)
	deployment := stellar.Deployment{Deployer: stellar.MustAddress(f.sponsor.Address()), Code: upto.Code}
	address := deployment.Address(stellar.Testnet)
	keys := []xdr.LedgerKey{upto.Code.CodeKey(), stellar.InstanceKey(address)}
	upload := func(wasm []byte) xdr.OperationBody {
		return soroban.HostOperation(xdr.HostFunction{Type: xdr.HostFunctionTypeHostFunctionTypeUploadContractWasm, Wasm: &wasm}).Body
	}
	create := xdr.OperationBody{Type: xdr.OperationTypeInvokeHostFunction, InvokeHostFunctionOp: new(deployment.Create())}
	extend := xdr.OperationBody{Type: xdr.OperationTypeExtendFootprintTtl, ExtendFootprintTtlOp: &xdr.ExtendFootprintTtlOp{ExtendTo: 500_000}}
	restore := xdr.OperationBody{Type: xdr.OperationTypeRestoreFootprint, RestoreFootprintOp: &xdr.RestoreFootprintOp{}}
	livesFor := func(want uint32) {
		t.Helper()
		for _, key := range keys {
			reply := call[protocol.GetLedgerEntriesResponse](t, f.URL, "getLedgerEntries", protocol.GetLedgerEntriesRequest{Keys: []string{ledger.Base64(key)}})
			equal(t, "the lifetime of "+key.Type.String(), *reply.Entries[0].LiveUntilLedgerSeq-reply.LatestLedger, want)
		}
	}
	refused := func(body xdr.OperationBody, footprint xdr.LedgerFootprint, want string) {
		t.Helper()
		if _, failure := f.draft(body, footprint); !strings.Contains(failure, want) {
			t.Errorf("%s: got %q, want %q", body.Type, failure, want)
		}
	}

	refused(upload([]byte("\x00asm")), xdr.LedgerFootprint{}, "no stand-in")
	refused(create, xdr.LedgerFootprint{}, "Wasm does not exist")
	f.run(upload(contract.Wasm), xdr.LedgerFootprint{})
	f.run(create, xdr.LedgerFootprint{})
	f.run(extend, xdr.LedgerFootprint{ReadOnly: keys})
	livesFor(500_000)

	for _, key := range keys {
		f.EditEntry(key, func(entry *ledger.Entry) { entry.LiveUntil = 1 })
	}
	refused(extend, xdr.LedgerFootprint{ReadOnly: keys}, "only a live")
	tx, _ := f.draft(restore, xdr.LedgerFootprint{ReadWrite: keys})
	tx.Ext.SorobanData.ResourceFee /= 2
	results, _ := f.include(f.Sign(tx, f.sponsor)).Result.OperationResults()
	equal(t, "an underpaid restoration", results[0].Tr.RestoreFootprintResult.Code, xdr.RestoreFootprintResultCodeRestoreFootprintInsufficientRefundableFee)
	f.run(restore, xdr.LedgerFootprint{ReadWrite: keys})
	livesFor(120_959)

	facilitator := f.NewAccount(0)
	terms := upto.Terms{
		Contract: address, Facilitator: stellar.MustAddress(facilitator.Address()), Asset: stellar.MustAddress(f.USDC()),
		From: stellar.MustAddress(f.buyer.Address()), To: stellar.MustAddress(f.seller.Address()), Ceiling: big.NewInt(10), Deadline: f.Latest().Sequence + 5,
	}
	entry := terms.Authorization(stellar.CredentialsV2, 1)
	equal(t, "signing", stellar.Testnet.Sign(&entry, f.buyer), nil)
	settlement := terms.Operation(entry, big.NewInt(7))
	equal(t, "a settlement that the facilitator has not signed", f.send(must(f.Prepare(f.sponsor, 100, settlement))), "Failed")
	f.include(must(f.Prepare(f.sponsor, 100, settlement, facilitator)))
	equal(t, "the seller's balance", f.Balance(f.USDC(), f.seller.Address()), 7)
	equal(t, "the address that Install gives", sandbox.New(sandbox.Config{}).Install(f.sponsor.Address(), contract.Wasm), address.String())
}
