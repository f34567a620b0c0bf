//go:build slow

package e2e

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/platform/sharedtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

// A purchase is what the stock buyer prints.
type purchase struct {
	Status    int                 `json:"status"`
	Body      string              `json:"body"`
	Payment   x402.SettleResponse `json:"payment"`
	Signature string              `json:"signature"`
}

func (w *world) stockSeller(t *testing.T, facilitatorURL string) *harness.Server {
	t.Helper()
	env := harness.Env{"PORT": harness.FreePort(), "FACILITATOR_URL": facilitatorURL, "PAY_TO": w.payTo}
	seller, err := harness.StartServer(harness.Node(env, "js/seller.mjs"), env["PORT"], "/health")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(seller.Stop)
	return seller
}

func (w *world) stockBuyerEnv() harness.Env {
	url, certificate := w.TLS()
	return harness.Env{"PAYER_SECRET": w.payer.Seed(), "RPC_URL": url, "NODE_EXTRA_CA_CERTS": certificate}
}

func TestStockClientsPayAndDiscover(t *testing.T) {
	w := newWorld(t, sandboxtest.LedgerTime(time.Second))
	server := serve(t, w.env)
	seller, buyer := w.stockSeller(t, server.URL), w.stockBuyerEnv()
	for _, args := range [][]string{{seller.URL + "/weather?city=Oslo"}, {seller.URL + "/users/7/report", "POST", `{"days":1}`}} {
		var got purchase
		if err := harness.RunJSON(harness.Node(buyer, "js/buyer.mjs", args...), &got); err != nil {
			t.Fatal(err)
		}
		if landed, _ := w.Transaction(got.Payment.Transaction); got.Status != http.StatusOK || !landed.Successful {
			t.Fatalf("%s: got %+v\n%s", args[0], got, seller.Output())
		}
	}
	if got := w.Balance(w.USDC(), w.payTo); got != 2*price {
		t.Errorf("the seller has %d, want %d", got, 2*price)
	}

	weather, report := `"`+seller.URL+`/weather"`, `"`+seller.URL+`/users/:id/report"`
	awaitText(t, server.URL+"/discovery/resources", weather, report)
	var found map[string]jsontext.Value
	if err := harness.RunJSON(harness.Node(nil, "js/bazaar.mjs", server.URL, "city weather"), &found); err != nil {
		t.Fatal(err)
	}
	if list := string(found["list"]); !strings.Contains(list, weather) || !strings.Contains(list, report) {
		t.Errorf("the stock client listed %s", list)
	}
	if search := string(found["search"]); !strings.Contains(search, weather) || strings.Contains(search, report) {
		t.Errorf("the stock client found %s", search)
	}

	_, listed := call(server.URL+"/discovery/search?query=activity+report", nil)
	id := regexp.MustCompile(`"listings":\[\{"id":"([^"]+)"`).FindStringSubmatch(listed)[1]
	payer := harness.Env{"SOUK_URL": server.URL, "TESTNET_RPC_URL": w.URL, "SOUK_PAYER_SECRET": w.payer.Seed()}
	for user, input := range map[string][]string{"7": {id}, "a/b c": {server.URL + "/listings/" + id, "--param", "id=a/b c"}} {
		if output := mustRun(t, payer, append([]string{"pay"}, input...)...); !strings.Contains(output, `{"user":"`+user+`"}`) {
			t.Errorf("souk pay %q printed %s", input, output)
		}
	}
}

func TestAPaymentSignedBySDK17Settles(t *testing.T) {
	w := newWorld(t, sandboxtest.LedgerTime(time.Second))
	server := serve(t, w.env)
	env := harness.Env{"PAYER_SECRET": w.payer.Seed(), "RPC_URL": w.URL, "ASSET": w.USDC(), "PAY_TO": w.payTo, "AMOUNT": "100000"}
	var transaction string
	if err := harness.RunJSON(harness.Node(env, "js/sign-v2.mjs"), &transaction); err != nil {
		t.Fatal(err)
	}
	var envelope xdr.TransactionEnvelope
	if err := xdr.SafeUnmarshalBase64(transaction, &envelope); err != nil {
		t.Fatal(err)
	}
	if kind := envelope.Operations()[0].Body.InvokeHostFunctionOp.Auth[0].Credentials.Type; kind != stellar.CredentialsV2 {
		t.Fatalf("the SDK signed %s", kind)
	}
	mustSettle(t, server.URL, w.request(transaction))
	if got := w.Balance(w.USDC(), w.payTo); got != price {
		t.Errorf("the seller has %d, want %d", got, price)
	}
}

func TestAStockBuyerWhoResendsAfterACrashIsServedOnce(t *testing.T) {
	w := newWorldWithNoContracts(t, sandboxtest.LedgerTime(3*time.Second))
	env := w.env.With(harness.Env{"PORT": harness.FreePort()})
	server := serve(t, env)
	url := w.stockSeller(t, server.URL).URL + "/weather"

	var got purchase
	buyer, done := harness.Node(w.stockBuyerEnv().With(harness.Env{"RESEND": "200"}), "js/buyer.mjs", url), make(chan error, 1)
	waitfor.True(t, "the channel accounts to be created", func() bool { return w.Queued() == 0 })
	// Souk dies as the payment reaches the node, so it never learns the outcome.
	w.SetFaults(func(request sandbox.Request) sandbox.Fault {
		if request.Method == "sendTransaction" {
			server.Kill()
		}
		return sandbox.NoFault
	})
	go func() { done <- harness.RunJSON(buyer, &got) }()
	waitfor.True(t, "the payment to land", func() bool { return w.Balance(w.USDC(), w.payTo) == price })
	serve(t, env)

	if err := <-done; err != nil || got.Status != http.StatusOK || !strings.Contains(got.Body, "celsius") {
		t.Fatalf("the buyer got %+v (%v)", got, err)
	}
	if status, answer := call(url, nil, x402.HeaderPaymentSignature, got.Signature); status != http.StatusPaymentRequired {
		t.Errorf("one more copy got %d %s", status, answer)
	}
	if got := w.Balance(w.USDC(), w.payTo); got != price {
		t.Errorf("the seller has %d, want %d", got, price)
	}
}

func TestTheManualsSellerIsPaidAndListed(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(sharedtest.Root(), "docs", "selling.md"))
	must(t, err)
	w := newWorld(t, sandboxtest.LedgerTime(time.Second))
	server, port := serve(t, w.env), harness.FreePort()
	program := regexp.MustCompile("(?s)```js\n(.*?)```").FindStringSubmatch(string(page))[1]
	program = regexp.MustCompile(`\.listen\(.*\)`).ReplaceAllString(program, `.get("/health", (_, res) => res.end()).listen(`+port+`, "127.0.0.1")`)
	node := exec.Command("node", "--import=./offline.mjs", "--input-type=module", "--eval", program)
	node.Dir, node.Env = filepath.Join(sharedtest.Root(), "test", "js"), harness.Env{"SOUK_URL": server.URL, "PAY_TO": w.payTo}.List()
	seller, err := harness.StartServer(node, port, "/health")
	must(t, err)
	t.Cleanup(seller.Stop)

	buyer := harness.Env{"SOUK_URL": server.URL, "TESTNET_RPC_URL": w.URL, "SOUK_PAYER_SECRET": w.payer.Seed()}
	mustRun(t, buyer, "check", seller.URL+"/weather")
	mustRun(t, buyer, "pay", "--max=0.01", seller.URL+"/weather?city=Oslo")
	awaitText(t, server.URL+"/discovery/resources", seller.URL+"/weather")
}
