package sandbox_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/txnbuild"
	"github.com/stellar/go-stellar-sdk/xdr"
	"pgregory.net/rapid"

	"github.com/souk402/souk/internal/platform/seeded"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/internal/sandbox/scval"
	"github.com/souk402/souk/internal/sandbox/soroban"
)

func callResult(tx sandbox.Transaction) xdr.InvokeHostFunctionResultCode {
	results, _ := tx.Result.OperationResults()
	return results[0].Tr.InvokeHostFunctionResult.Code
}

func TestATransactionDeploysAnAssetContractOnce(t *testing.T) {
	f := start(t)
	deployment := soroban.Deployment(xdr.MustNewCreditAsset("NEW", f.sponsor.Address()))
	envelope := must(f.Prepare(f.sponsor, 100, deployment))
	token := must(envelope.V1.Tx.Ext.SorobanData.Resources.Footprint.ReadWrite[0].ContractData.Contract.String())
	equal(t, "the deployment's success", f.include(envelope).Successful, true)

	f.Mint(token, f.buyer.Address(), 5)
	f.Mint(token, f.seller.Address(), 0)
	payment := f.Envelope(sandboxtest.Payment{Payer: f.buyer, To: f.seller.Address(), Amount: 5, Token: token})
	f.include(must(f.Prepare(f.sponsor, 100, payment.Operations()[0])))
	equal(t, "the seller's balance", f.Balance(token, f.seller.Address()), 5)
	if _, err := f.Prepare(f.sponsor, 100, deployment); err == nil || !strings.Contains(err.Error(), "Error(Storage, ExistingValue)") {
		t.Errorf("a second deployment got %v", err)
	}
}

func TestUSDCIsTheRealContract(t *testing.T) {
	t.Parallel()
	equal(t, "testnet's USDC", sandboxtest.Start(t).USDC(), "CBIELTK6YBZJU5UP2WWQEUCYKLPU6AUNZ2BQ4WWFEIE3USCIHMXQDAMA")
	equal(t, "pubnet's USDC", sandboxtest.Start(t, sandboxtest.Pubnet).USDC(), "CCW67TSZV3SSS2HXMBQ5JFGCKJNXKZM7UQUWUZPUTHXSTZLEO7SJMI75")
}

func TestChannelFromCreationToMerge(t *testing.T) {
	f := start(t)
	channel := keypair.MustRandom()
	both := []*keypair.Full{f.sponsor, channel}
	created := f.include(f.classic(both[:1], &txnbuild.CreateAccount{Destination: channel.Address(), Amount: "1"}))
	equal(t, "the channel account's sequence", f.Account(channel.Address()).SeqNum, xdr.SequenceNumber(created.Ledger.Sequence)<<32)

	transfer := f.transfer(channel, 100)
	equal(t, "a channel account alone", f.send(transfer), "InsufficientBalance")
	before := f.Balance(f.XLM(), f.sponsor.Address())
	paid := f.include(f.Bump(transfer, f.sponsor, 5000))
	equal(t, "the result", paid.Result.Result.Code, xdr.TransactionResultCodeTxFeeBumpInnerSuccess)
	equal(t, "the seller's balance", f.Balance(f.USDC(), f.seller.Address()), 5)
	equal(t, "the sponsor's loss", before-f.Balance(f.XLM(), f.sponsor.Address()), paid.FeeCharged)
	if paid.FeeCharged < 22_500 || paid.FeeCharged > 23_500 {
		t.Errorf("charged %d, where testnet charges about 23,073 whatever the bid", paid.FeeCharged)
	}
	equal(t, "the status by inner hash", f.lookUp(f.URL, paid.InnerHash).Status, "SUCCESS")

	f.include(f.classic(both, &txnbuild.AccountMerge{SourceAccount: channel.Address(), Destination: f.sponsor.Address()}))
	equal(t, "the merged channel account", f.Account(channel.Address()), nil)
}

func TestClassicTransactionsAreAllOrNothing(t *testing.T) {
	f := start(t)
	issuer, holder := f.NewAccount(0), f.NewAccount(0)
	token, asset := f.NewAsset("EURC", issuer.Address()), txnbuild.CreditAsset{Code: "EURC", Issuer: issuer.Address()}
	trust := &txnbuild.ChangeTrust{Line: asset.MustToChangeTrustAsset(), Limit: "10"}
	pay := func(amount string) txnbuild.Operation {
		return &txnbuild.Payment{SourceAccount: issuer.Address(), Destination: holder.Address(), Asset: asset, Amount: amount}
	}
	domain := &txnbuild.SetOptions{HomeDomain: new("example.test")}
	keys := []*keypair.Full{holder, issuer}

	equal(t, "success past the limit", f.include(f.classic(keys, domain, trust, pay("11"))).Successful, false)
	equal(t, "the domain after a failure", f.Account(holder.Address()).HomeDomain, "")
	minted := f.include(f.classic(keys, domain, trust, pay("10")))
	equal(t, "the balance", f.Balance(token, holder.Address()), 10*sandbox.Unit)
	equal(t, "the domain", f.Account(holder.Address()).HomeDomain, "example.test")
	equal(t, "the event", scval.Text(minted.Events[0].Body.V0.Topics[0]), "mint")

	for name, op := range map[string]txnbuild.Operation{
		"an account below its reserve": &txnbuild.CreateAccount{Destination: keypair.MustRandom().Address(), Amount: "0.9"},
		"spending the reserve":         &txnbuild.Payment{Destination: issuer.Address(), Asset: txnbuild.NativeAsset{}, Amount: "9999"},
		"a merge with trustlines":      &txnbuild.AccountMerge{Destination: issuer.Address()},
	} {
		equal(t, "success of "+name, f.include(f.classic(keys[:1], op)).Successful, false)
	}
}

func TestAdmission(t *testing.T) {
	f := start(t)
	bounds := func(v2 xdr.PreconditionsV2) func(*xdr.Transaction) {
		return func(tx *xdr.Transaction) { tx.Cond = xdr.Preconditions{Type: xdr.PreconditionTypePrecondV2, V2: &v2} }
	}
	latest := f.Latest()
	now, next := xdr.TimePoint(latest.ClosedAt.Unix()), xdr.Uint32(latest.Sequence+1)
	for _, tt := range []struct {
		name   string
		change func(*xdr.Transaction)
		want   string
	}{
		{"a skipped sequence", func(tx *xdr.Transaction) { tx.SeqNum++ }, "BadSeq"},
		{"a bid of 99", func(tx *xdr.Transaction) { tx.Fee-- }, "InsufficientFee"},
		{"a memo", func(tx *xdr.Transaction) { tx.Memo = xdr.MemoID(1) }, "SorobanInvalid"},
		{"unpaid resources", func(tx *xdr.Transaction) { tx.Ext.SorobanData.ResourceFee = 10_000 }, "SorobanInvalid"},
		{"no resources", func(tx *xdr.Transaction) { tx.Ext = xdr.TransactionExt{} }, "Malformed"},
		{"an unknown source", func(tx *xdr.Transaction) { tx.SourceAccount.Ed25519 = &xdr.Uint256{} }, "NoAccount"},
		{"another's source", func(tx *xdr.Transaction) { tx.SourceAccount = xdr.MustMuxedAddress(f.buyer.Address()) }, "BadAuth"},
		{"another's operation", func(tx *xdr.Transaction) { tx.Operations[0].SourceAccount = xdr.MustMuxedAddressPtr(f.buyer.Address()) }, "Failed"},
		{"nine seconds to live", bounds(xdr.PreconditionsV2{TimeBounds: &xdr.TimeBounds{MaxTime: now + 9}}), "TooLate"},
		{"ten seconds to live", bounds(xdr.PreconditionsV2{TimeBounds: &xdr.TimeBounds{MaxTime: now + 10}}), "PENDING"},
		{"a later start", bounds(xdr.PreconditionsV2{TimeBounds: &xdr.TimeBounds{MinTime: now + 1}}), "TooEarly"},
		{"the next ledger as its bound", bounds(xdr.PreconditionsV2{LedgerBounds: &xdr.LedgerBounds{MaxLedger: next}}), "TooLate"},
		{"one ledger to live", bounds(xdr.PreconditionsV2{LedgerBounds: &xdr.LedgerBounds{MaxLedger: next + 1}}), "PENDING"},
	} {
		source := f.NewAccount(0)
		tx := f.transfer(source, 100).V1.Tx
		tt.change(&tx)
		equal(t, "the answer to "+tt.name, f.send(f.Sign(tx, source)), tt.want)
	}
	equal(t, "a needless signature", f.send(f.Sign(f.transfer(f.seller, 100).V1.Tx, f.seller, f.buyer)), "BadAuthExtra")
	equal(t, "a bump below its inner bid", f.send(f.Bump(f.transfer(f.seller, 500), f.sponsor, 499)), "InsufficientFee")
}

func TestTimeBoundsAreJudgedAtTheClose(t *testing.T) {
	f := start(t)
	tx := f.transfer(f.sponsor, 100).V1.Tx
	tx.Cond = xdr.NewPreconditionsWithTimeBounds(&xdr.TimeBounds{MaxTime: xdr.TimePoint(time.Now().Add(time.Hour).Unix())})
	equal(t, "the status", f.send(f.Sign(tx, f.sponsor)), "PENDING")
	f.AdvanceTime(61 * time.Minute)
	equal(t, "the number included", len(f.Transactions(f.CloseLedger().Sequence)), 0)
	equal(t, "the number queued", f.Queued(), 0)
}

func TestFailureOnChainCostsTheFeeAndTheSequence(t *testing.T) {
	f := start(t)
	for _, tt := range []struct {
		name   string
		change func(*xdr.SorobanTransactionData)
		want   xdr.InvokeHostFunctionResultCode
	}{
		{"a key left out", func(d *xdr.SorobanTransactionData) {
			d.Resources.Footprint.ReadWrite = d.Resources.Footprint.ReadWrite[1:]
		},
			xdr.InvokeHostFunctionResultCodeInvokeHostFunctionTrapped},
		{"too few instructions", func(d *xdr.SorobanTransactionData) { d.Resources.Instructions /= 2 },
			xdr.InvokeHostFunctionResultCodeInvokeHostFunctionResourceLimitExceeded},
		{"too few bytes", func(d *xdr.SorobanTransactionData) { d.Resources.WriteBytes-- },
			xdr.InvokeHostFunctionResultCodeInvokeHostFunctionResourceLimitExceeded},
		{"no money for rent", func(d *xdr.SorobanTransactionData) { d.ResourceFee = 20_000 },
			xdr.InvokeHostFunctionResultCodeInvokeHostFunctionInsufficientRefundableFee},
	} {
		tx := f.transfer(f.sponsor, 100).V1.Tx
		tt.change(tx.Ext.SorobanData)
		failed := f.include(f.Sign(tx, f.sponsor))
		equal(t, "the result of "+tt.name, callResult(failed), tt.want)
		equal(t, "the sequence", f.Account(f.sponsor.Address()).SeqNum, tx.SeqNum)
		equal(t, "a fee for "+tt.name, failed.FeeCharged > 10_000, true)
		equal(t, "the seller's balance", f.Balance(f.USDC(), f.seller.Address()), 0)
	}
}

func TestAnyoneCanLandAnAuthorizationOnce(t *testing.T) {
	f := start(t)
	ours := f.transfer(f.sponsor, 100)
	theirs := must(f.Land(ours))
	f.CloseLedger()
	equal(t, "the stranger's status", f.lookUp(f.URL, theirs).Status, "SUCCESS")
	equal(t, "our result", callResult(f.include(ours)), xdr.InvokeHostFunctionResultCodeInvokeHostFunctionTrapped)
	equal(t, "the seller's balance", f.Balance(f.USDC(), f.seller.Address()), 5)
}

func TestExpiryAtTheLatestLedgerSimulatesButFails(t *testing.T) {
	f := start(t)
	payment := f.Envelope(sandboxtest.Payment{Payer: f.buyer, To: f.seller.Address(), Amount: 5, Expiry: f.Latest().Sequence})
	equal(t, "success", f.include(must(f.Prepare(f.sponsor, 100, payment.Operations()[0]))).Successful, false)
}

func TestSmartAccountPolicies(t *testing.T) {
	f := start(t)
	account := f.NewSmartAccount(f.buyer.Address(), func(call *soroban.Call) {
		call.Emit(scval.Void(), scval.Symbol("spent"))
		call.Invoke(scval.MustAddress(f.XLM()), "transfer", scval.Address(call.Self), scval.Address(scval.MustAddress(f.buyer.Address())), scval.Amount(1))
	})
	f.Mint(f.USDC(), account, 10)
	f.Mint(f.XLM(), account, 10)
	f.Archive(f.USDC(), account)
	payment := f.Envelope(sandboxtest.Payment{Payer: f.buyer, From: account, To: f.seller.Address(), Amount: 4})
	envelope := must(f.Prepare(f.sponsor, 100, payment.Operations()[0]))

	unrestored := envelope.V1.Tx
	unrestored.Ext.SorobanData = new(*unrestored.Ext.SorobanData)
	unrestored.Ext.SorobanData.Ext = xdr.SorobanTransactionDataExt{}
	equal(t, "the result without restoring", callResult(f.include(f.Sign(unrestored, f.sponsor))), xdr.InvokeHostFunctionResultCodeInvokeHostFunctionEntryArchived)

	paid := f.include(must(f.Prepare(f.sponsor, 100, payment.Operations()[0])))
	equal(t, "the number of events", len(paid.Events), 3)
	equal(t, "the account's USDC", f.Balance(f.USDC(), account), 6)
	equal(t, "the account's XLM", f.Balance(f.XLM(), account), 9)
}

func TestMoneyIsConserved(t *testing.T) {
	f := start(t)
	seeded.Check(t, func(t *rapid.T) {
		keys := []*keypair.Full{f.NewAccount(10), f.NewAccount(10), f.NewAccount(10)}
		since := f.Latest().Sequence + 1
		for range rapid.IntRange(1, 6).Draw(t, "payments") {
			pick := rapid.SampledFrom(keys)
			payment := f.Envelope(sandboxtest.Payment{
				Payer: pick.Draw(t, "payer"), To: pick.Draw(t, "payee").Address(), Amount: rapid.Int64Range(0, 12).Draw(t, "amount"),
				Token: rapid.SampledFrom([]string{f.USDC(), f.XLM()}).Draw(t, "token"), Nonce: rapid.Int64Range(1, 3).Draw(t, "nonce"),
			})
			if envelope, err := f.Prepare(pick.Draw(t, "source"), 100, payment.Operations()[0]); err == nil {
				f.send(f.Bump(envelope, pick.Draw(t, "fee payer"), 100))
			}
			f.CloseLedgers(rapid.IntRange(0, 1).Draw(t, "closes"))
		}
		f.CloseLedger()
		var usdc, xlm int64
		for _, key := range keys {
			usdc, xlm = usdc+f.Balance(f.USDC(), key.Address()), xlm+f.Balance(f.XLM(), key.Address())
		}
		for _, tx := range f.Transactions(since) {
			xlm += tx.FeeCharged
		}
		if usdc != 30 || xlm != 3*sandbox.StartingBalance {
			t.Fatalf("%d USDC and %d XLM are left, fees included", usdc, xlm)
		}
	})
}
