//go:build slow

package network

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/stellar/go-stellar-sdk/keypair"
	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/txnbuild"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/scval"
	"github.com/souk402/souk/internal/sandbox/soroban"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
	"github.com/souk402/souk/test/harness"
	"github.com/souk402/souk/test/market"
)

// TestNode expects the same answers of the sandbox and of Stellar's own software. It needs a single node.
func TestNode(t *testing.T) {
	c := connect(t)
	accounts := c.open(t, 3)
	n := &node{chain: c, payer: accounts[0], source: accounts[1], sponsor: accounts[2]}
	t.Run("bad calls", n.badCalls)
	t.Run("refused transactions", n.refused)
	t.Run("the queue", n.queue)
	t.Run("failures on chain", n.failures)
}

type node struct {
	*chain
	payer, source, sponsor *keypair.Full
}

func expect(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %s, want %s", what, got, want)
	}
}

func (n *node) transfer(t *testing.T) xdr.Transaction {
	return n.draft(t, n.source, transferIn(t, n.payment(t, n.payer, n.sponsor.Address())))
}

func (n *node) bump(tx xdr.Transaction, bid int64) xdr.TransactionEnvelope {
	return sandbox.Bump(stellar.Testnet.Passphrase, sign(tx, n.source), n.sponsor, bid)
}

func (n *node) badCalls(t *testing.T) {
	type object = market.Object
	ahead, key := n.latest(t)+1000, ledger.Base64(new(accountKey(n.payer)))
	for _, tt := range []struct {
		method string
		params object
		want   string
	}{
		{"getNothing", nil, "-32601 method not found"},
		{"getTransaction", object{"hash": "abc"}, "-32602 unexpected hash length (3)"},
		{"getEvents", object{"startLedger": ahead}, "-32600 startLedger must be within the ledger range"},
		{"getEvents", object{"pagination": object{"cursor": protocol.Cursor{Ledger: ahead}.String()}}, "-32600 startLedger must be within the ledger range"},
		{"getTransactions", object{"startLedger": ahead}, "-32600 start ledger"},
		{"getLedgerEntries", object{"keys": []string{}}, "-32603 could not query captive core"},
		{"getLedgerEntries", object{"keys": []string{key, key}}, "-32603 could not query captive core"},
		{"getLedgerEntries", object{"keys": slices.Repeat([]string{key}, 201)}, "-32602 key count (201) exceeds maximum supported (200)"},
		{"sendTransaction", object{"transaction": "AAAA"}, "-32602 invalid_xdr"},
	} {
		var reply struct {
			Error struct {
				Code    int    `json:"code"`
				Message string `json:"message"`
			} `json:"error"`
		}
		_, body := harness.Send(http.MethodPost, n.url, string(market.JSON(object{"jsonrpc": "2.0", "id": 1, "method": tt.method, "params": tt.params})))
		if json.Unmarshal(body, &reply) != nil || !strings.HasPrefix(fmt.Sprint(reply.Error.Code, " ", reply.Error.Message), tt.want) {
			t.Errorf("%s answered %s, want %s", tt.method, body, tt.want)
		}
	}
}

// codes lists a result's codes from the outside in.
func codes(t *testing.T, encoded string) string {
	result := decode[xdr.TransactionResult](t, encoded)
	names := []string{stellarrpc.ResultName(result.Result.Code)}
	if inner := result.Result.InnerResultPair; inner != nil {
		names = append(names, stellarrpc.ResultName(inner.Result.Result.Code))
	}
	operations, _ := result.OperationResults()
	for _, op := range operations {
		if op.Tr != nil && op.Tr.InvokeHostFunctionResult != nil {
			names = append(names, strings.TrimPrefix(op.Tr.InvokeHostFunctionResult.Code.String(), "InvokeHostFunctionResultCodeInvokeHostFunction"))
		}
	}
	return strings.Join(names, " ")
}

// offer returns the status of a submission, or the codes of an ERROR.
func (n *node) offer(t *testing.T, envelope xdr.TransactionEnvelope) string {
	sent := n.send(t, envelope)
	if sent.Status == stellarrpc.SendError {
		return codes(t, sent.ErrorResultXDR)
	}
	return sent.Status
}

func (n *node) refused(t *testing.T) {
	for _, tt := range []struct {
		name   string
		change func(*xdr.Transaction)
		want   string
	}{
		{"a used sequence number", func(tx *xdr.Transaction) { tx.SeqNum-- }, "txBadSeq"},
		{"a gap in sequence numbers", func(tx *xdr.Transaction) { tx.SeqNum++ }, "txBadSeq"},
		{"a past time", func(tx *xdr.Transaction) {
			tx.Cond = xdr.Preconditions{Type: xdr.PreconditionTypePrecondTime, TimeBounds: &xdr.TimeBounds{MaxTime: 1}}
		}, "txTooLate"},
		{"a past ledger", func(tx *xdr.Transaction) {
			tx.Cond = xdr.Preconditions{Type: xdr.PreconditionTypePrecondV2, V2: &xdr.PreconditionsV2{LedgerBounds: &xdr.LedgerBounds{MaxLedger: xdr.Uint32(n.latest(t) + 1)}}}
		}, "txTooLate"},
		{"a missing source", func(tx *xdr.Transaction) { tx.SourceAccount = xdr.MustMuxedAddress(market.Account()) }, "txNoAccount"},
		{"a memo", func(tx *xdr.Transaction) { tx.Memo = xdr.MemoID(1) }, "txSorobanInvalid"},
		{"too low a resource fee", func(tx *xdr.Transaction) { tx.Ext.SorobanData.ResourceFee, tx.Fee = 1, 1+bid }, "txSorobanInvalid"},
	} {
		tx := n.transfer(t)
		tt.change(&tx)
		expect(t, tt.name, n.offer(t, n.bump(tx, bid)), "txFeeBumpInnerFailed "+tt.want)
	}
	tx := n.transfer(t)
	expect(t, "another's signature", n.offer(t, sign(tx, n.payer)), "txBadAuth")
	expect(t, "a signature too many", n.offer(t, sign(tx, n.source, n.payer)), "txBadAuthExtra")
	expect(t, "a bump below the inner bid", n.offer(t, n.bump(tx, bid-1)), "txInsufficientFee")
	expect(t, "a bump that its payer cannot afford", n.offer(t, n.bump(tx, 100*sandbox.Unit)), "txInsufficientBalance")
}

func (n *node) queue(t *testing.T) {
	await(t, "a try that no ledger interrupts", func() bool {
		tx, rival := n.transfer(t), n.transfer(t)
		next := rival
		next.SeqNum++
		replacement := n.bump(tx, 10*bid)
		var got []string
		for _, envelope := range []xdr.TransactionEnvelope{
			n.bump(tx, bid), n.bump(tx, bid), sign(rival, n.source), n.bump(next, bid), n.bump(tx, 10*bid-1), replacement,
		} {
			got = append(got, n.offer(t, envelope))
		}
		stillQueued := n.send(t, replacement)
		await(t, "the transfer", func() bool { return n.entry(t, accountKey(n.source)).Data.Account.SeqNum >= tx.SeqNum })
		// Once a ledger is agreed on, a replacement can be queued and still lose.
		if stillQueued.Status != stellarrpc.SendDuplicate || n.lookUp(t, stillQueued.Hash).Status != protocol.TransactionStatusSuccess {
			return false
		}
		expect(t, "a transaction, its copy, a rival, its successor, a low bump and a tenfold one",
			strings.Join(got, " "), "PENDING DUPLICATE TRY_AGAIN_LATER TRY_AGAIN_LATER txInsufficientFee PENDING")
		expect(t, "a copy of what has just landed", n.offer(t, replacement), stellarrpc.SendLater)
		return true
	})
}

func (n *node) failures(t *testing.T) {
	fail := func(what string, tx xdr.Transaction, wantCode, wantTopics string) {
		found := n.include(t, n.bump(tx, bid))
		expect(t, what, found.Status+" "+codes(t, found.ResultXDR), "FAILED txFeeBumpInnerFailed txFailed "+wantCode)
		var topics []string
		for _, encoded := range found.DiagnosticEventsXDR {
			topics = append(topics, scval.Text(decode[xdr.DiagnosticEvent](t, encoded).Event.Body.V0.Topics[0]))
		}
		expect(t, what+", in its diagnostics", strings.Join(slices.Compact(topics), " "), wantTopics)
	}
	// This is what a rent top-up does when it falls due after the simulation.
	tx := n.transfer(t)
	data := tx.Ext.SorobanData
	data.ResourceFee = xdr.Int64(soroban.NonRefundableFee(xdr.OperationTypeInvokeHostFunction, data, len(ledger.Encode(new(sign(tx, n.source))))) + 100)
	tx.Fee = xdr.Uint32(data.ResourceFee + bid)
	fail("too low a refundable fee", tx, "InsufficientRefundableFee", "fn_call transfer fn_return error core_metrics")

	tx = n.transfer(t)
	tx.Ext.SorobanData.Resources.WriteBytes = 1
	fail("too few bytes declared", tx, "ResourceLimitExceeded", "fn_call transfer fn_return error core_metrics")

	tx = n.draft(t, n.source, transferIn(t, n.payments(t, 1, n.payer.Address(), n.payer, n.sponsor.Address(), sandbox.Unit)[0]))
	n.issue(t, []*keypair.Full{n.payer}, operation(&txnbuild.Payment{SourceAccount: n.payer.Address(), Destination: n.source.Address(), Asset: n.asset, Amount: "99.5"}))
	fail("a payer who has spent the money", tx, "Trapped", "fn_call error host_fn_failed core_metrics")
}
