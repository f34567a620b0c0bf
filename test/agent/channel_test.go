package agent

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/seller"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

// A channelShop sells for 0.01 USDC with sdk/seller, and is listed.
type channelShop struct {
	*world
	*httptest.Server
	payTo, listing string
}

func (w *world) newChannelShop(t *testing.T, handler http.HandlerFunc, schemes ...string) channelShop {
	s := channelShop{world: w, payTo: w.NewAccount(0).Address()}
	route := seller.Route{Price: "0.01", Unlisted: true}
	for _, scheme := range schemes {
		route.Options = append(route.Options, seller.Option{Scheme: scheme})
	}
	sell := harness.Must(seller.New(t.Context(), seller.Config{Facilitator: &x402.Client{URL: w.soukURL}, PayTo: s.payTo}))
	s.Server = httptest.NewServer(harness.Must(sell.Handler(route, handler)))
	t.Cleanup(s.Close)

	demand := harness.Must(new(buyer.Buyer).Send(t.Context(), buyer.Request{Method: http.MethodGet, URL: s.URL}, nil))
	accepts := harness.Must(demand.Challenge()).Accepts
	s.listing = (&shop{world: w, url: s.URL}).list(t, func(c *bazaar.Content) { c.Accepts, c.Description = accepts, "Rain from "+s.payTo })
	extra := harness.Must(channel.ParseExtra(accepts[slices.Index(schemes, x402.SchemeBatch)].Extra))
	waitfor.True(t, "the channel contract", func() bool { return w.Entry(stellar.InstanceKey(extra.Contract)) != nil })
	return s
}

func (s channelShop) wantEarned(t *testing.T, calls int64) {
	t.Helper()
	if got := s.Balance(s.USDC(), s.payTo); got != calls*price {
		t.Errorf("the seller has %d, want %d calls' worth", got, calls)
	}
}

func rain(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "rain") }

func (w *world) sharesAChannel(t *testing.T) {
	s, o := w.newChannelShop(t, rain, x402.SchemeExact, x402.SchemeBatch), w.newOwner(t)
	url, m := s.URL, o.connect()
	m.use("describe", object{"listing": s.listing}, false)
	o.run(1, "wallet channel open "+url+" --deposit 1.5", "deposit is 1.5 USDC", "--per-day")
	o.run(0, "wallet channel open "+url+"/?key=secret --deposit 0.5", "Deposited 0.5 USDC in transaction", "has 0.49 USDC left", "rain")

	// Neither command needs the chain now.
	offline := owner{t, harness.Env{"SOUK_URL": w.soukURL, "TESTNET_RPC_URL": w.soukURL + "/no-rpc", "DATA_DIR": o.env["DATA_DIR"]}}
	var calls sync.WaitGroup
	for range 3 {
		calls.Go(func() {
			offline.run(0, "pay "+url, "Paid 0.01 USDC to "+s.payTo+" through the payment channel", "rain")
		})
		calls.Go(func() { m.buys(s.listing, `{}`, "rain") })
	}
	calls.Wait()
	offline.connect().buys(s.listing, `{}`, `"leftToday":"0.92 USDC"`)
	// A search speaks for every seller, so it does not count this one's channel.
	waitfor.True(t, "the listing in a search", func() bool {
		return strings.Contains(m.use("search", object{"query": s.payTo, "limit": 1}, false).text, s.listing)
	})
	m.use("search", object{"query": s.payTo, "limit": 1}, false, `"leftToday":"0.5 USDC"`)
	offline.run(0, "pay --json "+s.listing, `"paid": true`, `"channel": "`)
	if shown := o.run(0, "wallet show", "it spent 0.5 USDC", "has 0.41 USDC left. It is topped up with 0.5 USDC", "takes 24h."); strings.Contains(shown, "secret") {
		t.Errorf("the query is shown: %s", shown)
	}

	for _, account := range harness.Must(filepath.Glob(filepath.Join(o.env["DATA_DIR"], "wallet", "channels", "*.account"))) {
		harness.Check(os.Remove(account))
	}
	o.run(0, "pay "+url, "through the payment channel")
	o.run(0, "wallet channel close "+url+"/another", "is closed, and 0.4 USDC was refunded")
	o.run(0, "wallet channel close "+url, "is closed, with nothing left to refund")
	s.wantEarned(t, 10)
	o.run(0, "wallet history", "0.1 USDC of a deposit of 0.5 USDC")
	if shown := o.run(0, "wallet show", "holds 99.9 USDC", "0.9 USDC is left"); strings.Contains(shown, "payment channel") {
		t.Errorf("a closed channel is shown: %s", shown)
	}
	m.buys(s.listing, `{}`, `"transaction":"`)
}

func (w *world) needsItsOwnerToOpenAChannel(t *testing.T) {
	s, o := w.newChannelShop(t, rain, x402.SchemeBatch), w.newOwner(t)
	m := o.connect()
	m.fails(s.listing, `{}`, `"limit":"channel"`, `"status":"unpaid"`)
	o.run(1, "pay "+s.listing, "souk wallet channel open")
	o.run(0, "wallet limit --per-day 0.25")
	o.run(0, "wallet channel open --json --deposit 0.1 "+s.listing, `"status": "open"`, `"deposited": "0.1 USDC"`)
	for range 19 {
		m.buys(s.listing, `{}`)
	}
	m.fails(s.listing, `{}`, `"limit":"per-day"`, `"status":"unpaid"`)

	// The key alone finds the channel again.
	harness.Check(os.RemoveAll(filepath.Join(o.env["DATA_DIR"], "wallet", "channels")))
	o.run(0, "wallet channel close --json "+s.listing, `"closed": true`, `"refunded": "0 USDC"`)
	s.wantEarned(t, 20)
}

func (w *world) keepsACancelledChannelCall(t *testing.T) {
	arrived, release := make(chan struct{}), make(chan struct{})
	s := w.newChannelShop(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("slow") {
			arrived <- struct{}{}
			<-release
			harness.Check(seller.From(r.Context()).Charge("0.004"))
		}
		rain(w, r)
	}, x402.SchemeBatch)
	o, input := w.newOwner(t), `{"queryParams":{"slow":1}}`
	o.run(0, "wallet channel open --deposit 0.1 "+s.listing)
	m := o.connect()
	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-arrived; cancel() }()
	if _, err := m.CallTool(ctx, &mcp.CallToolParams{Name: "call", Arguments: arguments(s.listing, input)}); err == nil {
		t.Fatal("the call was not cancelled")
	}
	m.awaitCancellation()
	close(release)
	m.buys(s.listing, input, "rain", `"resumed":true`, `"charged":"0.004 USDC"`)
	o.run(0, "wallet channel close "+s.listing, "0.086 USDC was refunded")
}

func (w *world) leavesASellerThatIsGone(t *testing.T) {
	s, o := w.newChannelShop(t, rain, x402.SchemeBatch), w.newOwner(t)
	opened := o.run(0, "wallet channel open --deposit 0.1 "+s.listing)
	id := regexp.MustCompile(`channel ([0-9a-f]{8})`).FindStringSubmatch(opened)[1]
	s.Close()
	sell := harness.Must(seller.New(t.Context(), seller.Config{Facilitator: &x402.Client{URL: w.soukURL}, PayTo: s.payTo}))
	successor := httptest.NewServer(harness.Must(sell.Handler(seller.Route{Price: "0.01", Unlisted: true}, http.HandlerFunc(rain))))
	defer successor.Close()
	o.run(0, "pay "+successor.URL, "The payment channel "+id+" was not used", "close "+id+"`")
	o.run(1, "wallet channel close "+s.URL+"/ --url "+s.URL, "was not closed", "at the facilitator", "close "+id+" --alone")
	o.run(0, "wallet show", "No call uses it")
	o.run(0, "wallet channel close --alone "+id, "is under way. Finish the withdrawal after")
	o.run(0, "wallet show --json", `"status": "withdrawing"`, `"withdrawAt"`)
	o.run(0, "wallet channel close "+id, "0.09 USDC was refunded")
	o.run(1, "wallet channel close 0123abcd", "no such payment channel")
	s.wantEarned(t, 2)
}
