package buyer_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/go-json-experiment/json"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/sdk/x402/x402mcp"
)

// A shop is the examples' seller. It sells the weather at /weather and as a tool at /mcp, and settles by hand.
type shop struct {
	*httptest.Server
	RPCURL   string
	BuyerKey *keypair.Full
}

func startShop() shop {
	network, buyerKey, payTo := sandbox.New(sandbox.Config{}), keypair.MustRandom(), keypair.MustRandom().Address()
	network.Mint(network.USDC(), buyerKey.Address(), sandbox.Unit)
	network.Mint(network.USDC(), payTo, 0)
	demand := x402.PaymentRequired{Version: x402.Version, Accepts: []x402.Requirements{{
		Scheme: x402.SchemeExact, Network: stellar.Testnet.ID, Asset: network.USDC(), PayTo: payTo,
		Amount: "100000", MaxTimeoutSeconds: 60, Extra: x402.SponsoredFees(),
	}}}
	settle := func(payload x402.Payload) bool {
		var envelope xdr.TransactionEnvelope
		if xdr.SafeUnmarshalBase64(payload.Transaction(), &envelope) != nil {
			return false
		}
		_, err := network.Land(envelope)
		network.CloseLedger()
		return err == nil
	}

	tools := mcp.NewServer(&mcp.Implementation{Name: "shop"}, nil)
	mcp.AddTool(tools, &mcp.Tool{Name: "weather"}, func(_ context.Context, call *mcp.CallToolRequest, in map[string]string) (*mcp.CallToolResult, any, error) {
		var payload x402.Payload
		if sent, _ := json.Marshal(call.Params.Meta[x402mcp.MetaPayment]); json.Unmarshal(sent, &payload) == nil && settle(payload) {
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "Rain in " + in["city"]}}}, nil, nil
		}
		text, err := json.Marshal(demand)
		return &mcp.CallToolResult{IsError: true, Content: []mcp.Content{&mcp.TextContent{Text: string(text)}}}, nil, err
	})

	routes := http.NewServeMux()
	routes.Handle("/rpc", network)
	routes.Handle("/mcp", mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return tools }, nil))
	routes.HandleFunc("/weather", func(w http.ResponseWriter, r *http.Request) {
		var payload x402.Payload
		if x402.DecodeHeader(r.Header.Get(x402.HeaderPaymentSignature), &payload) == nil && settle(payload) {
			fmt.Fprint(w, "Rain in ", r.FormValue("city"))
			return
		}
		header, _ := x402.EncodeHeader(demand)
		w.Header().Set(x402.HeaderPaymentRequired, header)
		w.WriteHeader(http.StatusPaymentRequired)
	})
	server := httptest.NewServer(routes)
	return shop{server, server.URL + "/rpc", buyerKey}
}
