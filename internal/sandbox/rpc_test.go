package sandbox_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stellar/go-stellar-sdk/keypair"
	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/internal/sandbox/scval"
	"github.com/souk402/souk/internal/sandbox/soroban"
)

type object = map[string]any

func TestUnsignedTransferSimulatesUnlessEnforced(t *testing.T) {
	f := start(t)
	signed, unsigned := f.payment(), f.payment()
	unsigned.Operations()[0].Body.InvokeHostFunctionOp.Auth = nil
	equal(t, "the entries recorded", len(*f.simulate(f.URL, unsigned, "").Results[0].AuthXDR), 1)
	equal(t, "a refusal", strings.HasPrefix(f.simulate(f.URL, unsigned, "enforce").Error, "HostError: Error(Auth, InvalidAction)"), true)
	equal(t, "the error when signed", f.simulate(f.URL, signed, "").Error, "")
	equal(t, "a refusal to record again", f.simulate(f.URL, signed, "record").Error != "", true)
	equal(t, "the seller's balance", f.Balance(f.USDC(), f.seller.Address()), 0)
}

func TestTokenReads(t *testing.T) {
	f := start(t)
	imitation := f.NewToken(soroban.Metadata{Name: "USD Coin", Symbol: "USDC", Decimals: 18})
	f.Mint(imitation, f.buyer.Address(), 3)
	read := func(token, function string, args ...xdr.ScVal) string {
		envelope := f.payment()
		envelope.V1.Tx.Operations[0] = soroban.Operation(xdr.InvokeContractArgs{
			ContractAddress: scval.MustAddress(token), FunctionName: xdr.ScSymbol(function), Args: args,
		})
		var value xdr.ScVal
		if err := xdr.SafeUnmarshalBase64(*f.simulate(f.URL, envelope, "").Results[0].ReturnValueXDR, &value); err != nil {
			t.Fatal(err)
		}
		return value.String()
	}
	equal(t, "USDC's symbol", read(f.USDC(), "symbol"), "USDC")
	equal(t, "XLM's name", read(f.XLM(), "name"), "native")
	equal(t, "the imitation's decimals", read(imitation, "decimals"), "18")
	equal(t, "the imitation's balance", read(imitation, "balance", scval.Address(scval.MustAddress(f.buyer.Address()))), "3")

	missing := ledger.AccountKey(xdr.MustAddress(keypair.MustRandom().Address()))
	instance := ledger.InstanceKey(scval.MustAddress(imitation))
	entries := call[protocol.GetLedgerEntriesResponse](t, f.URL, "getLedgerEntries", object{"keys": []string{ledger.Base64(&missing), ledger.Base64(&instance)}}).Entries
	equal(t, "the number of entries", len(entries), 1)
	var data xdr.LedgerEntryData
	if err := xdr.SafeUnmarshalBase64(entries[0].DataXDR, &data); err != nil {
		t.Fatal(err)
	}
	equal(t, "the executable", data.ContractData.Val.Instance.Executable.Type, xdr.ContractExecutableTypeContractExecutableWasm)
}

func TestPagesListEverythingOnce(t *testing.T) {
	f := start(t)
	first := f.Latest().Sequence
	f.SetTraffic(3, 100)
	f.CloseLedgers(3)
	var want []string
	for _, tx := range f.Transactions(first) {
		want = append(want, tx.Hash)
	}
	equal(t, "the number included", len(want), 9)

	filters := []object{{"contractIds": []string{f.USDC()}, "topics": [][]string{{ledger.Base64(new(scval.Symbol("transfer"))), "**"}}}}
	var transactions, events []string
	transactionsPage := object{"startLedger": first, "pagination": object{"limit": 2}}
	eventsPage := object{"startLedger": first, "pagination": object{"limit": 2}, "filters": filters}
	for range 6 { // five pages, and an empty one
		listed := call[protocol.GetTransactionsResponse](t, f.URL, "getTransactions", transactionsPage)
		for _, tx := range listed.Transactions {
			transactions = append(transactions, tx.TransactionHash)
		}
		transactionsPage = object{"pagination": object{"limit": 2, "cursor": listed.Cursor}}
		found := call[protocol.GetEventsResponse](t, f.URL, "getEvents", eventsPage)
		for _, event := range found.Events {
			events = append(events, event.TransactionHash)
		}
		eventsPage = object{"pagination": object{"limit": 2, "cursor": found.Cursor}, "filters": filters}
	}
	if !slices.Equal(transactions, want) || !slices.Equal(events, want) {
		t.Errorf("got transactions %v and events %v, want %v", transactions, events, want)
	}

	again := call[protocol.GetTransactionsResponse](t, f.URL, "getTransactions", transactionsPage)
	equal(t, "what follows an empty page", again.Transactions[0].TransactionHash, want[6])

	var meta xdr.LedgerCloseMeta
	if err := xdr.SafeUnmarshalBase64(call[protocol.GetLatestLedgerResponse](t, f.URL, "getLatestLedger", nil).LedgerMetadata, &meta); err != nil {
		t.Fatal(err)
	}
	equal(t, "the latest ledger's transactions", meta.CountTransactions(), 3)
}

func TestHistoryIsForgotten(t *testing.T) {
	f := start(t, func(config *sandbox.Config) { config.Retention = 3 })
	tx := f.include(f.transfer(f.sponsor, 100))
	f.CloseLedgers(2)
	equal(t, "the status in range", f.lookUp(f.URL, tx.Hash).Status, "SUCCESS")
	f.CloseLedger()
	equal(t, "the status out of range", f.lookUp(f.URL, tx.Hash).Status, "NOT_FOUND")
}

func TestBadCalls(t *testing.T) {
	f := start(t)
	for _, tt := range []struct {
		method string
		params any
		want   int
	}{
		{"getBalance", nil, -32601},
		{"sendTransaction", object{"transaction": "AAAA"}, -32602},
		{"sendTransaction", object{"transaction": 7}, -32602},
		{"getTransaction", object{"hash": "abc"}, -32602},
		{"getLedgerEntries", object{"keys": make([]string, 201)}, -32602},
		{"getLedgerEntries", object{"keys": []string{ledger.Base64(&xdr.LedgerKey{Type: xdr.LedgerEntryTypeTtl, Ttl: &xdr.LedgerKeyTtl{}})}}, -32602},
		{"getLedgerEntries", object{"keys": []string{}}, -32603},
		{"getLedgerEntries", object{"keys": slices.Repeat([]string{ledger.Base64(new(ledger.AccountKey(xdr.MustAddress(f.buyer.Address()))))}, 2)}, -32603},
		{"getTransactions", object{"startLedger": 1}, -32600},
		{"getTransactions", object{"pagination": object{"cursor": "next"}}, -32602},
		{"getTransactions", object{"pagination": object{"cursor": "-5"}}, -32602},
		{"getEvents", object{"startLedger": f.Latest().Sequence + 1}, -32600},
	} {
		_, code := try[any](t, f.URL, tt.method, tt.params)
		equal(t, tt.method+"'s error", code, tt.want)
	}
	for _, body := range [][]byte{[]byte("{"), request("getHealth", object{"padding": strings.Repeat(" ", 512<<10)})} {
		status, _, _ := post(f.URL, body)
		equal(t, "the status for an unreadable body", status, http.StatusInternalServerError)
	}
	response, err := http.Post(f.URL, "text/plain", bytes.NewReader(request("getHealth", nil)))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	equal(t, "the status for another media type", response.StatusCode, http.StatusUnsupportedMediaType)
}

func TestOvertakenLookupMissesItsLatestLedger(t *testing.T) {
	f := start(t)
	tx := f.include(f.transfer(f.sponsor, 100))
	f.SetFaults(func(sandbox.Request) sandbox.Fault { return sandbox.Overtaken })
	missed := f.lookUp(f.URL, tx.Hash)
	equal(t, "the status", missed.Status, "NOT_FOUND")
	equal(t, "the latest ledger", missed.LatestLedger, tx.Ledger.Sequence)
	f.CloseLedger()
	equal(t, "the status a ledger later", f.lookUp(f.URL, tx.Hash).Status, "SUCCESS")
}

func TestLaggingNodeLivesInThePast(t *testing.T) {
	f := start(t)
	node, url := f.AddNode()
	node.SetLag(1)
	envelope := f.transfer(f.sponsor, 100)
	tx := f.include(envelope)
	equal(t, "the status", f.lookUp(url, tx.Hash).Status, "NOT_FOUND")
	equal(t, "the error for a spent nonce", f.simulate(url, envelope, "enforce").Error, "")
	equal(t, "the next sequence", f.sendTo(url, f.transfer(f.sponsor, 100)), "BadSeq")
	f.CloseLedger()
	equal(t, "the status later", f.lookUp(url, tx.Hash).Status, "SUCCESS")

	node.Stall()
	f.AdvanceTime(time.Minute)
	f.CloseLedger()
	_, code := try[any](t, url, "getHealth", nil)
	equal(t, "a stalled node's health", code, -32603)
}

func TestNodeWithoutEvents(t *testing.T) {
	f := start(t)
	f.SetEvents(false)
	simulation := f.simulate(f.URL, f.payment(), "enforce")
	equal(t, "the number of events", len(simulation.EventsXDR), 0)
	equal(t, "the number of changes", len(simulation.StateChanges), 3)
	tx := f.include(f.transfer(f.sponsor, 100))
	equal(t, "the number of diagnostics", len(f.lookUp(f.URL, tx.Hash).DiagnosticEventsXDR), 0)
	equal(t, "the number found", len(call[protocol.GetEventsResponse](t, f.URL, "getEvents", object{"startLedger": tx.Ledger.Sequence}).Events), 0)
}

func TestFaults(t *testing.T) {
	f := start(t)
	for _, tt := range []struct {
		fault          sandbox.Fault
		status, queued int
		says           string
	}{
		{sandbox.RateLimited, 429, 0, "Too Many"},
		{sandbox.Unavailable, 503, 0, "Unavailable"},
		{sandbox.LostRequest, 0, 0, ""},
		{sandbox.Overloaded, 200, 0, "TRY_AGAIN_LATER"},
		{sandbox.Swallowed, 200, 0, "PENDING"},
		{sandbox.LostAnswer, 0, 1, ""},
		{sandbox.Garbled, 200, 1, "jsonrpc"},
		{sandbox.TimedOut, 200, 1, "-32001"},
	} {
		f.FailNext("sendTransaction", tt.fault)
		status, answer, _ := post(f.URL, request("sendTransaction", object{"transaction": ledger.Base64(new(f.transfer(f.sponsor, 100)))}))
		if status != tt.status || f.Queued() != tt.queued || !strings.Contains(string(answer), tt.says) {
			t.Errorf("fault %d: status %d, %d queued, answer %s", tt.fault, status, f.Queued(), answer)
		}
		equal(t, "validity of the JSON", jsontext.Value(answer).IsValid(), status == 200 && tt.fault != sandbox.Garbled)
		f.DropQueue()
	}
	equal(t, "the calls counted", f.Stats().Total(), 8)
}

func TestFriendbotAndFaucetOverTLS(t *testing.T) {
	f := start(t)
	url, certificateFile := f.TLS()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(certificateFile)))
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	get := func(url string) int {
		response, err := client.Get(url)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		return response.StatusCode
	}
	address := keypair.MustRandom().Address()
	friendbot := call[protocol.GetNetworkResponse](t, f.URL, "getNetwork", nil).FriendbotURL
	equal(t, "Friendbot's status", get(friendbot+"?addr="+address), 200)
	equal(t, "Friendbot's second status", get(friendbot+"?addr="+address), 400)
	equal(t, "the faucet's status", get(url+"/faucet?amount=2.5&addr="+address), 200)
	equal(t, "the USDC given", f.Balance(f.USDC(), address), 25_000_000)
	for _, query := range []string{"addr=G", "amount=-1&addr=" + address, "asset=EURC&addr=" + address} {
		equal(t, "the status for "+query, get(url+"/faucet?"+query), 400)
	}
}

func TestLedgersCloseByThemselves(t *testing.T) {
	t.Parallel()
	s := sandboxtest.Start(t, sandboxtest.LedgerTime(time.Millisecond))
	before := s.Latest().Sequence
	<-s.NextClose()
	equal(t, "progress", s.Latest().Sequence > before, true)
}
