// Package prepaiddemo is the prepaid part of souk dev: a buyer deposits, pays a sample agent and a
// sample tool, and their seller withdraws. It meets the service only through its public routes.
package prepaiddemo

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/demo"
	"github.com/souk402/souk/internal/gateway"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/prepaid/a2a"
	"github.com/souk402/souk/internal/prepaid/a2agateway"
	"github.com/souk402/souk/internal/prepaid/mcpbilling"
	"github.com/souk402/souk/internal/prepaid/prepaidclient"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/httpclient"
)

// Show prints the four steps as they succeed. It returns the URL of the sample
// agent, which stays open until ctx ends. Its gateway keeps its tables in the given database.
func Show(ctx context.Context, m *demo.Market, databaseURL string) (string, error) {
	fmt.Fprintln(m.Out, "\nWith a prepaid balance, the buyer pays on chain once and then spends in milliseconds:")
	seller := *m.Buyer
	seller.Signer = buyer.KeySigner{Key: keypair.MustRandom()}
	if err := m.Open(ctx, seller.Signer.Address()); err != nil {
		return "", err
	}
	buying, buyerErr := prepaidclient.SignIn(ctx, m.URL, m.Buyer)
	selling, sellerErr := prepaidclient.SignIn(ctx, m.URL, &seller)
	if err := cmp.Or(buyerErr, sellerErr); err != nil {
		return "", err
	}
	deposit, err := buying.Deposit(ctx, "5")
	if err != nil {
		return "", err
	}
	fmt.Fprintf(m.Out, "  Deposit: %s %s credited, transaction %.12s…\n", deposit.Amount, deposit.Currency, deposit.Transaction)

	agentURL, err := openAgent(ctx, m.URL, selling.Book.DID(seller.Signer.Address()), databaseURL)
	if err != nil {
		return "", err
	}
	started := time.Now()
	hire, err := buying.Hire(ctx, prepaidclient.Order{AgentURL: agentURL, Text: "hello, souk", Patience: time.Minute})
	if err != nil {
		return "", err
	}
	fmt.Fprintf(m.Out, "  A2A call: the agent said %q; token settled for %s, %d ms in all\n", hire.Text, hire.Price, time.Since(started).Milliseconds())

	if err := openTool(ctx, selling); err != nil {
		return "", err
	}
	if err := callTool(ctx, m, buying); err != nil {
		return "", err
	}

	earned, err := selling.Summary(ctx)
	if err != nil {
		return "", err
	}
	withdrawal, err := selling.Withdraw(ctx, earned.Available)
	if err != nil {
		return "", err
	}
	fmt.Fprintf(m.Out, "  Withdrawal: the seller's %s %s paid on chain, transaction %.12s…\n", withdrawal.Amount, withdrawal.Currency, withdrawal.Transaction)
	return agentURL, nil
}

// shout is an A2A agent that answers a message in capitals.
func shout(c *gin.Context) {
	var request struct {
		ID     jsontext.Value `json:"id"`
		Params struct {
			Message struct {
				Parts []struct {
					Text string `json:"text"`
				} `json:"parts"`
			} `json:"message"`
		} `json:"params"`
	}
	if err := httpapi.ReadJSON(c, &request); err != nil {
		httpapi.Fail(c, err)
		return
	}
	parts := request.Params.Message.Parts
	for i := range parts {
		parts[i].Text = strings.ToUpper(parts[i].Text)
	}
	message := gin.H{"messageId": rand.Text(), "role": "ROLE_AGENT", "parts": parts}
	httpapi.JSON(c, http.StatusOK, gin.H{"jsonrpc": "2.0", "id": request.ID, "result": gin.H{"message": message}})
}

func openAgent(ctx context.Context, registry, did, databaseURL string) (string, error) {
	origin, err := demo.Host(ctx, func(origin string) http.Handler {
		router := httpapi.NewRouter()
		router.POST("/", shout)
		router.GET(a2a.AgentCardPath, func(c *gin.Context) {
			httpapi.JSON(c, http.StatusOK, gin.H{
				"name": "Town Crier", "description": "Repeats a message, louder.", "version": "1",
				"supportedInterfaces": []gin.H{{"url": origin, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}},
				"capabilities":        gin.H{}, "skills": []gin.H{}, "defaultInputModes": []string{"text/plain"}, "defaultOutputModes": []string{"text/plain"},
				"pricing": gin.H{"base_rate": "0.01", "currency": "USDC", "payment_required": true},
			})
		})
		return router
	})
	if err != nil {
		return "", err
	}
	card, cardErr := prepaidclient.ReadCard(ctx, http.DefaultClient, origin)
	upstream, urlErr := url.Parse(origin)
	if err := cmp.Or(cardErr, urlErr); err != nil {
		return "", err
	}
	pool, err := gateway.OpenSchema(ctx, databaseURL, 2)
	if err != nil {
		return "", err
	}
	context.AfterFunc(ctx, pool.Close)
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	paid, err := a2agateway.New(ctx, a2agateway.Config{
		Upstream: upstream, Card: card, PublicURL: "http://" + listener.Addr().String(), DID: did,
		Registries: []string{registry}, MaxUnpaid: 10, Pool: pool,
	})
	if err != nil {
		return "", cmp.Or(err, listener.Close())
	}
	go func() { _ = paid.Serve(ctx, listener) }()
	return paid.PublicURL, nil
}

type passage struct {
	Text string `json:"text"`
}

type tally struct {
	Words int `json:"words"`
}

func openTool(ctx context.Context, seller *prepaidclient.Wallet) error {
	server := mcp.NewServer(&mcp.Implementation{Name: "Scribe", Version: "1"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "count_words"}, func(_ context.Context, _ *mcp.CallToolRequest, in passage) (*mcp.CallToolResult, tally, error) {
		return nil, tally{len(strings.Fields(in.Text))}, nil
	})
	origin, err := demo.Host(ctx, func(string) http.Handler {
		return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil)
	})
	if err != nil {
		return err
	}
	provider := gin.H{"name": "Scribe", "endpoint_url": origin, "default_price_cents": 0.05}
	if err := seller.Do(ctx, http.MethodPut, mcpbilling.Path+"/provider", provider, nil); err != nil {
		return err
	}
	return seller.Do(ctx, http.MethodPut, mcpbilling.Path+"/tools/count_words", gin.H{"description": "Counts the words in a text."}, nil)
}

func callTool(ctx context.Context, m *demo.Market, buyer *prepaidclient.Wallet) error {
	key, err := buyer.NewKey(ctx, "consumer")
	if err != nil {
		return err
	}
	consumer := httpclient.API{URL: m.URL, HTTP: buyer.HTTP, Bearer: key.Secret}
	var answer mcpbilling.Envelope
	if err := consumer.Do(ctx, http.MethodPost, mcpbilling.ProxyPath, gin.H{"tool_name": "count_words", "input": passage{"pay once, call often"}}, &answer); err != nil {
		return err
	}
	var checked struct {
		Verification mcpbilling.Verdict `json:"verification"`
	}
	if err := consumer.Do(ctx, http.MethodPost, mcpbilling.VerifyPath, answer.Meta.Receipt, &checked); err != nil {
		return err
	}
	if !checked.Verification.Valid {
		return fmt.Errorf("the receipt does not verify: %s", checked.Verification.Reason)
	}
	fmt.Fprintf(m.Out, "  MCP call: %s cost %s; receipt %s verified\n", answer.Meta.Tool, answer.Meta.CostText, answer.Meta.Receipt.ID)
	return nil
}
