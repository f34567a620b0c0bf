//go:build slow

// Package plugins runs the official npm buyer and Express middleware, with sdk/js,
// against the real service and against the Go buyer and seller.
package plugins

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/gateway/gatewaytest"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/rpcqueue"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/seller"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const (
	ceiling = 100_000     // 0.01 USDC, which every seller here asks
	funds   = 100_000_000 // of each payer
)

// A world is a network with a facilitator, and a Node project that has the plug-ins.
type world struct {
	*sandboxtest.Sandbox
	facilitator *gatewaytest.Spy
	project     string
	npmBuyer    string
	express     string
}

func newWorld(t *testing.T) *world {
	network := sandboxtest.Start(t)
	service := harness.Must(harness.Serve(harness.Env{
		"DATABASE_URL": pgtest.URL(t), "RATE_LIMIT_PER_MINUTE": "0", "WITHDRAW_DELAY_SECONDS": "120",
		"TESTNET_RPC_URL": network.URL, "TESTNET_SPONSOR_SECRET": network.NewAccount(0).Seed(), "TESTNET_CHANNEL_COUNT": "8",
	}))
	t.Cleanup(service.Stop)
	spy := gatewaytest.NewSpy(t, httputil.NewSingleHostReverseProxy(harness.Must(url.Parse(service.URL))))
	w := &world{Sandbox: network, facilitator: spy, project: install(t)}
	w.npmBuyer, w.express = w.serve(t, "buyer.mjs", nil), w.serve(t, "seller.mjs", nil)
	return w
}

// install returns a project with testdata's scripts, sdk/js as npm packs it, and the packages of test/js.
func install(t *testing.T) string {
	run := func(name string, args ...string) {
		if output, err := exec.Command(name, args...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", name, err, output)
		}
	}
	root := t.TempDir()
	project := filepath.Join(root, "project")
	plugins := filepath.Join(project, "node_modules/@souk402/x402-stellar")
	harness.Check(os.Symlink(harness.Must(filepath.Abs("../js/node_modules")), filepath.Join(root, "node_modules")))
	harness.Check(os.CopyFS(project, os.DirFS("testdata")))
	harness.Check(os.MkdirAll(plugins, 0o700))
	run("npm", "pack", "--offline", "--pack-destination", root, "../../sdk/js")
	run("tar", "-xzf", harness.Must(filepath.Glob(root + "/*.tgz"))[0], "-C", plugins, "--strip-components=1")
	return project
}

func (w *world) node(script string, env harness.Env, args ...string) *exec.Cmd {
	offline := harness.Must(filepath.Abs("../js/offline.mjs"))
	cmd := exec.Command("node", append([]string{"--import", offline, filepath.Join(w.project, script)}, args...)...)
	cmd.Env = env.With(harness.Env{"RPC_URL": w.URL, "SOUK_URL": w.facilitator.URL}).List()
	return cmd
}

func (w *world) serve(t *testing.T, script string, env harness.Env) (url string) {
	port := harness.FreePort()
	server := harness.Must(harness.StartServer(w.node(script, harness.Env{"PORT": port}.With(env)), port, "/health"))
	t.Cleanup(func() {
		if server.Stop(); t.Failed() {
			t.Logf("%s printed:\n%s", script, server.Output())
		}
	})
	return server.URL
}

// A deal is one test's payer and recipient.
type deal struct {
	*world
	t       *testing.T
	scheme  string
	key     *keypair.Full
	account string // a smart account that the key signs for, if any
	payTo   string
}

func (w *world) newDeal(t *testing.T, scheme string) *deal {
	return &deal{world: w, t: t, scheme: scheme, key: w.NewAccount(funds), payTo: w.NewAccount(0).Address()}
}

func (w *world) each(t *testing.T, scheme string, tests map[string]func(*testing.T, *deal)) {
	for name, test := range tests {
		t.Run(name, func(t *testing.T) { test(t, w.newDeal(t, scheme)) })
	}
}

func (d *deal) useSmartAccount() {
	d.account = d.NewSmartAccount(d.key.Address())
	d.Mint(d.USDC(), d.account, funds)
}

// expressSeller and goSeller return a URL, to which a test adds such parameters as &charge=0.003.
func (d *deal) expressSeller() string { return d.express + "/" + d.scheme + "?payTo=" + d.payTo }

func (d *deal) goSeller(extra map[string]any) string {
	s := harness.Must(seller.New(d.t.Context(), seller.Config{
		Facilitator: &x402.Client{URL: d.facilitator.URL}, PayTo: d.payTo, Logger: slog.New(slog.NewTextHandler(d.t.Output(), nil)),
	}))
	route := seller.Route{Price: "0.01", Options: []seller.Option{{Scheme: d.scheme, Extra: extra}}, TimeoutSeconds: 900, Unlisted: true}
	server := httptest.NewServer(harness.Must(s.Handler(route, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if charge := r.URL.Query().Get("charge"); charge != "" {
			w.Header().Set("X402-Charge", charge)
		}
		_, _ = io.WriteString(w, "goods")
	}))))
	d.t.Cleanup(server.Close)
	return server.URL + "/?"
}

func (d *deal) goBuyer() *buyer.Buyer {
	rpc := harness.Must(rpcqueue.NewClient(d.Passphrase(), d.URL))
	chain := buyer.Chain{Network: stellar.Testnet, RPC: rpc, Assets: []stellar.Asset{stellar.Testnet.DefaultAsset()}}
	return &buyer.Buyer{Signer: buyer.KeySigner{Key: d.key}, Max: "1", Chains: []buyer.Chain{chain}}
}

func (d *deal) wantGoods(purchase *buyer.Purchase, err error) *buyer.Purchase {
	d.t.Helper()
	if err != nil || !purchase.Paid() || string(purchase.Response.Body) != "goods" {
		d.t.Fatalf("the Go buyer got %+v, %v", purchase, err)
	}
	return purchase
}

// A result is the npm buyer's answer to an order.
type result struct {
	Status  int    `json:"status"`
	Body    string `json:"body"`
	Payment string `json:"payment"`
	Error   string `json:"error"`
	Receipt struct {
		Success bool   `json:"success"`
		Amount  string `json:"amount"`
		Extra   struct {
			ChargedAmount string `json:"chargedAmount"`
		} `json:"extra"`
	} `json:"receipt"`
}

func (d *deal) order(name, url string) (got result) {
	order := harness.Must(json.Marshal(map[string]string{"secret": d.key.Seed(), "account": d.account, "url": url}))
	_, answer := harness.Send(http.MethodPost, d.npmBuyer+"/"+name, string(order))
	harness.Check(json.Unmarshal(answer, &got))
	return got
}

// buy has the npm buyer pay, and checks that it was served for this charge.
func (d *deal) buy(url string, charge int64) result {
	d.t.Helper()
	got := d.order("pay", url)
	charged := cmp.Or(got.Receipt.Extra.ChargedAmount, got.Receipt.Amount)
	if got.Status != http.StatusOK || got.Body != "goods" || !got.Receipt.Success || charged != fmt.Sprint(charge) {
		d.t.Errorf("%s: got %+v, want the goods for %d", url, got, charge)
	}
	return got
}

func (d *deal) buyAtOnce(calls int, url string, charge int64) {
	var running sync.WaitGroup
	for range calls {
		running.Go(func() { d.buy(url, charge) })
	}
	running.Wait()
}

func (d *deal) wantError(got result, message string) {
	d.t.Helper()
	if !strings.Contains(got.Error, message) {
		d.t.Errorf("got %+v, want an error with %q", got, message)
	}
}

// wantRefused sends a PAYMENT-SIGNATURE header as it is.
func (d *deal) wantRefused(url, payment string) {
	d.t.Helper()
	if head, body := harness.Send(http.MethodGet, url, "", x402.HeaderPaymentSignature, payment); head.StatusCode != http.StatusPaymentRequired {
		d.t.Errorf("got %d %s, want a 402", head.StatusCode, body)
	}
}

// wantPaid checks on the ledger that this much has left the payer, and has all reached the recipient.
func (d *deal) wantPaid(amount int64) {
	d.t.Helper()
	spent, earned := funds-d.Balance(d.USDC(), cmp.Or(d.account, d.key.Address())), d.Balance(d.USDC(), d.payTo)
	if spent != amount || earned != amount {
		d.t.Errorf("the payer spent %d and the seller earned %d, want %d", spent, earned, amount)
	}
}
