package audit

import (
	"strings"
	"testing"
	"time"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/internal/platform/rpcqueue"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

func TestSettlementsAreCheckedOnTheNetwork(t *testing.T) {
	t.Parallel()
	const retention = 10
	network := sandboxtest.Start(t, sandboxtest.Manual, func(c *sandbox.Config) { c.Retention = retention })
	seller, stranger := network.NewAccount(0).Address(), network.NewAccount(0).Address()
	hash, err := network.Land(network.Envelope(sandboxtest.Payment{Payer: network.NewAccount(100), To: seller, Amount: 25}))
	if err != nil {
		t.Fatal(err)
	}
	paid := logformat.Settlement{Transaction: hash, Ledger: network.CloseLedger().Sequence, Asset: network.USDC(), PayTo: seller, Amount: "25"}
	rpc, err := rpcqueue.NewClient(stellar.Testnet.Passphrase, network.URL)
	if err != nil {
		t.Fatal(err)
	}
	check := func(name, want string, edit func(*logformat.Record, *logformat.Settlement)) {
		t.Helper()
		a := &auditor{Config: Config{RPC: map[string]*stellarrpc.Client{stellar.Testnet.ID: rpc}}, report: Report{Listings: 1, Checkpoint: logformat.Checkpoint{Epoch: 1}}}
		record := logformat.Record{Version: 1, Network: stellar.Testnet.ID, Owner: seller, CreatedAt: time.Now().Add(time.Hour), Evidence: logformat.Evidence{Settlement: new(paid)}}
		edit(&record, record.Evidence.Settlement)
		a.notePayment(record)
		if err := a.checkSettlements(t.Context()); err != nil || !strings.Contains(a.report.String(), want) {
			t.Errorf("%s: want %q, got %v:\n%s", name, want, err, &a.report)
		}
	}
	type record = logformat.Record
	type settlement = logformat.Settlement
	invented := strings.Repeat("0", 64)
	check("as recorded", "1 confirmed", func(*record, *settlement) {})
	check("another amount", "no such payment", func(_ *record, s *settlement) { s.Amount = "26" })
	check("another asset", "no such payment", func(_ *record, s *settlement) { s.Asset = network.XLM() })
	check("another payee", "no such payment", func(r *record, s *settlement) { r.Owner, s.PayTo = stranger, stranger })
	check("another owner", "did not pay the listing's owner", func(r *record, _ *settlement) { r.Owner = stranger })
	check("no evidence", "names no settlement", func(r *record, _ *settlement) { r.Evidence.Settlement = nil })
	check("invented", "no such transaction", func(_ *record, s *settlement) { s.Transaction = invented })
	check("a lagging RPC", "1 not checked: the testnet RPC has not reached", func(_ *record, s *settlement) { s.Transaction, s.Ledger = invented, s.Ledger+5 })
	check("before a reset", "1 not checked", func(r *record, s *settlement) { s.Transaction, r.CreatedAt = invented, time.Unix(1, 0) })
	network.CloseLedgers(retention + 1)
	check("past retention", "1 not checked: the testnet RPC no longer has", func(*record, *settlement) {})
}
