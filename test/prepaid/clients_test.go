//go:build slow

package prepaid

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/platform/postgres/embedded"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/test/harness"
)

// openTool sells the tool "shout" for a cent.
func (w *world) openTool(seller *keypair.Full, endpoint, protocol string) {
	key := w.run(w.as(seller), 0, `spk_\w+`, "prepaid", "key", "provider")
	for _, put := range [][2]string{
		{"provider", fmt.Sprintf(`{"name":"Crier","endpoint_url":%q,"protocol":%q,"default_price_cents":1}`, endpoint, protocol)},
		{"tools/shout", "{}"},
	} {
		if status, answer := w.send(http.MethodPut, "/api/v1/bazaar/"+put[0], key, "", put[1]); status != http.StatusOK {
			w.t.Fatalf("%d %s", status, answer)
		}
	}
}

func TestOfficialJavaScriptPackagesAndABrowser(t *testing.T) {
	w := newWorld(t, pgtest.URL(t))
	souk := w.keep(harness.Serve(w.service))
	port := harness.FreePort()
	seller, payer := w.NewAccount(0), w.NewAccount(10*sandbox.Unit)
	shop := w.keep(harness.StartServer(harness.Node(harness.Env{"PORT": port}, "js/prepaid-seller.mjs"), port, "/.well-known/agent-card.json"))
	gateway := w.openGateway(seller, shop.URL+"/a2a")
	w.openTool(seller, shop.URL+"/mcp", "mcp")

	rpc, certificate := w.TLS()
	var deposit struct {
		Status int `json:"status"`
	}
	stock := harness.Env{"PAYER_SECRET": payer.Seed(), "RPC_URL": rpc, "NODE_EXTRA_CA_CERTS": certificate}
	if err := harness.RunJSON(harness.Node(stock, "js/buyer.mjs", souk.URL+"/api/v1/prepaid/deposits?amount=1", "POST"), &deposit); err != nil || deposit.Status != http.StatusOK {
		t.Fatalf("the stock buyer's deposit gave %d, %v", deposit.Status, err)
	}
	waitfor.True(t, "the deposit", func() bool { return strings.HasPrefix(w.run(w.as(payer), 0, ".*", "prepaid", "balance"), "1 USDC") })
	w.run(w.as(payer), 0, "HELLO", "pay", "--a2a", "hello", gateway)

	chromium, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatal(err)
	}
	if output, err := harness.Node(stock.With(harness.Env{"CHROMIUM": chromium}), "js/prepaid-buyer.mjs", souk.URL, gateway).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	w.run(w.as(seller), 0, `^0.03 USDC`, "prepaid", "balance")
}

func TestKilledServiceAndCrashedPostgresLoseNoMoney(t *testing.T) {
	database, err := embedded.Start(t.Context(), t.TempDir(), embedded.Durable)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(database.Close)
	w := newWorld(t, database.URL())
	w.service["RATE_LIMIT_PER_MINUTE"] = "0"
	souk := w.keep(harness.Serve(w.service))
	tool := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, _ *http.Request) {
		time.Sleep(5 * time.Millisecond)
		_, _ = io.WriteString(rw, `{"jsonrpc":"2.0","id":1,"result":{}}`)
	}))
	defer tool.Close()
	seller, payer := w.NewAccount(0), w.NewAccount(10_000*sandbox.Unit)
	w.openTool(seller, tool.URL, "jsonrpc")
	w.run(w.as(payer), 0, "Deposited", "prepaid", "deposit", "10000")
	key := w.run(w.as(payer), 0, `spk_\w+`, "prepaid", "key")

	// Each call is repeated under its key until it is answered, so each must be billed exactly once.
	var calls, answered atomic.Int64
	var stop atomic.Bool
	var callers sync.WaitGroup
	for range 64 {
		callers.Go(func() {
			for !stop.Load() {
				name := fmt.Sprint(calls.Add(1))
				for t.Context().Err() == nil {
					if _, answer := w.send(http.MethodPost, "/api/bazaar/proxy", key, name, `{"tool_name":"shout","input":{}}`); bytes.Contains(answer, []byte(`"signature"`)) {
						break
					}
					time.Sleep(200 * time.Millisecond)
				}
				answered.Add(1)
			}
		})
	}
	defer stop.Store(true)
	progress := func() {
		from := answered.Load()
		waitfor.True(t, "more calls", func() bool { return answered.Load() > from+100 })
	}
	progress()
	if err := database.Crash(); err != nil {
		t.Fatal(err)
	}
	progress()
	withdrawal, err := harness.Start(harness.Souk(w.as(payer), "prepaid", "withdraw", "1000"))
	if err != nil {
		t.Fatal(err)
	}
	defer withdrawal.Kill()
	waitfor.True(t, "the withdrawal to be sent", func() bool { return w.Queued() > 0 || w.Balance(w.USDC(), payer.Address()) > 0 })
	souk.Kill()
	w.keep(harness.Serve(w.service))
	stop.Store(true)
	callers.Wait() // A key that was in use stays claimed for a minute.

	cents := func(n int64) string {
		return strings.TrimSuffix(strings.TrimRight(fmt.Sprintf("%d.%02d", n/100, n%100), "0"), ".")
	}
	w.run(w.as(seller), 0, "^"+cents(calls.Load())+" USDC", "prepaid", "balance")
	waitfor.True(t, "the dead process's holds to be released", func() bool {
		return strings.HasPrefix(w.run(w.as(payer), 0, ".*", "prepaid", "balance"), cents(900_000-calls.Load())+" USDC")
	})
	w.run(w.base, 0, `Owed to users: +9000 USDC\nPending withdrawals: +0 USDC\nHeld on chain: +9000 USDC.*\n.*: 0\n`, "prepaid", "reconcile")
}
