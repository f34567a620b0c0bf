package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"

	batchcontract "github.com/souk402/souk/facilitator/batch/contract"
	uptocontract "github.com/souk402/souk/facilitator/upto/contract"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/seller"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

const (
	price = 10_000 // 0.001 USDC
	goods = `{"celsius":4}`
)

// A rig is a sandbox, and what has been started on it. Buyers and sellers share this process, and talk over loopback.
type rig struct {
	*sandbox.Network
	ctx     context.Context
	network stellar.Network
	rpcURL  string
	sponsor *keypair.Full
	souk    *harness.Server
	closers []func()
}

func newRig(ctx context.Context, network stellar.Network, ledgerTime time.Duration) *rig {
	ctx, cancel := context.WithCancel(ctx)
	r := &rig{Network: sandbox.New(sandbox.Config{Passphrase: network.Passphrase, LedgerTime: ledgerTime}), ctx: ctx, network: network, sponsor: keypair.MustRandom()}
	go r.Run(ctx)
	rpc := harness.Must(r.Listen(ctx, "127.0.0.1:0", ""))
	r.rpcURL, r.closers = rpc.URL, []func(){cancel, rpc.Close}
	return r
}

func (r *rig) close() {
	for _, closer := range slices.Backward(r.closers) {
		closer()
	}
}

func (r *rig) startOfficial() (url string) {
	official := harness.Must(harness.Official(r.rpcURL))
	r.closers = append(r.closers, official.Stop)
	r.Fund(harness.Must((&x402.Client{URL: official.URL}).Supported(r.ctx)).Signers["stellar:*"][0])
	return official.URL
}

// startSouk starts the service with its own durable Postgres. It has default settings, but for what pubnet demands.
func (r *rig) startSouk(settings harness.Env) *harness.Server {
	dir := harness.Must(os.MkdirTemp("", "souk-bench-"))
	r.closers = append(r.closers, func() { _ = os.RemoveAll(dir) })
	r.Fund(r.sponsor.Address())
	r.Install(r.sponsor.Address(), batchcontract.Wasm)
	r.Install(r.sponsor.Address(), uptocontract.Wasm)
	env := harness.Env{"TESTNET_RPC_URL": r.rpcURL, "TESTNET_SPONSOR_SECRET": r.sponsor.Seed(), "DISCOVERY_ALLOW_LOOPBACK": "true"}
	if r.network == stellar.Pubnet {
		certificate := filepath.Join(dir, "rpc.pem")
		rpc := harness.Must(r.NewNode().Listen(r.ctx, "127.0.0.1:0", certificate))
		r.closers = append(r.closers, rpc.Close)
		settler := keypair.MustRandom()
		r.Fund(settler.Address())
		env = harness.Env{
			"NETWORKS": r.network.ID, "BAZAAR_ENABLED": "false", "PUBNET_RPC_URL": rpc.URL, "SSL_CERT_FILE": certificate,
			"PUBNET_SPONSOR_SECRET": r.sponsor.Seed(), "PUBNET_SETTLING_SECRET": settler.Seed(), "PUBNET_SCHEMES": "exact,batch-settlement",
			"PUBNET_REQUIRE_API_KEY": "false", "PUBNET_MAX_SPONSOR_SPEND_XLM_PER_HOUR": "10",
		}
	}
	r.souk = harness.Must(harness.Serve(env.With(settings).With(harness.Env{"DATA_DIR": dir})))
	r.closers = append(r.closers, r.souk.Stop)
	// It opens its accounts and deploys its other contracts in the background.
	harness.Check(r.souk.Await("the sponsor to go quiet", func() bool {
		<-r.NextClose()
		return len(r.Transactions(r.Latest().Sequence-1)) == 0
	}))
	return r.souk
}

// feesOf returns the network fees of some work. They leave out what Souk's sponsor spends on its own accounts and contracts.
func (r *rig) feesOf(work func()) (stroops int64) {
	from := r.Latest().Sequence + 1
	work()
	for _, tx := range r.Transactions(from) {
		if tx.FeeSource != r.sponsor.Address() || tx.Envelope.IsFeeBump() {
			stroops += tx.FeeCharged
		}
	}
	return stroops
}

// A shop is a seller with one route, which it declares for the Bazaar.
type shop struct {
	*rig
	facilitator, url, payTo string
	served                  atomic.Int64
}

func (r *rig) newShop(facilitator string, schemes ...string) *shop {
	s := &shop{rig: r, facilitator: facilitator, payTo: keypair.MustRandom().Address()}
	r.Mint(r.USDC(), s.payTo, 0)
	route := seller.Route{
		Method: http.MethodGet, Path: "/weather/{city}", Price: "0.001", Description: "Current weather for a city",
		PathParams: seller.Shape{Example: map[string]any{"city": "Oslo"}}, Output: seller.Shape{Example: map[string]any{"celsius": 4}},
	}
	for _, scheme := range schemes {
		route.Options = append(route.Options, seller.Option{Scheme: scheme})
	}
	owner := harness.Must(seller.New(r.ctx, seller.Config{Facilitator: &x402.Client{URL: facilitator}, PayTo: s.payTo}))
	routes := http.NewServeMux()
	routes.Handle("GET "+route.Path, harness.Must(owner.Handler(route, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		s.served.Add(1)
		_, _ = io.WriteString(w, goods)
	}))))
	server := httptest.NewServer(routes)
	s.url, r.closers = server.URL+"/weather/Oslo", append(r.closers, server.Close)
	return s
}

func (s *shop) balance() int64 { return s.Balance(s.USDC(), s.payTo) }

// closeAndCheck closes the channels, and panics unless the ledger shows every call paid for.
func (s *shop) closeAndCheck(payers []*payer) {
	var closing sync.WaitGroup
	for _, p := range payers {
		closing.Go(p.close)
	}
	closing.Wait()
	if s.balance() != s.served.Load()*price {
		panic(fmt.Sprintf("the seller has %d for %d calls", s.balance(), s.served.Load()))
	}
}

// A payer buys from one shop.
type payer struct {
	*buyer.Buyer
	shop    *shop
	channel channel.ID
}

func (r *rig) newPayer(s *shop) *payer {
	signer := buyer.KeySigner{Key: keypair.MustRandom()}
	r.Mint(r.USDC(), signer.Key.Address(), 1000*sandbox.Unit)
	chain := buyer.Chain{Network: r.network, RPC: harness.Must(stellarrpc.New(r.network.Passphrase, r.rpcURL)), Assets: []stellar.Asset{r.network.DefaultAsset()}}
	return &payer{shop: s, Buyer: &buyer.Buyer{Signer: signer, Max: "200", Chains: []buyer.Chain{chain}, Channels: &buyer.Channels{Key: signer.SessionKey()}}}
}

// open makes a deposit that needs no topping up.
func (p *payer) open() {
	p.channel = harness.Must(p.OpenChannel(p.shop.ctx, buyer.Request{Method: http.MethodGet, URL: p.shop.url}, "200")).Channel.ID
}

func (p *payer) close() { harness.Must(p.CloseChannel(p.shop.ctx, p.channel, buyer.Closing{})) }

// call is all of a paid call: the 402, the payment, and the goods.
func (p *payer) call() {
	response, err := (&http.Client{Transport: p}).Get(p.shop.url)
	harness.Check(err)
	defer response.Body.Close()
	if body := harness.Must(io.ReadAll(response.Body)); !strings.Contains(string(body), goods) {
		panic(fmt.Sprintf("got %s %s", response.Status, body))
	}
}

func (p *payer) time(warmUp, count int) (times harness.Times) {
	for range warmUp + count {
		times.Time(p.call)
	}
	return times[warmUp:]
}
