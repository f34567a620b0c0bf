package buyer

import (
	"context"
	"crypto/ed25519"
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// A remoteSigner stands for a key management service: the buyer sees only what it signs.
type remoteSigner struct {
	address string
	key     ed25519.PrivateKey
	err     error
}

func (s remoteSigner) Address() string { return s.address }

func (s remoteSigner) SignAuthorization(_ context.Context, network stellar.Network, entry xdr.SorobanAuthorizationEntry) (xdr.ScVal, error) {
	payload, err := network.SignaturePayload(entry)
	signatures := map[[32]byte][]byte{[32]byte(s.key.Public().(ed25519.PublicKey)): ed25519.Sign(s.key, payload[:])}
	return stellar.AccountSignature(signatures), errors.Join(err, s.err)
}

func TestAnySignerCanPay(t *testing.T) {
	d := newDeal(t, stellar.Testnet)
	public, private, _ := ed25519.GenerateKey(nil)
	owner, key := stellar.AccountAddress([32]byte(public)).String(), keypair.MustRandom()
	for name, signer := range map[string]Signer{
		"a smart account with a remote key":    remoteSigner{address: d.NewSmartAccount(owner), key: private},
		"a key that signs for another address": KeySigner{Key: key, Account: d.NewSmartAccount(key.Address())},
	} {
		d.Signer = signer
		d.Mint(d.USDC(), signer.Address(), 100_001)
		purchase, err := d.buyFrom(func(_ http.ResponseWriter, payload x402.Payload) { d.settle(payload) })
		if err != nil || !purchase.Paid() || d.Balance(d.USDC(), signer.Address()) != 1 {
			t.Errorf("%s: got %+v, %v", name, purchase, err)
		}
	}
}

func TestNothingIsSentWithoutAWorkingSigner(t *testing.T) {
	d := newDeal(t, stellar.Testnet)
	_, private, _ := ed25519.GenerateKey(nil)
	for says, signer := range map[string]Signer{
		"there is no key":      nil,
		"not a G or C address": remoteSigner{address: stellar.MuxedAddress([32]byte{1}, 2).String()},
		"access denied":        remoteSigner{address: d.Signer.Address(), key: private, err: errors.New("access denied")},
	} {
		d.Signer = signer
		if purchase, err := d.buyFrom(nil); purchase != nil || err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %+v, %v, want %q", purchase, err, says)
		}
	}
}
