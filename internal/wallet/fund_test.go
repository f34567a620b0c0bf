package wallet

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/stellar"
)

func TestFundOnTheSandboxCanBeRepeated(t *testing.T) {
	t.Parallel()
	net, key := sandboxtest.Start(t), keypair.MustRandom()
	for _, want := range []int64{100 * sandbox.Unit, 200 * sandbox.Unit} {
		if balance, err := Fund(t.Context(), key, chainOf(t, stellar.Testnet, net.URL)); err != nil || balance.Int64() != want {
			t.Fatalf("got %v, %v, want %d", balance, err, want)
		}
	}
	if sent := net.Stats().Calls["sendTransaction"]; sent != 1 {
		t.Errorf("sent %d transactions", sent)
	}
}

func TestFundWithNoFaucetLeavesAnEmptyTrustline(t *testing.T) {
	t.Parallel()
	net := sandboxtest.Start(t)
	routes := http.NewServeMux()
	routes.Handle("/", net)
	routes.Handle("/faucet", http.NotFoundHandler())
	server := httptest.NewServer(routes)
	defer server.Close()
	if balance, err := Fund(t.Context(), keypair.MustRandom(), chainOf(t, stellar.Testnet, server.URL)); err != nil || balance.Sign() != 0 {
		t.Errorf("got %v, %v", balance, err)
	}
}

func TestFundOnPubnetWaitsForXLM(t *testing.T) {
	t.Parallel()
	net, key := sandboxtest.Start(t, sandboxtest.Pubnet), keypair.MustRandom()
	chain := chainOf(t, stellar.Pubnet, net.URL)
	if _, err := Fund(t.Context(), key, chain); !errors.Is(err, ErrNeedsXLM) || net.Account(key.Address()) != nil {
		t.Fatalf("with no account: got %v", err)
	}
	net.Fund(key.Address())
	// An account's reserve is 1 XLM, and a trustline adds a half.
	for _, xlm := range []xdr.Int64{10 * tenth, 12 * tenth, 16 * tenth} {
		net.EditAccount(key.Address(), func(account *xdr.AccountEntry) { account.Balance = xlm })
		balance, err := Fund(t.Context(), key, chain)
		if enough := xlm > 15*tenth; !enough && !errors.Is(err, ErrNeedsXLM) || enough && (err != nil || balance.Sign() != 0) {
			t.Errorf("with %d stroops: got %v, %v", xlm, balance, err)
		}
	}
}
