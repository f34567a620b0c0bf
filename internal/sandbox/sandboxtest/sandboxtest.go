// Package sandboxtest gives a test its own sandbox network on a loopback port.
package sandboxtest

import (
	"cmp"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/network"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/scval"
	"github.com/souk402/souk/internal/sandbox/soroban"
)

// A Sandbox is a network that is being served until its test ends.
type Sandbox struct {
	*sandbox.Network
	// URL is the RPC's, over plain HTTP.
	URL string

	t testing.TB
}

// An Option changes the default: testnet, closing a ledger every 200 ms.
type Option func(*sandbox.Config)

// Manual closes ledgers only on CloseLedger.
func Manual(config *sandbox.Config) { config.LedgerTime = 0 }

// Pubnet uses pubnet's passphrase, USDC and rents.
func Pubnet(config *sandbox.Config) { config.Passphrase = network.PublicNetworkPassphrase }

// LedgerTime closes a ledger this often.
func LedgerTime(interval time.Duration) Option {
	return func(config *sandbox.Config) { config.LedgerTime = interval }
}

// Start serves a new network.
func Start(t testing.TB, options ...Option) *Sandbox {
	t.Helper()
	config := sandbox.Config{LedgerTime: 200 * time.Millisecond}
	for _, option := range options {
		option(&config)
	}
	s := Serve(t, config)
	var running sync.WaitGroup
	ctx := t.Context() // A fuzz test panics if this is called once its target has begun.
	running.Go(func() { s.Run(ctx) })
	t.Cleanup(running.Wait)
	return s
}

// Serve is Start for a test that closes the ledgers itself, at the pace that config claims.
func Serve(t testing.TB, config sandbox.Config) *Sandbox {
	t.Helper()
	s := &Sandbox{Network: sandbox.New(config), t: t}
	s.URL = s.serve(s.Node, "")
	return s
}

func (s *Sandbox) serve(node *sandbox.Node, certificateFile string) string {
	s.t.Helper()
	server, err := node.Listen(s.t.Context(), "127.0.0.1:0", certificateFile)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(server.Close)
	return server.URL
}

// AddNode serves another endpoint of the same network, with its own faults, lag and counters.
func (s *Sandbox) AddNode() (node *sandbox.Node, url string) {
	node = s.NewNode()
	return node, s.serve(node, "")
}

// TLS serves another endpoint over HTTPS, and names the file with its certificate.
func (s *Sandbox) TLS() (url, certificateFile string) {
	certificateFile = filepath.Join(s.t.TempDir(), "sandbox.pem")
	return s.serve(s.NewNode(), certificateFile), certificateFile
}

// NewAccount returns a funded account with a USDC trustline and this many base units on it.
func (s *Sandbox) NewAccount(usdc int64) *keypair.Full {
	key := keypair.MustRandom()
	s.Mint(s.USDC(), key.Address(), usdc)
	return key
}

// A Payment describes what a buyer signs. Only Payer, To and Amount are needed.
type Payment struct {
	Payer *keypair.Full
	// To is a G, C or M address.
	To     string
	Amount int64
	// Token defaults to USDC.
	Token string
	// From defaults to the payer's account. Set it for a smart or multisig account.
	From string
	// Cosigners sign beside the payer.
	Cosigners []*keypair.Full
	// Nonce defaults to a random one.
	Nonce int64
	// Expiry is the last ledger it can land in. It defaults to 60 from now, as a stock buyer's does.
	Expiry uint32
	// V2 signs ADDRESS_V2 credentials.
	V2 bool
}

// Envelope signs a payment, and wraps it as a stock buyer does.
func (s *Sandbox) Envelope(p Payment) xdr.TransactionEnvelope {
	from := scval.MustAddress(cmp.Or(p.From, p.Payer.Address()))
	call := soroban.Transfer(scval.MustAddress(cmp.Or(p.Token, s.USDC())), from, scval.MustAddress(p.To), scval.Amount(p.Amount))
	entry := soroban.Authorization{
		Address: from, Call: call, Nonce: cmp.Or(p.Nonce, rand.Int64()), Expiry: cmp.Or(p.Expiry, s.Latest().Sequence+60), V2: p.V2,
	}.Sign(s.Passphrase(), append(p.Cosigners, p.Payer)...)
	return s.Sign(xdr.Transaction{
		SourceAccount: xdr.MuxedAccount{Ed25519: &xdr.Uint256{}}, Fee: 100, SeqNum: 1,
		Operations: []xdr.Operation{soroban.Operation(call, entry)},
	})
}

// Pay is Envelope in base64: the `transaction` of an x402 payload.
func (s *Sandbox) Pay(p Payment) string { return ledger.Base64(new(s.Envelope(p))) }
