//go:build slow

// Package network runs the souk binary on any Stellar network that has testnet's passphrase and a
// Friendbot. TEST_RPC_URL names it, and by default it is a sandbox. See docs/testing.md.
package network

import (
	"crypto/rand"
	"flag"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/upto"
	"github.com/souk402/souk/test/harness"
)

var (
	burstSize  = flag.Int("burst", 200, "how many payments to settle at once")
	ledgerTime = flag.Duration("ledger", time.Second, "how often the sandbox closes a ledger")
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// channels is the default TESTNET_CHANNEL_COUNT.
const channels = 256

// A world is one Souk on a chain.
type world struct {
	*chain
	relay             *relay
	sponsor, treasury *keypair.Full
	// client is the settings of a buyer or a seller, and service those of the operator.
	client, service harness.Env
	// server is the last of those that were started.
	server  *harness.Server
	started []*harness.Server

	deploying sync.Mutex
	deployed  bool
}

// A scenario has two new accounts to itself.
type scenario struct {
	name string
	run  func(t *testing.T, payer, payee *keypair.Full)
}

func TestSouk(t *testing.T) {
	w := &world{chain: connect(t)}
	together := []scenario{
		{"refusals", w.refusals}, {"recipients and a smart account", w.addresses}, {"ten copies", w.copies},
		{"stock clients", w.stockClients}, {"gateway", w.gateway}, {"prepaid", w.prepaid},
		{"upto", w.upto}, {"upto from a smart account", w.uptoFromSmartAccount}, {"upto undercut", w.uptoUndercut},
		{"payment channel", w.paymentChannel}, {"full redemption", w.fullRedemption}, {"withdrawal", w.withdrawal}, {"commands", w.commands},
	}
	// These count the RPC's calls, hold one back or kill the server.
	alone := []scenario{{"stranger", w.stranger}, {"burst", w.burst}, {"upto burst", w.uptoBurst}, {"crash", w.crash}}

	accounts := w.open(t, 1+2*len(together)+2*len(alone))
	w.treasury, accounts = accounts[0], accounts[1:]
	w.start(t)
	run := func(s scenario, keys []*keypair.Full) {
		t.Run(s.name, func(t *testing.T) { s.run(t, keys[0], keys[1]) })
	}
	// They mostly wait for ledgers, so they do not need the core each that t.Parallel would give them.
	var running sync.WaitGroup
	running.Go(func() { t.Run("dev", w.dev) })
	for i, s := range together {
		running.Go(func() { run(s, accounts[2*i:]) })
	}
	running.Wait()
	for i, s := range alone {
		run(s, accounts[2*(len(together)+i):])
	}
	t.Run("closing channel accounts", w.closeChannelAccounts)
}

func (w *world) start(t *testing.T) {
	w.relay, w.sponsor = newRelay(t, w.url), keypair.MustRandom()
	w.issue(t, nil, create(w.sponsor, "1000"))
	port, assets := harness.FreePort(), w.token+":"+symbol+":7"
	if w.usdcHolder != nil {
		assets += ",USDC"
	}
	w.client = harness.Env{
		"SOUK_URL": "http://127.0.0.1:" + port, "TESTNET_RPC_URL": w.relay.url, "TESTNET_ASSETS": assets,
		"DATA_DIR": t.TempDir(), "SOUK_AUDIT_STATE": t.TempDir(),
	}
	w.service = w.client.With(harness.Env{
		"PORT": port, "DATABASE_URL": pgtest.URL(t), "TESTNET_SPONSOR_SECRET": w.sponsor.Seed(), "DISCOVERY_ALLOW_LOOPBACK": "true",
		"PREPAID_ENABLED": "true", "PREPAID_ASSET": symbol, "PREPAID_TREASURY_SECRET": w.treasury.Seed(),
		"RECEIPT_SIGNING_SECRET": rand.Text() + rand.Text(),
		"REDEEM_AT":              fmt.Sprint(redeemAt / sandbox.Unit), "WITHDRAW_DELAY_SECONDS": fmt.Sprint(max(20, int(withdrawLedgers*w.ledgerTime().Seconds()))),
	})
	t.Cleanup(func() {
		for _, server := range w.started {
			if server.Stop(); t.Failed() {
				t.Log(server.Output())
			}
		}
	})
	w.serve(t)
}

func (w *world) serve(t *testing.T) {
	server, err := harness.Serve(w.service)
	if err != nil {
		t.Fatal(err)
	}
	w.server, w.started = server, append(w.started, server)
}

// souk runs a command, which must succeed and print the text.
func souk(t *testing.T, env harness.Env, want string, args ...string) string {
	t.Helper()
	output, err := harness.Souk(env, args...).CombinedOutput()
	if err != nil || !strings.Contains(string(output), want) {
		t.Fatalf("souk %s ended with %v, and should have printed %q:\n%s", strings.Join(args, " "), err, want, output)
	}
	return string(output)
}

func (w *world) dev(t *testing.T) {
	w.deploy(t, xdr.MustNewNativeAsset())
	souk(t, harness.Env{"PORT": harness.FreePort(), "TESTNET_RPC_URL": w.relay.url}, "paid 0.01 XLM", "dev", "--testnet", "--exit")
}

func (w *world) awaitChannelAccounts(t *testing.T) {
	// Each has locked 1 XLM of the sponsor's.
	await(t, fmt.Sprint(channels, " channel accounts"), func() bool { return w.sponsorXLM(t) <= (1000-channels)*sandbox.Unit })
}

// awaitContracts waits until Souk has deployed its contracts by itself, which it does after opening the channel accounts.
func (w *world) awaitContracts(t *testing.T) {
	t.Helper()
	w.deploying.Lock()
	defer w.deploying.Unlock()
	if w.deployed {
		return
	}
	for _, code := range []stellar.WasmHash{upto.Code, channel.Code} {
		contract := stellar.Deployment{Deployer: stellar.MustAddress(w.sponsor.Address()), Code: code}.Address(stellar.Testnet)
		await(t, "a contract", func() bool { return w.entry(t, stellar.InstanceKey(contract)) != nil })
	}
	w.catchUp(t, w.latest(t)+1)
	w.deployed = true
	t.Logf("With the contracts deployed, the sponsor has paid %s XLM in fees", stellar.FormatXLM((1000-channels)*sandbox.Unit-w.sponsorXLM(t)))
}

func (w *world) sponsorXLM(t *testing.T) int64 {
	return int64(w.entry(t, accountKey(w.sponsor)).Data.Account.Balance)
}

func (w *world) closeChannelAccounts(t *testing.T) {
	w.awaitContracts(t)
	w.server.Stop()
	before := w.sponsorXLM(t)
	souk(t, w.service, "", "channels", "close", "--all")
	w.catchUp(t, w.latest(t))
	// The difference is the fees of closing them.
	if returned := w.sponsorXLM(t) - before; returned > channels*sandbox.Unit || returned < (channels-1)*sandbox.Unit {
		t.Errorf("closing %d channel accounts returned %d stroops", channels, returned)
	}
}
