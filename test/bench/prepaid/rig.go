package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/platform/postgres/embedded"
	"github.com/souk402/souk/internal/platform/rpcqueue"
	"github.com/souk402/souk/internal/prepaid/jsonrpc"
	"github.com/souk402/souk/internal/prepaid/mcpbilling"
	"github.com/souk402/souk/internal/prepaid/prepaidclient"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/test/harness"
)

// An account is signed in, has made a real deposit, and has a consumer key.
type account struct {
	*prepaidclient.Wallet
	did, key string
}

// A rig is the service, and a payee that sells a tool which answers at once.
type rig struct {
	database *harness.Database
	network  *sandbox.Network
	chain    buyer.Chain
	env      harness.Env
	souk     *harness.Server
	payee    *account
	closers  []func()
}

func (r *rig) close() {
	for _, closer := range slices.Backward(r.closers) {
		closer()
	}
}

func (r *rig) newKey(usdc int64) *keypair.Full {
	key := keypair.MustRandom()
	r.network.Mint(r.network.USDC(), key.Address(), usdc)
	return key
}

func (r *rig) start(ctx context.Context) {
	r.database = harness.NewDatabase(ctx, embedded.Durable)
	r.closers = append(r.closers, r.database.Close)
	r.network = sandbox.New(sandbox.Config{LedgerTime: 200 * time.Millisecond})
	go r.network.Run(ctx)
	node := harness.Must(r.network.Listen(ctx, "127.0.0.1:0", ""))
	r.chain = buyer.Chain{
		Network: stellar.Testnet, Assets: []stellar.Asset{stellar.Testnet.DefaultAsset()},
		RPC: harness.Must(rpcqueue.NewClient(stellar.Testnet.Passphrase, node.URL)),
	}
	r.env = harness.Env{
		"DATABASE_URL": r.database.URL(), "DATA_DIR": r.database.Dir, "TESTNET_RPC_URL": node.URL, "TESTNET_SPONSOR_SECRET": r.newKey(0).Seed(),
		"TESTNET_CHANNEL_COUNT": "64", "BAZAAR_ENABLED": "false", "DISCOVERY_ALLOW_LOOPBACK": "true",
		"PREPAID_ENABLED": "true", "PREPAID_TREASURY_SECRET": r.newKey(0).Seed(), "RECEIPT_SIGNING_SECRET": rand.Text() + rand.Text(),
	}
	r.souk = harness.Must(harness.Serve(r.env))
	r.closers = append(r.closers, r.souk.Kill)

	r.payee = r.newAccount(ctx)
	tool := httptest.NewServer(http.HandlerFunc(serveTool))
	provider := mcpbilling.Provider{Name: "Echo", Endpoint: tool.URL, Protocol: mcpbilling.ProtocolJSONRPC, DefaultPrice: 500}
	harness.Check(r.payee.Do(ctx, http.MethodPut, mcpbilling.Path+"/provider", provider, nil))
	harness.Check(r.payee.Do(ctx, http.MethodPut, mcpbilling.Path+"/tools/echo", struct{}{}, nil))
}

func serveTool(w http.ResponseWriter, req *http.Request) {
	var call jsonrpc.Request
	harness.Check(json.UnmarshalRead(req.Body, &call))
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"result":{"content":[{"type":"text","text":"hello"}]}}`, call.ID)
}

func (r *rig) newAccount(ctx context.Context) *account {
	owner := r.newKey(2000 * sandbox.Unit)
	wallet := harness.Must(prepaidclient.SignIn(ctx, r.souk.URL, &buyer.Buyer{Signer: buyer.KeySigner{Key: owner}, Max: "1", Chains: []buyer.Chain{r.chain}, HTTP: harness.Client}))
	harness.Must(wallet.Deposit(ctx, "1000"))
	return &account{wallet, wallet.Book.DID(owner.Address()), harness.Must(wallet.NewKey(ctx, "consumer")).Secret}
}
