package sandbox_test

import (
	"bytes"
	"io"
	"net/http"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/stellar/go-stellar-sdk/keypair"
	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/txnbuild"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
)

// A fixture is a manual network with a buyer, a seller and someone to pay fees.
type fixture struct {
	*sandboxtest.Sandbox
	t                      *testing.T
	buyer, seller, sponsor *keypair.Full
}

func start(t *testing.T, options ...sandboxtest.Option) *fixture {
	t.Helper()
	t.Parallel()
	s := sandboxtest.Start(t, append(options, sandboxtest.Manual)...)
	return &fixture{s, t, s.NewAccount(100 * sandbox.Unit), s.NewAccount(0), s.NewAccount(0)}
}

func must[Value any](value Value, err error) Value {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[Value comparable](t *testing.T, what string, got, want Value) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

func post(url string, body []byte) (int, []byte, error) {
	response, err := http.Post(url, "application/json", bytes.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	return response.StatusCode, answer, err
}

func request(method string, params any) []byte {
	return must(json.Marshal(map[string]any{"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
}

// try makes a call, and returns its result or its JSON-RPC error code.
func try[Result any](t *testing.T, url, method string, params any) (Result, int) {
	t.Helper()
	var reply struct {
		Result Result `json:"result"`
		Error  struct {
			Code int `json:"code"`
		} `json:"error"`
	}
	_, answer, err := post(url, request(method, params))
	if err == nil {
		err = json.Unmarshal(answer, &reply)
	}
	if err != nil {
		t.Fatalf("%s: %v", method, err)
	}
	return reply.Result, reply.Error.Code
}

func call[Result any](t *testing.T, url, method string, params any) Result {
	t.Helper()
	result, code := try[Result](t, url, method, params)
	if code != 0 {
		t.Fatalf("%s failed with %d", method, code)
	}
	return result
}

func (f *fixture) payment() xdr.TransactionEnvelope {
	return f.Envelope(sandboxtest.Payment{Payer: f.buyer, To: f.seller.Address(), Amount: 5})
}

// transfer is a new payment, as source's next transaction.
func (f *fixture) transfer(source *keypair.Full, bid int64) xdr.TransactionEnvelope {
	return must(f.Prepare(source, bid, f.payment().Operations()[0]))
}

// classic is source's next transaction. The first key is the source.
func (f *fixture) classic(keys []*keypair.Full, operations ...txnbuild.Operation) xdr.TransactionEnvelope {
	tx := xdr.Transaction{
		SourceAccount: xdr.MustMuxedAddress(keys[0].Address()),
		SeqNum:        f.Account(keys[0].Address()).SeqNum + 1,
		Fee:           xdr.Uint32(100 * len(operations)),
	}
	for _, op := range operations {
		tx.Operations = append(tx.Operations, must(op.BuildXDR()))
	}
	return f.Sign(tx, keys...)
}

// send returns the status, or for an ERROR the innermost result code.
func (f *fixture) send(envelope xdr.TransactionEnvelope) string { return f.sendTo(f.URL, envelope) }

func (f *fixture) sendTo(url string, envelope xdr.TransactionEnvelope) string {
	f.t.Helper()
	reply := call[protocol.SendTransactionResponse](f.t, url, "sendTransaction", protocol.SendTransactionRequest{Transaction: ledger.Base64(&envelope)})
	if reply.Status != "ERROR" {
		return reply.Status
	}
	var result xdr.TransactionResult
	if err := xdr.SafeUnmarshalBase64(reply.ErrorResultXDR, &result); err != nil {
		f.t.Fatal(err)
	}
	code := result.Result.Code
	if inner := result.Result.InnerResultPair; inner != nil {
		code = inner.Result.Result.Code
	}
	return code.String()[len("TransactionResultCodeTx"):]
}

// include gets a transaction into the next ledger.
func (f *fixture) include(envelope xdr.TransactionEnvelope) sandbox.Transaction {
	f.t.Helper()
	hash, err := f.Submit(envelope)
	if err != nil {
		f.t.Fatalf("refused: %v", err)
	}
	f.CloseLedger()
	tx, ok := f.Transaction(hash)
	if !ok {
		f.t.Fatal("not included")
	}
	return tx
}

func (f *fixture) lookUp(url, hash string) protocol.GetTransactionResponse {
	return call[protocol.GetTransactionResponse](f.t, url, "getTransaction", protocol.GetTransactionRequest{Hash: hash})
}

func (f *fixture) simulate(url string, envelope xdr.TransactionEnvelope, mode string) protocol.SimulateTransactionResponse {
	return call[protocol.SimulateTransactionResponse](f.t, url, "simulateTransaction",
		protocol.SimulateTransactionRequest{Transaction: ledger.Base64(&envelope), AuthMode: mode})
}
