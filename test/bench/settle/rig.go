package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

const (
	ledgerTime = 5 * time.Second
	rpcLatency = 50 * time.Millisecond
	sellers    = 10
	price      = 10_000

	declaration = `{"bazaar":{"info":{"input":{"type":"http","method":"GET","queryParams":{"city":"Oslo"}}},` +
		`"schema":{"type":"object","required":["input"],"properties":{"input":{"type":"object"}}}}}`
)

// A rig is a sandbox, a Souk that is ready on it, and sellers on loopback.
type rig struct {
	*sandbox.Network
	ctx     context.Context
	network stellar.Network
	sponsor *keypair.Full
	payers  []*keypair.Full
	offers  []x402.PaymentRequired
	souk    *harness.Server
	env     harness.Env
	client  x402.Client
	closers []func()
	// These are printed once the first table has ended.
	quietRows [][]any
	targets   []func()
}

// withRig builds a rig, uses it, and takes it down even after a panic.
func withRig(ctx context.Context, network stellar.Network, config sandbox.Config, settings harness.Env, use func(*rig)) error {
	harness.Binary()
	config.Passphrase, config.LedgerTime, config.Latency = network.Passphrase, ledgerTime, rpcLatency
	ctx, cancel := context.WithCancel(ctx)
	r := &rig{Network: sandbox.New(config), ctx: ctx, network: network, sponsor: keypair.MustRandom(), closers: []func(){cancel}}
	defer r.close()
	go r.Run(ctx)
	r.Fund(r.sponsor.Address())
	for range burstSize {
		r.payers = append(r.payers, r.account(1_000_000*price))
	}
	for range sellers {
		r.addSeller()
	}

	dir, err := os.MkdirTemp("", "souk-bench-")
	if err != nil {
		return err
	}
	r.closers = append(r.closers, func() { _ = os.RemoveAll(dir) })
	prefix, certificate := strings.ToUpper(network.Name())+"_", ""
	own := harness.Env{"DATA_DIR": dir, "NETWORKS": network.ID, prefix + "SPONSOR_SECRET": r.sponsor.Seed(), "DISCOVERY_ALLOW_LOOPBACK": "true"}.With(settings)
	if network == stellar.Pubnet {
		certificate = filepath.Join(dir, "rpc.pem")
		own = own.With(harness.Env{
			"SSL_CERT_FILE": certificate, "DISCOVERY_ALLOW_LOOPBACK": "false",
			"PUBNET_REQUIRE_API_KEY": "false", "PUBNET_MAX_SPONSOR_SPEND_XLM_PER_HOUR": "10",
		})
	}
	rpc, err := r.Listen(ctx, "127.0.0.1:0", certificate)
	if err != nil {
		return err
	}
	r.closers = append(r.closers, rpc.Close)
	own[prefix+"RPC_URL"] = rpc.URL
	r.env = own
	if r.souk, err = harness.Serve(own); err != nil {
		return err
	}
	r.closers = append(r.closers, r.souk.Stop)
	r.client = x402.Client{URL: r.souk.URL, HTTP: harness.Client}
	if err := r.souk.Await("all channel accounts", r.hasAllChannels); err != nil {
		return err
	}
	use(r)
	return nil
}

func (r *rig) close() {
	for _, closer := range slices.Backward(r.closers) {
		closer()
	}
}

func (r *rig) hasAllChannels() bool {
	response, err := http.Get(r.souk.URL + "/ready")
	if err != nil {
		return false
	}
	defer response.Body.Close()
	var report httpapi.Report
	var open, wanted int
	if json.UnmarshalRead(response.Body, &report) != nil {
		return false
	}
	_, err = fmt.Sscanf(report.Checks[r.network.ID+":channels"].Detail, "%d of %d", &open, &wanted)
	return err == nil && open == wanted
}

func (r *rig) account(usdc int64) *keypair.Full {
	key := keypair.MustRandom()
	r.Mint(r.USDC(), key.Address(), usdc)
	return key
}

// addSeller serves a resource that answers the catalog's origin check.
func (r *rig) addSeller() {
	var header string
	origin := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set(x402.HeaderPaymentRequired, header)
		w.WriteHeader(http.StatusPaymentRequired)
	}))
	offer := x402.PaymentRequired{
		Version:  x402.Version,
		Resource: x402.Resource{URL: "http://" + origin.Listener.Addr().String() + "/weather", Description: "The weather in a city"},
		Accepts: []x402.Requirements{{
			Scheme: x402.SchemeExact, Network: r.network.ID, Asset: r.USDC(), PayTo: r.account(0).Address(),
			Amount: fmt.Sprint(price), MaxTimeoutSeconds: 300, Extra: x402.SponsoredFees(),
		}},
		Extensions: []byte(declaration),
	}
	header = harness.Must(x402.EncodeHeader(offer))
	origin.Start()
	r.offers, r.closers = append(r.offers, offer), append(r.closers, origin.Close)
}

// payments signs payments as a stock buyer does, from random payers to random sellers.
func (r *rig) payments(count int, listed bool) []x402.Request {
	requests := make([]x402.Request, count)
	for i := range requests {
		payer, offer := r.payers[rand.IntN(len(r.payers))], r.offers[rand.IntN(len(r.offers))]
		if !listed {
			offer.Extensions = nil
		}
		requests[i] = harness.Pay(r.Network, offer, payer.Address(), payer)
	}
	return requests
}

// sponsored returns the transactions that Souk has paid for, from a ledger on.
func (r *rig) sponsored(from uint32) []sandbox.Transaction {
	return slices.DeleteFunc(r.Transactions(from), func(tx sandbox.Transaction) bool { return tx.FeeSource != r.sponsor.Address() })
}
