package treasury

import (
	"testing"

	"github.com/souk402/souk/internal/prepaid/prepaidapi"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// A redemption names the settling account as its payer, so that account would get the balance.
func TestAPaymentChannelCannotPayTheTreasury(t *testing.T) {
	book := prepaidapi.Book{Network: stellar.Testnet, Asset: stellar.Testnet.DefaultAsset(), Treasury: stellar.AccountAddress([32]byte{1})}
	var follower DepositFollower
	follower.book.Store(&book)
	for scheme, refused := range map[string]bool{x402.SchemeExact: false, x402.SchemeBatch: true} {
		terms := x402.Requirements{Scheme: scheme, Network: book.Network.ID, Asset: book.Asset.Contract, PayTo: book.Treasury.String()}
		if err := follower.Screen(terms, stellar.AccountAddress([32]byte{2})); (err != nil) != refused {
			t.Errorf("%s: got %v", scheme, err)
		}
	}
}
