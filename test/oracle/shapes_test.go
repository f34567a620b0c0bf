package oracle

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/internal/sandbox/scval"
	"github.com/souk402/souk/internal/sandbox/soroban"
)

type object = map[string]any

func ask(t *testing.T, url, method string, params object) object {
	t.Helper()
	request := must(json.Marshal(object{"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
	response, err := http.Post(url, "application/json", bytes.NewReader(request))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	var reply struct {
		Result object `json:"result"`
	}
	if err := json.UnmarshalRead(response.Body, &reply); err != nil {
		t.Fatal(err)
	}
	return reply.Result
}

// shape adds each field's path and JSON type to a set. Fields that hold XDR as JSON are left out.
func shape(fields map[string]bool, path string, value any) map[string]bool {
	switch value := value.(type) {
	case object:
		for name, member := range value {
			if !strings.HasSuffix(name, "Json") {
				shape(fields, path+"."+name, member)
			}
		}
	case []any:
		for _, item := range value {
			shape(fields, path+"[]", item)
		}
	default:
		fields[fmt.Sprintf("%s %T", path, value)] = true
	}
	return fields
}

func TestRepliesHaveTheRecordedFields(t *testing.T) {
	testnet, s := replay(t, "horizon-tx-exact-candidate.json")
	buyer := s.NewAccount(10)
	payment := s.Pay(sandboxtest.Payment{Payer: buyer, To: s.NewAccount(0).Address(), Amount: 1})
	result := func(name string) any { return recorded[object](t, name)["result"] }
	example := func(name string) any {
		return recorded[map[string]object](t, "rpc-docs/Transactions.json")[name]["value"]
	}
	for _, tt := range []struct {
		method   string
		params   object
		recorded any
		// retired is the prefix of the fields that today's RPC no longer sends.
		retired string
	}{
		{"getHealth", nil, recorded[any](t, "rpc-docs/getHealth.json"), ""},
		{"getFeeStats", nil, recorded[any](t, "rpc-docs/getFeeStats.json"), ""},
		{"getLatestLedger", nil, recorded[any](t, "rpc-docs/getLatestLedger.json"), ""},
		{"getTransaction", object{"hash": testnet.Hash}, result("x402-testnet/gettx-exact-candidate.json"), ""},
		{"getTransactions", object{"startLedger": testnet.Ledger}, example("GetTransactionsResult"), ""},
		{"getEvents", object{"startLedger": testnet.Ledger}, result("x402-testnet/getevents-raw.json"), ".events[].inSuccessfulContractCall"},
		{"sendTransaction", object{"transaction": payment}, example("ErrorTransactionResult"), ""},
		{"simulateTransaction", object{"transaction": payment}, result("simulate/transfer-contract-account.json"), ".restorePreamble"},
	} {
		got, want := shape(map[string]bool{}, "", ask(t, s.URL, tt.method, tt.params)), shape(map[string]bool{}, "", tt.recorded)
		if len(want) < 3 {
			t.Errorf("%s: the recording has only %v", tt.method, want)
		}
		for _, field := range slices.Sorted(maps.Keys(want)) {
			if !got[field] && (tt.retired == "" || !strings.HasPrefix(field, tt.retired)) {
				t.Errorf("%s lacks %s", tt.method, field)
			}
		}
	}
}

func TestRecordedFailureReadsTheSame(t *testing.T) {
	want := recorded[object](t, "simulate/transfer-error-account-missing.json")["result"].(object)
	args, _ := scval.Items(decode[xdr.DiagnosticEvent](want["events"].([]any)[0].(string)).Event.Body.V0.Data)
	s := sandboxtest.Start(t, sandboxtest.Manual)
	call := soroban.Transfer(scval.MustAddress(s.XLM()), *args[0].Address, *args[1].Address, args[2])
	envelope := s.Sign(xdr.Transaction{SourceAccount: args[0].Address.AccountId.ToMuxedAccount(), Operations: []xdr.Operation{soroban.Operation(call)}})
	got := ask(t, s.URL, "simulateTransaction", object{"transaction": ledger.Base64(envelope)})
	if got["error"] != want["error"] || !slices.Equal(got["events"].([]any), want["events"].([]any)) {
		t.Errorf("got %v, want %v", got, want)
	}
}
