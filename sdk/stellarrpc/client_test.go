package stellarrpc_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"

	"github.com/souk402/souk/internal/platform/sharedtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

func connect(t *testing.T, urls ...string) *stellarrpc.Client {
	t.Helper()
	client, err := stellarrpc.New(stellar.Testnet.Passphrase, urls...)
	if err != nil {
		t.Fatal(err)
	}
	return client
}

// answering serves a testnet node that gives every other call this result.
func answering(t *testing.T, result string) *stellarrpc.Client {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request map[string]any
		if _ = json.UnmarshalRead(r.Body, &request); request["method"] == "getNetwork" {
			fmt.Fprintf(w, `{"result":{"passphrase":%q}}`, stellar.Testnet.Passphrase)
		} else {
			fmt.Fprintf(w, `{"result":%s}`, result)
		}
	}))
	t.Cleanup(server.Close)
	return connect(t, server.URL)
}

func TestEachFaultFailsOverAndStays(t *testing.T) {
	t.Parallel()
	s := sandboxtest.Start(t, sandboxtest.Manual)
	_, second := s.AddNode()
	envelope := s.Envelope(sandboxtest.Payment{Payer: s.NewAccount(1), To: s.NewAccount(0).Address(), Amount: 1})
	for _, fault := range []sandbox.Fault{sandbox.RateLimited, sandbox.Unavailable, sandbox.Overloaded, sandbox.LostAnswer, sandbox.Garbled, sandbox.TimedOut} {
		client, before := connect(t, s.URL, second), s.Stats().Calls["simulateTransaction"]
		faults := []sandbox.Fault{fault}
		if fault == sandbox.LostAnswer {
			faults = append(faults, fault) // A reused connection that breaks is first replaced.
		}
		s.FailNext("simulateTransaction", faults...)
		for range 2 {
			if answer, err := client.Simulate(t.Context(), envelope, protocol.AuthModeEnforce); err != nil || answer.Error != "" {
				t.Errorf("fault %d: %v %s", fault, err, answer.Error)
			}
		}
		if asked := s.Stats().Calls["simulateTransaction"] - before; asked != len(faults) {
			t.Errorf("fault %d: the first node was asked %d times", fault, asked)
		}
	}
}

func TestHungCallStallsNoOther(t *testing.T) {
	t.Parallel()
	s := sandboxtest.Start(t, sandboxtest.Manual)
	client := connect(t, s.URL)
	s.FailNext("getFeeStats", sandbox.Hung)
	ctx, cancel := context.WithCancel(t.Context())
	hung := make(chan error)
	go func() {
		_, err := client.FeeStats(ctx)
		hung <- err
	}()
	waitfor.True(t, "the call to hang", func() bool { return s.Stats().Calls["getFeeStats"] == 1 })
	if _, err := client.Health(t.Context()); err != nil {
		t.Error(err)
	}
	if cancel(); !errors.Is(<-hung, context.Canceled) {
		t.Error("the hung call did not end with its context")
	}
}

func TestLaggingAndForeignNodesAreNotBelieved(t *testing.T) {
	t.Parallel()
	s, pubnet := sandboxtest.Start(t, sandboxtest.Manual), sandboxtest.Start(t, sandboxtest.Manual, sandboxtest.Pubnet)
	_, current := s.AddNode()
	s.Stall()
	latest := s.CloseLedger().Sequence
	pubnet.CloseLedgers(5)

	if _, err := connect(t, s.URL).AtLeast(latest).Health(t.Context()); !errors.Is(err, stellarrpc.ErrLagging) {
		t.Errorf("got %v from a lagging node", err)
	}
	client := connect(t, pubnet.URL, s.URL, current)
	if health, err := client.AtLeast(latest).Health(t.Context()); err != nil || health.LatestLedger != latest {
		t.Errorf("got ledger %d, %v", health.LatestLedger, err)
	}
	if err := client.CheckNetwork(t.Context()); !errors.Is(err, stellarrpc.ErrWrongNetwork) {
		t.Errorf("got %v with a pubnet node among them", err)
	}
}

func TestErrorsNeverHoldTheURL(t *testing.T) {
	t.Parallel()
	const key = "s3cret-api-key"
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"error":{"code":401,"message":"unknown key in %s"}}`, r.URL)
	}))
	defer echo.Close()
	untrusted, closed := httptest.NewUnstartedServer(nil), httptest.NewServer(nil)
	untrusted.StartTLS()
	defer untrusted.Close()
	closed.Close()

	for _, base := range []string{echo.URL, untrusted.URL, closed.URL, "ftp://127.0.0.1", "http://192.0.2.1", "http://127.0.0.1:port"} {
		client, err := stellarrpc.New(stellar.Testnet.Passphrase, base+"/v1/"+key+"?key="+key)
		if err == nil {
			_, err = client.Health(t.Context())
		}
		if err == nil || strings.Contains(err.Error(), key) || strings.Contains(err.Error(), "127.0.0.1") {
			t.Errorf("%s: got %v", base, err)
		}
	}
}

func TestEntriesParallelTheirKeys(t *testing.T) {
	t.Parallel()
	s := sandboxtest.Start(t, sandboxtest.Manual)
	key := stellarrpc.AccountKey
	present, absent := key(stellar.MustAddress(s.NewAccount(0).Address())), key(stellar.AccountAddress([32]byte{1}))
	entries, ledger, err := connect(t, s.URL).Entries(t.Context(), absent, present, present)
	if err != nil || ledger != s.Latest().Sequence || entries[0] != nil || entries[1] == nil || entries[2] == nil {
		t.Errorf("got %v at %d, %v", entries, ledger, err)
	}
	for _, result := range []string{`null`, `{}`, `{"latestLedger":1,"entries":[{"key":"AAAA"}]}`} {
		if _, _, err := answering(t, result).Entries(t.Context(), present); err == nil {
			t.Errorf("%s was taken for an absent entry", result)
		}
	}
}

func TestRecordedAnswersDecode(t *testing.T) {
	t.Parallel()
	replay := func(name string) *stellarrpc.Client {
		data, err := os.ReadFile(sharedtest.Path(t, "data/stellar-recordings/"+name))
		wrapped := struct {
			Result jsontext.Value `json:"result"`
		}{data}
		if err = errors.Join(err, json.Unmarshal(data, &wrapped)); err != nil {
			t.Fatal(err)
		}
		return answering(t, string(wrapped.Result))
	}
	if health, err := replay("rpc-docs/getHealth.json").Health(t.Context()); err != nil || health.LatestLedgerCloseTime != 1784671485 {
		t.Errorf("got %+v, %v", health, err)
	}
	if stats, err := replay("rpc-docs/getFeeStats.json").FeeStats(t.Context()); err != nil || stats.SorobanInclusionFee.P90 == 0 {
		t.Errorf("got %+v, %v", stats, err)
	}
	if tx, err := replay("x402-testnet/gettx-exact-candidate.json").Transaction(t.Context(), ""); err != nil || !tx.FeeBump || tx.LedgerCloseTime == 0 {
		t.Errorf("got %s, %v", tx.Status, err)
	}
	if page, err := replay("x402-testnet/getevents-raw.json").Events(t.Context(), stellarrpc.EventQuery{}); err != nil || len(page.Events) != 30 {
		t.Errorf("got %d events, %v", len(page.Events), err)
	}
}

func TestCloseTimeMayBeANumberOrAString(t *testing.T) {
	t.Parallel()
	for _, form := range []string{`7`, `"7"`} {
		tx, err := answering(t, `{"status":"SUCCESS","latestLedger":1,"createdAt":`+form+`}`).Transaction(t.Context(), "")
		if err != nil || tx.LedgerCloseTime != 7 {
			t.Errorf("%s: got %d, %v", form, tx.LedgerCloseTime, err)
		}
	}
}

func TestAClientWithNoSchedulerWaitsOutRetryAfter(t *testing.T) {
	t.Parallel()
	var refusedAt atomic.Pointer[time.Time]
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if refusedAt.CompareAndSwap(nil, new(time.Now())) {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		if waited := time.Since(*refusedAt.Load()); waited < time.Second {
			t.Errorf("called again after %v", waited)
		}
		fmt.Fprintf(w, `{"result":{"passphrase":%q,"latestLedger":7}}`, stellar.Testnet.Passphrase)
	}))
	defer server.Close()
	if _, err := connect(t, server.URL).Health(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestFundWaitsUntilTheRPCShowsTheAccount(t *testing.T) {
	t.Parallel()
	s := sandboxtest.Start(t)
	s.SetFriendbotDelay(3)
	account := stellar.AccountAddress([32]byte{1}).String()
	if err := connect(t, s.URL).Fund(t.Context(), account); err != nil || s.Account(account) == nil {
		t.Errorf("the account is not there: %v", err)
	}
}

func TestSubmitSendsAgainWhatANodeWasTooBusyToQueue(t *testing.T) {
	t.Parallel()
	s := sandboxtest.Start(t)
	var sends atomic.Int32
	s.SetFaults(func(request sandbox.Request) sandbox.Fault {
		if request.Method == protocol.SendTransactionMethodName && sends.Add(1) == 1 {
			return sandbox.Overloaded
		}
		return sandbox.NoFault
	})
	payer := s.NewAccount(10)
	payment := s.Envelope(sandboxtest.Payment{Payer: payer, To: s.NewAccount(0).Address(), Amount: 10, Nonce: 1, Expiry: s.Latest().Sequence + 1000})
	call := payment.Operations()[0].Body.InvokeHostFunctionOp
	client, _ := stellarrpc.New(s.Passphrase(), s.URL)
	sender := stellarrpc.Sender{RPC: client, Network: stellar.Testnet, Key: s.NewAccount(0)}
	if _, _, err := sender.Invoke(t.Context(), *call.HostFunction.InvokeContract, call.Auth...); err != nil || s.Balance(s.USDC(), payer.Address()) != 0 || sends.Load() != 2 {
		t.Errorf("got %v after %d sends", err, sends.Load())
	}
}
