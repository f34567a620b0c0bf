package landing_test

import (
	"compress/gzip"
	"context"
	"encoding/hex"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/platform/sharedtest"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type scene struct {
	*sandboxtest.Sandbox
	rpc     *stellarrpc.Client
	payment sandboxtest.Payment
	landing.Authorization
}

func newScene(t *testing.T) *scene {
	t.Parallel()
	s := &scene{Sandbox: sandboxtest.Start(t, sandboxtest.Manual)}
	s.rpc = must(stellarrpc.New(s.Passphrase(), s.URL))
	s.Nonce, s.Since, s.Expiration = 7, s.Latest().Sequence, s.Latest().Sequence+3
	s.payment = sandboxtest.Payment{Payer: s.NewAccount(100), To: s.NewAccount(0).Address(), Amount: 10, Nonce: s.Nonce, Expiry: s.Expiration}
	s.Transfer, _ = stellar.TransferOf(*s.Envelope(s.payment).Operations()[0].Body.InvokeHostFunctionOp.HostFunction.InvokeContract)
	return s
}

func (s *scene) land(p sandboxtest.Payment) string {
	hash := must(s.Land(s.Envelope(p)))
	s.CloseLedger()
	return hash
}

func TestFind(t *testing.T) {
	for name, tt := range map[string]struct {
		play func(*scene) (hash string)
		want landing.Status
	}{
		"a ledger is left":  {func(s *scene) string { s.CloseLedgers(2); return "" }, landing.Pending},
		"no ledger is left": {func(s *scene) string { s.CloseLedgers(3); return "" }, landing.Expired},
		"long expired":      {func(s *scene) string { s.CloseLedgers(800); return "" }, landing.Expired},
		"landed":            {func(s *scene) string { return s.land(s.payment) }, landing.Landed},
		"landed among many, long ago": {func(s *scene) string {
			s.SetTraffic(230, 1000)
			hash := s.land(s.payment)
			s.SetTraffic(0, 0)
			s.CloseLedgers(800)
			return hash
		}, landing.Landed},
		"an equal payment landed": {func(s *scene) string {
			s.payment.Nonce++
			s.land(s.payment)
			return ""
		}, landing.Pending},
		"it reused a lapsed nonce": {func(s *scene) string {
			s.land(s.payment)
			s.Since = s.CloseLedgers(int(s.Entry(s.NonceKey()).LiveUntil + 1 - s.Latest().Sequence)).Sequence
			s.Expiration, s.payment.Expiry = s.Since+3, s.Since+3
			return s.land(s.payment)
		}, landing.Landed},
		"the nonce paid less": {func(s *scene) string {
			s.payment.Amount--
			return s.land(s.payment)
		}, landing.Superseded},
		"it landed before it was seen unspent": {func(s *scene) string {
			s.land(s.payment)
			s.Since++
			return ""
		}, landing.Superseded},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			hash := tt.play(s)
			got, err := landing.NewFinder(s.rpc, stellar.Testnet).Find(t.Context(), s.Authorization)
			if err != nil || got.Status != tt.want || got.Hash != hash {
				t.Errorf("got %+v, %v; want fate %d in %q", got, err, tt.want, hash)
			}
		})
	}
}

// rewrite queues a stranger's transaction, which only names the payment's nonce in its footprint.
// The sandbox applies a ledger's calls in the order of their hashes, so its hash is above the given one.
func (s *scene) rewrite(above string) string {
	const bid, spareBytes, spareFee = 100, 200, 10_000
	stranger := s.NewAccount(1)
	own := s.Envelope(sandboxtest.Payment{Payer: stranger, To: s.payment.To, Amount: 1})
	tx := must(s.Prepare(stranger, bid, own.Operations()[0])).V1.Tx
	data := tx.Ext.SorobanData
	data.Resources.Footprint.ReadWrite = append(data.Resources.Footprint.ReadWrite, s.NonceKey())
	data.Resources.WriteBytes += spareBytes
	data.ResourceFee += spareFee
	for tx.Fee += spareFee; ; tx.Fee++ {
		if hash, _, _ := landing.Hashes(stellar.Testnet, s.Sign(tx)); hash > above {
			return must(s.Submit(s.Sign(tx, stranger)))
		}
	}
}

func TestRewritingASpentNonceDoesNotHideItsTransfer(t *testing.T) {
	for name, tt := range map[string]struct{ after, times int }{
		"in the same ledger":        {0, 1},
		"in the next":               {1, 1},
		"after expiry":              {5, 1},
		"in each ledger, and after": {0, 5},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.rewrite("") // Before it is spent, there is nothing to write.
			s.CloseLedger()
			landed := must(s.Land(s.Envelope(s.payment)))
			s.CloseLedgers(tt.after)
			var strangers []string
			for range tt.times {
				strangers = append(strangers, s.rewrite(landed))
				s.CloseLedger()
			}
			last, _ := s.Transaction(strangers[tt.times-1])
			if written := uint32(s.Entry(s.NonceKey()).LastModifiedLedgerSeq); !last.Successful || written != last.Ledger.Sequence {
				t.Fatalf("the nonce was last written in ledger %d, not by %+v", written, last)
			}
			for _, hints := range [][]string{nil, strangers} {
				got, err := landing.NewFinder(s.rpc, stellar.Testnet).Find(t.Context(), s.Authorization, hints...)
				if err != nil || got.Status != landing.Landed || got.Hash != landed {
					t.Errorf("with the hints %q got %+v, %v; want a landing in %s", hints, got, err, landed)
				}
			}
		})
	}
}

func TestUnreadableMetaIsAnErrorAndNoAbsence(t *testing.T) {
	s := newScene(t)
	details := must(s.rpc.Transaction(t.Context(), s.land(s.payment))).TransactionDetails
	for _, meta := range []string{"", "AAAACQ==", must(xdr.MarshalBase64(xdr.TransactionMeta{V: 2, V2: &xdr.TransactionMetaV2{}}))} {
		details.ResultMetaXDR = meta
		if _, err := landing.Decode(stellar.Testnet, details); err == nil {
			t.Errorf("read the meta %q", meta)
		}
	}
}

func TestRecordedPubnetLedgersDecode(t *testing.T) {
	t.Parallel()
	transfers := 0
	for _, path := range must(filepath.Glob(sharedtest.Path(t, "data/stellar-recordings/pubnet-ledgers") + "/*.gz")) {
		file := must(os.Open(path))
		defer file.Close()
		var ledger xdr.LedgerCloseMeta
		if err := ledger.UnmarshalBinary(must(io.ReadAll(must(gzip.NewReader(file))))); err != nil {
			t.Fatal(err)
		}
		envelopes := map[string]xdr.TransactionEnvelope{}
		for _, envelope := range ledger.TransactionEnvelopes() {
			hash, _, _ := landing.Hashes(stellar.Pubnet, envelope)
			envelopes[hash] = envelope
		}
		for i := range ledger.CountTransactions() {
			result := ledger.TransactionResultPair(i)
			hash := hex.EncodeToString(result.TransactionHash[:])
			if !result.Successful() {
				continue
			}
			tx, err := landing.Decode(stellar.Pubnet, protocol.TransactionDetails{
				Status: protocol.TransactionStatusSuccess, Ledger: ledger.LedgerSequence(),
				EnvelopeXDR: must(xdr.MarshalBase64(envelopes[hash])), ResultMetaXDR: must(xdr.MarshalBase64(ledger.TxApplyProcessing(i))),
			})
			if err != nil || tx.Hash != hash {
				t.Fatalf("%s: %v", hash, err)
			}
			transfers += len(tx.Transfers())
		}
	}
	if transfers == 0 {
		t.Error("no transfer was read")
	}
}

func TestSweepGivesUpSoonerThanOtherCalls(t *testing.T) {
	s := newScene(t)
	ctx, cancel := context.WithTimeout(t.Context(), 7*time.Second)
	defer cancel()
	s.SetFaults(func(request sandbox.Request) sandbox.Fault {
		if request.Method == "getEvents" {
			<-ctx.Done()
		}
		return sandbox.NoFault
	})
	_, err := landing.NewFinder(s.rpc, stellar.Testnet).Sweep(ctx, s.Since, []stellar.Transfer{s.Transfer})
	if err == nil || ctx.Err() != nil {
		t.Errorf("got %v, when its caller's time had run out: %v", err, ctx.Err())
	}
}
