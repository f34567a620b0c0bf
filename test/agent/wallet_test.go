package agent

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

const exitUsage = 78

func (w *world) payObeysTheWallet(t *testing.T) {
	s := w.newShop(t)
	w.ownerWithNoWallet(t).run(1, "pay "+s.url, "souk wallet new")
	w.ownerWithNoWallet(t).run(1, "wallet limit --per-day 0", "there is no wallet in")
	unfunded := w.ownerWithNoWallet(t)
	unfunded.run(0, "wallet new")
	unfunded.run(1, "pay "+s.url, "`souk wallet show` says whether")
	o := w.newOwner(t)
	o.run(1, "wallet new", "never replaced")
	o.run(0, "pay "+s.url+"/tides?key=secret", "Paid 0.01 USDC")

	o.run(0, "wallet limit --per-call 0.005", "at most 0.005 a call and 1 a day, on testnet only, to any seller")
	o.run(1, "pay --max 5 "+s.url, "limit for each call is 0.005 USDC", "`souk wallet limit --per-call 0.01`")
	o.run(0, "wallet limit --per-call 0.5 --per-day 0.015")
	o.run(1, "pay "+s.url, "0.005 USDC is left")
	o.run(exitUsage, "wallet limit --per-day 1,5", "--per-day")
	o.run(0, "wallet limit --per-day 1")

	// The wallet's key is held to its limits however it is given.
	o.run(0, "wallet allow https://API.example.com/v1", "to only api.example.com")
	withKey := owner{t, o.env.With(harness.Env{"SOUK_PAYER_SECRET_FILE": filepath.Join(o.env["DATA_DIR"], "wallet", "key")})}
	withKey.run(1, "pay "+s.url, "souk wallet allow "+s.option.PayTo)
	o.run(exitUsage, "wallet allow --remove api.example.com", "--anyone")
	o.run(0, "wallet allow "+s.option.PayTo)
	hash := regexp.MustCompile(`[0-9a-f]{64}`).FindString(withKey.run(0, "pay "+s.url, "Paid"))
	if _, ok := w.Transaction(hash); !ok {
		t.Errorf("the ledger has no transaction %q", hash)
	}
	s.expect(t, 2, 2)

	o.run(0, "wallet show", "holds 99.98 USDC", "spent 0.02 USDC, and 0.98 USDC is left")
	for _, format := range []string{"", "--json", "--csv"} {
		if output := o.run(0, "wallet history "+format, s.url+"/tides", s.option.PayTo, hash, "paid"); strings.Contains(output, "secret") {
			t.Errorf("the history shows a query:\n%s", output)
		}
	}
	o.run(0, "wallet fund --pubnet", "Send 2 XLM to G")
}

func (w *world) needsAWalletOnlyToPay(t *testing.T) {
	s, o := w.newShop(t), w.ownerWithNoWallet(t)
	listing, m := s.list(t, nil), o.connect()
	var names []string
	for _, tool := range harness.Must(m.ListTools(t.Context(), nil)).Tools {
		names = append(names, tool.Name)
	}
	if fmt.Sprint(names) != "[call describe search wallet]" {
		t.Errorf("the tools are %v", names)
	}
	m.use("describe", object{"listing": listing}, false, `"price":"0.01 USDC"`)
	m.fails(listing, `{}`, "souk wallet new")
	o.run(0, "wallet new")
	m.fails(listing, `{}`, `"limit":"funds"`, "souk wallet fund")
	o.run(0, "wallet fund")
	m.buys(listing, `{}`, `"leftToday":"0.99 USDC"`)
	m.use("wallet", nil, false, `"balance":"99.99 USDC"`, `"perDay":"1"`)
}

func (w *world) saysWhichLimitItMet(t *testing.T) {
	s, o := w.newShop(t), w.newOwner(t)
	listing, m := s.list(t, nil), o.connect()
	o.run(0, "wallet limit --per-call 0.001")
	m.use("describe", object{"listing": listing}, false, `"price":"0.01 USDC"`, `"limit":"per-call"`)
	m.fails(listing, `{}`, `"limit":"per-call"`, "souk wallet limit --per-call 0.01", `"status":"unpaid"`)
	o.run(0, "wallet limit --per-call 1 --per-day 0.01")
	o.run(0, "wallet allow api.example.com")
	m.fails(listing, `{}`, `"limit":"allowed"`, "souk wallet allow")
	if s.requests.Load() != 0 {
		t.Errorf("a seller that the wallet would not pay got %d requests", s.requests.Load())
	}
	o.run(0, "wallet allow "+s.url)
	m.buys(listing, `{}`, `"leftToday":"0 USDC"`)
	m.fails(listing, `{}`, `"limit":"per-day"`, "souk wallet limit --per-day")

	limits := filepath.Join(o.env["DATA_DIR"], "wallet", "limits.json")
	before := harness.Must(os.ReadFile(limits))
	for _, tool := range []string{"wallet", "call"} {
		m.use(tool, object{"listing": listing, "perDay": "100"}, true, "perDay")
	}
	if after := harness.Must(os.ReadFile(limits)); string(after) != string(before) {
		t.Errorf("a tool changed the limits to %s", after)
	}
	s.expect(t, 1, 1)
}

// keepsTheDailyLimit has a seller that holds back every third payment, and at the end lands all that it was ever sent.
func (w *world) keepsTheDailyLimit(t *testing.T) {
	const processes, calls, affordable = 4, 200, 60
	s, o := w.newShop(t), w.newOwner(t)
	listing := s.list(t, nil)
	o.run(0, "wallet limit --per-day 0.6")
	var received atomic.Int64
	settleAndServe := s.goods
	s.change(func() {
		s.goods = func(rw http.ResponseWriter, r *http.Request, payment x402.Payload) {
			if received.Add(1)%3 == 0 {
				rw.WriteHeader(http.StatusInternalServerError)
				return
			}
			settleAndServe(rw, r, payment)
		}
	})

	var callers sync.WaitGroup
	var overLimit atomic.Int64
	flood := func(m model, round int) {
		for i := range calls / processes {
			callers.Go(func() {
				input := fmt.Sprintf(`{"queryParams":{"n":"%d-%d-%d"}}`, round, m.process.Process.Pid, i)
				result, err := m.CallTool(context.Background(), &mcp.CallToolParams{Name: "call", Arguments: arguments(listing, input)})
				if err == nil && strings.Contains(result.Content[0].(*mcp.TextContent).Text, `"limit":"per-day"`) {
					overLimit.Add(1)
				}
			})
		}
	}
	var models []model
	for range processes {
		models = append(models, o.connect())
	}
	for _, m := range models {
		flood(m, 0)
	}
	for i, m := range models {
		waitfor.True(t, "more payments", func() bool { return received.Load() >= int64(1+2*i) })
		harness.Check(m.process.Process.Kill())
		flood(o.connect(), 1)
	}
	callers.Wait()

	var landing sync.WaitGroup
	s.change(func() {
		for _, payment := range s.payments {
			landing.Go(func() { w.settle(payment) })
		}
	})
	landing.Wait()
	paid := w.Balance(w.USDC(), s.option.PayTo) / price
	if paid > affordable || paid < 7 || overLimit.Load() == 0 {
		t.Errorf("%d payments landed on a limit of %d, and %d calls met that limit", paid, affordable, overLimit.Load())
	}
	if recorded := strings.Count(o.run(0, "wallet history --csv"), ",paid,"); int64(recorded) != paid {
		t.Errorf("the history has %d of the %d payments", recorded, paid)
	}
}
