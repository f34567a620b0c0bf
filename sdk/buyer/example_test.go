package buyer_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"

	"github.com/go-json-experiment/json"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// Any HTTP client can pay, with a buyer as its transport.
func Example() {
	shop := startShop() // a seller and a funded key, on a network in memory
	defer shop.Close()

	rpc, err := stellarrpc.New(stellar.Testnet.Passphrase, shop.RPCURL)
	if err != nil {
		log.Panic(err)
	}
	client := &http.Client{Transport: &buyer.Buyer{
		Signer: buyer.KeySigner{Key: shop.BuyerKey},
		Chains: []buyer.Chain{{Network: stellar.Testnet, RPC: rpc, Assets: []stellar.Asset{stellar.Testnet.DefaultAsset()}}},
		Max:    "0.1",
	}}

	resp, err := client.Get(shop.URL + "/weather?city=Oslo")
	if err != nil {
		log.Panic(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(resp.Status, string(body))
	// Output: 200 OK Rain in Oslo
}

// Pay calls an MCP tool, and finds the payment on the chain.
func ExampleBuyer_Pay_tool() {
	shop := startShop()
	defer shop.Close()

	rpc, err := stellarrpc.New(stellar.Testnet.Passphrase, shop.RPCURL)
	if err != nil {
		log.Panic(err)
	}
	payer := &buyer.Buyer{
		Signer: buyer.KeySigner{Key: shop.BuyerKey},
		Chains: []buyer.Chain{{Network: stellar.Testnet, RPC: rpc, Assets: []stellar.Asset{stellar.Testnet.DefaultAsset()}}},
		Max:    "0.1",
	}

	request := buyer.Request{URL: shop.URL + "/mcp", Tool: &buyer.Tool{Name: "weather"}, Body: []byte(`{"city":"Oslo"}`)}
	purchase, err := payer.Pay(context.Background(), request)
	if err != nil {
		log.Panic(err) // It says what became of the money.
	}
	var result mcp.CallToolResult
	if err := json.Unmarshal(purchase.Response.Body, &result); err != nil {
		log.Panic(err)
	}
	fmt.Println(result.Content[0].(*mcp.TextContent).Text)
	fmt.Println(purchase.Offer.Price, "paid:", purchase.Paid())
	// Output:
	// Rain in Oslo
	// 0.01 USDC paid: true
}

// A refusal names the rule that the seller's terms broke. Nothing is signed.
func ExampleBuyer_Pay_refused() {
	shop := startShop()
	defer shop.Close()

	payer := &buyer.Buyer{
		Chains: []buyer.Chain{{Network: stellar.Testnet, Assets: []stellar.Asset{stellar.Testnet.DefaultAsset()}}},
		Max:    "0.001",
	}
	if _, err := payer.Pay(context.Background(), buyer.Request{URL: shop.URL + "/weather"}); errors.Is(err, buyer.ErrPrice) {
		fmt.Println(err)
	}
	// Output: the price is above the limit: it is 0.01 USDC, and the limit 0.001 USDC
}
