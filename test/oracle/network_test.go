package oracle

import (
	"compress/gzip"
	"encoding/hex"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/platform/sharedtest"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/internal/sandbox/soroban"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
)

// The tests in this file use data recorded on the real networks.

func recorded[Value any](t *testing.T, name string) Value {
	t.Helper()
	var value Value
	if err := json.Unmarshal(must(os.ReadFile(sharedtest.Path(t, "data/stellar-recordings/"+name))), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

// A settlement is an x402 payment as Horizon reports it.
type settlement struct {
	Hash       string    `json:"hash"`
	Ledger     uint32    `json:"ledger"`
	CreatedAt  time.Time `json:"created_at"`
	FeeCharged string    `json:"fee_charged"`
	Envelope   string    `json:"envelope_xdr"`
	Result     string    `json:"result_xdr"`
}

// replay puts a real settlement's very bytes through a sandbox that has its accounts.
func replay(t *testing.T, name string) (settlement, *sandboxtest.Sandbox) {
	t.Helper()
	testnet := recorded[settlement](t, "x402-testnet/"+name)
	s := sandboxtest.Start(t, sandboxtest.Manual, func(config *sandbox.Config) {
		config.Start = sandbox.Ledger{Sequence: testnet.Ledger - 1, ClosedAt: testnet.CreatedAt.Add(-5 * time.Second)}
	})
	envelope := decode[xdr.TransactionEnvelope](testnet.Envelope)
	source := envelope.SourceAccount().ToAccountId().Address()
	s.Fund(source)
	s.Fund(envelope.FeeAccount().ToAccountId().Address())
	s.EditAccount(source, func(account *xdr.AccountEntry) { account.SeqNum = xdr.SequenceNumber(envelope.SeqNum() - 1) })
	data, _ := sorobanPart(envelope)
	for _, key := range data.Resources.Footprint.ReadWrite {
		if line := key.TrustLine; line != nil {
			asset := line.Asset.ToAsset()
			s.Mint(s.NewAsset(asset.GetCode(), asset.GetIssuer()), line.AccountId.Address(), 1000*sandbox.Unit)
		}
	}
	if _, err := s.Submit(envelope); err != nil {
		t.Fatalf("the sandbox refuses what testnet took: %v", err)
	}
	s.CloseLedger()
	return testnet, s
}

// sorobanPart returns a transaction's resources, if it has any, and its size without a fee bump.
func sorobanPart(envelope xdr.TransactionEnvelope) (*xdr.SorobanTransactionData, int) {
	inner := envelope.V1
	if envelope.FeeBump != nil {
		inner = envelope.FeeBump.Tx.InnerTx.V1
	}
	if inner == nil {
		return nil, 0
	}
	return inner.Tx.Ext.SorobanData, 4 + len(ledger.Encode(inner))
}

// The result holds the fee and a hash of the events, so equal bytes mean both are right.
func TestTestnetSettlementsReplayToTheSameResult(t *testing.T) {
	for _, name := range []string{"horizon-tx-rail402-exact.json", "horizon-tx-exact-candidate.json"} {
		testnet, s := replay(t, name)
		tx, _ := s.Transaction(testnet.Hash)
		if got := ledger.Base64(tx.Result); got != testnet.Result || strconv.FormatInt(tx.FeeCharged, 10) != testnet.FeeCharged {
			t.Errorf("%s: charged %d with result %s, want %s with %s", name, tx.FeeCharged, got, testnet.FeeCharged, testnet.Result)
		}
	}
}

// A pubnetTransaction is one of a recorded ledger's.
type pubnetTransaction struct {
	ledger   uint32
	envelope xdr.TransactionEnvelope
	xdr.TransactionResultMetaV1
}

func pubnetTransactions(t *testing.T) []pubnetTransaction {
	t.Helper()
	pubnet := must(stellar.ParseNetwork("stellar:pubnet"))
	var all []pubnetTransaction
	for _, file := range must(filepath.Glob(sharedtest.Path(t, "data/stellar-recordings/pubnet-ledgers") + "/*.gz")) {
		packed := must(os.Open(file))
		defer packed.Close()
		var meta xdr.LedgerCloseMeta
		if err := meta.UnmarshalBinary(must(io.ReadAll(must(gzip.NewReader(packed))))); err != nil {
			t.Fatal(err)
		}
		envelopes := map[string]xdr.TransactionEnvelope{}
		for _, envelope := range meta.TransactionEnvelopes() {
			hash, _, err := landing.Hashes(pubnet, envelope)
			envelopes[must(hash, err)] = envelope
		}
		for _, processed := range meta.V2.TxProcessing {
			envelope, ok := envelopes[hex.EncodeToString(processed.Result.TransactionHash[:])]
			if !ok {
				t.Fatalf("no envelope hashes to %x", processed.Result.TransactionHash)
			}
			all = append(all, pubnetTransaction{meta.LedgerSequence(), envelope, processed})
		}
	}
	return all
}

func TestPubnetChargesWhatTheSandboxWould(t *testing.T) {
	calls := 0
	for _, tx := range pubnetTransactions(t) {
		data, size := sorobanPart(tx.envelope)
		if data == nil {
			continue
		}
		calls++
		want := int64(tx.TxApplyProcessing.V4.SorobanMeta.Ext.V1.TotalNonRefundableResourceFeeCharged)
		if got := soroban.NonRefundableFee(tx.envelope.Operations()[0].Body.Type, data, size); got != want {
			t.Errorf("%x: the sandbox charges %d, pubnet %d", tx.Result.TransactionHash, got, want)
		}
	}
	t.Logf("%d contract calls", calls)
	if calls == 0 {
		t.Error("no contract call was recorded")
	}
}

// Each authorization that pubnet spent is offered as a payment of every transfer beside it.
// None was for a direct transfer, so none may be taken as proof of one.
func TestPubnetTransactionsProveNoPayment(t *testing.T) {
	pubnet := must(stellar.ParseNetwork("stellar:pubnet"))
	transactions, transfers := pubnetTransactions(t), 0
	for _, tx := range transactions {
		status := protocol.TransactionStatusFailed
		if tx.Result.Successful() {
			status = protocol.TransactionStatusSuccess
		}
		decoded, err := landing.Decode(pubnet, protocol.TransactionDetails{
			Status: status, Ledger: tx.ledger, EnvelopeXDR: ledger.Base64(tx.envelope),
			ResultXDR: ledger.Base64(tx.Result.Result), ResultMetaXDR: ledger.Base64(tx.TxApplyProcessing),
		})
		if err != nil || decoded.Succeeded != tx.Result.Successful() {
			t.Fatalf("%x: decoded as %+v, %v", tx.Result.TransactionHash, decoded, err)
		}
		for _, op := range tx.TxApplyProcessing.V4.Operations {
			for _, event := range op.Events {
				transfer, ok := landing.TransferIn(event)
				if !ok {
					continue
				}
				transfers++
				for _, nonce := range noncesIn(tx.envelope) {
					outcome, _ := decoded.Judge(landing.Authorization{Transfer: transfer, Nonce: nonce, Since: tx.ledger - 1, Expiration: tx.ledger})
					if outcome.Status == landing.Landed {
						t.Errorf("%s is taken as proof of %+v", decoded.Hash, transfer)
					}
				}
			}
		}
	}
	t.Logf("%d transactions, %d transfer events", len(transactions), transfers)
	if transfers == 0 {
		t.Error("no transfer event was recognised")
	}
}

// noncesIn lists an envelope's nonces, and one that it does not have.
func noncesIn(envelope xdr.TransactionEnvelope) []int64 {
	nonces := []int64{0}
	if op := envelope.Operations()[0].Body.InvokeHostFunctionOp; op != nil {
		for _, entry := range op.Auth {
			if signed := soroban.Credentials(entry.Credentials); signed != nil {
				nonces = append(nonces, int64(signed.Nonce))
			}
		}
	}
	return nonces
}
