package buyer_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/sdk/bazaar"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

func Example() {
	ctx := context.Background()
	found, err := bazaar.Client{URL: "https://souk.example.com"}.Search(ctx, "weather forecast", bazaar.Query{Type: bazaar.TypeHTTP})
	if err != nil || len(found.Resources) == 0 {
		log.Fatal("nothing was found: ", err)
	}
	item := found.Resources[0]

	rpc, err := stellarrpc.New(stellar.Testnet.Passphrase, "https://soroban-testnet.stellar.org")
	if err != nil {
		log.Fatal(err)
	}
	payer := buyer.Buyer{
		Signer: buyer.KeySigner{Key: keypair.MustParseFull(os.Getenv("SOUK_PAYER_SECRET"))},
		Chains: []buyer.Chain{{Network: stellar.Testnet, RPC: rpc, Assets: []stellar.Asset{stellar.Testnet.DefaultAsset()}}},
		Max:    "0.1",
		Listed: item.Accepts,
	}
	purchase, err := payer.Pay(ctx, buyer.Request{Method: item.Souk.Method, URL: item.Resource + "?city=Oslo"})
	if err != nil {
		log.Fatal(err) // It says what became of the money.
	}
	fmt.Printf("%s\n%s\n", purchase.Summary(), purchase.Response.Body)
}
