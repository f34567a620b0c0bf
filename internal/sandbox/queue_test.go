package sandbox_test

import (
	"testing"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/ledger"
)

// roomForTwo makes ledgers that hold two transfers, and so a queue that holds four.
func roomForTwo(config *sandbox.Config) { config.LedgerBytes = 2300 }

func TestOnePendingTransactionPerSource(t *testing.T) {
	f := start(t)
	first := f.transfer(f.seller, 100)
	bumped := f.Bump(first, f.sponsor, 200)
	equal(t, "the first", f.send(bumped), "PENDING")
	equal(t, "a copy", f.send(bumped), "DUPLICATE")
	equal(t, "another", f.send(f.transfer(f.seller, 100_000)), "TRY_AGAIN_LATER")
	equal(t, "just under tenfold", f.send(f.Bump(first, f.sponsor, 1999)), "InsufficientFee")
	equal(t, "tenfold", f.send(f.Bump(first, f.sponsor, 2000)), "PENDING")
	equal(t, "the number included", len(f.Transactions(f.CloseLedger().Sequence)), 1)

	equal(t, "the replaced bump", f.send(bumped), "BadSeq")
	equal(t, "the applied bump", f.send(f.Bump(first, f.sponsor, 2000)), "TRY_AGAIN_LATER")
	f.CloseLedgers(10)
	equal(t, "the applied bump, later", f.send(f.Bump(first, f.sponsor, 2000)), "BadSeq")
}

func TestFeePayerMustCoverAllItsBids(t *testing.T) {
	f := start(t)
	const bid = sandbox.StartingBalance / 3
	equal(t, "the first", f.send(f.Bump(f.transfer(f.seller, 100), f.sponsor, bid)), "PENDING")
	equal(t, "the second", f.send(f.Bump(f.transfer(f.buyer, 100), f.sponsor, bid)), "InsufficientBalance")
}

func TestLowBidIsDroppedThenBanned(t *testing.T) {
	f := start(t)
	f.SetMinimumBid(200)
	low := f.transfer(f.sponsor, 199)
	equal(t, "the status", f.send(low), "PENDING")
	f.CloseLedgers(3)
	equal(t, "after three ledgers", f.send(low), "DUPLICATE")
	f.CloseLedgers(10)
	equal(t, "at the end of the ban", f.send(low), "TRY_AGAIN_LATER")
	f.CloseLedger()
	equal(t, "after the ban", f.send(low), "PENDING")
	f.DropQueue()
	equal(t, "success at the going rate", f.include(f.transfer(f.sponsor, 200)).Successful, true)
	equal(t, "the median fee", call[protocol.GetFeeStatsResponse](t, f.URL, "getFeeStats", nil).SorobanInclusionFee.P50, 200)
}

func TestReplacementInheritsItsAge(t *testing.T) {
	f := start(t)
	f.SetMinimumBid(5000)
	inner := f.transfer(f.seller, 100)
	equal(t, "the first", f.send(f.Bump(inner, f.sponsor, 200)), "PENDING")
	f.CloseLedgers(3)
	replacement := f.Bump(inner, f.sponsor, 2000)
	equal(t, "the replacement", f.send(replacement), "PENDING")
	f.CloseLedger()
	equal(t, "the replacement, a ledger later", f.send(replacement), "TRY_AGAIN_LATER")
}

func TestSurgePricing(t *testing.T) {
	f := start(t, roomForTwo)
	quiet := f.include(f.transfer(f.sponsor, 9000)).FeeCharged
	envelopes := map[int64]xdr.TransactionEnvelope{}
	for _, bid := range []int64{300, 400, 500, 600, 700} {
		envelopes[bid] = f.transfer(f.NewAccount(0), bid)
		equal(t, "a rising bid", f.send(envelopes[bid]), "PENDING")
	}
	equal(t, "the outbid one", f.send(envelopes[300]), "TRY_AGAIN_LATER")
	equal(t, "a low bid into a full queue", f.send(f.transfer(f.NewAccount(0), 400)), "InsufficientFee")

	included := f.Transactions(f.CloseLedger().Sequence)
	equal(t, "the number included", len(included), 2)
	for _, tx := range included {
		equal(t, "the surcharge", tx.FeeCharged-quiet, 600-100)
	}
	equal(t, "the number waiting", f.Queued(), 2)
}

func TestFullQueueNamesTheFeeThatWouldGetIn(t *testing.T) {
	f := start(t, roomForTwo)
	for range 4 {
		equal(t, "a transaction that fits", f.send(f.transfer(f.NewAccount(0), 1000)), "PENDING")
	}
	low := f.Bump(f.transfer(f.seller, 100), f.sponsor, 500)
	reply := call[protocol.SendTransactionResponse](t, f.URL, "sendTransaction", protocol.SendTransactionRequest{Transaction: ledger.Base64(&low)})
	var result xdr.TransactionResult
	if err := xdr.SafeUnmarshalBase64(reply.ErrorResultXDR, &result); err != nil {
		t.Fatal(err)
	}
	// Core adds one stroop to the total, not to each of a fee bump's two operations.
	equal(t, "the inclusion fee asked for", result.FeeCharged-low.FeeBump.Tx.InnerTx.V1.Tx.Ext.SorobanData.ResourceFee, 2001)
}

func TestTrafficFillsLedgersToTheByteLimit(t *testing.T) {
	f := start(t)
	f.SetTraffic(260, 150)
	equal(t, "a lower bid", f.send(f.transfer(f.sponsor, 149)), "PENDING")
	for range 2 {
		included := f.Transactions(f.CloseLedger().Sequence)
		if len(included) < 240 || len(included) > 250 {
			t.Errorf("%d transfers fit, where the network takes about 245", len(included))
		}
		equal(t, "a stranger's success", included[0].Successful, true)
	}
	equal(t, "the seller's balance", f.Balance(f.USDC(), f.seller.Address()), 0)
}
