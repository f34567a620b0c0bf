package demo

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/prepaid/a2agateway"
	"github.com/souk402/souk/internal/prepaid/mcpbilling"
	"github.com/souk402/souk/internal/prepaid/prepaidclient"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/httpclient"
)

// ShowPrepaid has the buyer deposit and pay a sample agent and a sample tool, whose seller then
// withdraws. It returns the URL of the agent, which stays open until ctx ends.
func (m *Market) ShowPrepaid(ctx context.Context) (string, error) {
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

	agentURL, err := m.openAgent(ctx, selling.Book.DID(seller.Signer.Address()))
	if err != nil {
		return "", err
	}
	started := time.Now()
	hire, err := buying.Hire(ctx, prepaidclient.Order{AgentURL: agentURL, Text: "hello, souk", Timeout: time.Minute})
	if err != nil {
		return "", err
	}
	fmt.Fprintf(m.Out, "  A2A call: the agent said %q; token settled for %s, %d ms in all\n", hire.Text, hire.Price, time.Since(started).Milliseconds())

	if err := openTool(ctx, selling); err != nil {
		return "", err
	}
	if err := m.callTool(ctx, buying); err != nil {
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

func (m *Market) openAgent(ctx context.Context, did string) (string, error) {
	router := httpapi.NewRouter()
	router.POST("/", shout)
	agent, agentErr := host(ctx, router)
	listener, origin, listenErr := listen(ctx)
	if err := cmp.Or(agentErr, listenErr); err != nil {
		return "", err
	}
	cfg := a2agateway.Config{PublicURL: origin, DID: did, Registries: []string{m.URL}, MaxUnpaid: 10, Pool: m.GatewayPool}
	cfg.Upstream, _ = url.Parse(agent) // host made it
	if err := json.Unmarshal(fmt.Appendf(nil, agentCard, agent), &cfg.Card); err != nil {
		return "", err
	}
	paid, err := a2agateway.New(ctx, cfg)
	if err == nil {
		m.Group.Go(func() error { return paid.Serve(ctx, listener) })
	}
	return origin, err
}

const agentCard = `{
	"name": "Town Crier", "description": "Repeats a message, louder.", "version": "1",
	"supportedInterfaces": [{"url": %q, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
	"capabilities": {}, "skills": [], "defaultInputModes": ["text/plain"], "defaultOutputModes": ["text/plain"],
	"pricing": {"base_rate": "0.01", "currency": "USDC", "payment_required": true}
}`

type passage struct {
	Text string `json:"text"`
}

type wordCount struct {
	Words int `json:"words"`
}

func openTool(ctx context.Context, seller *prepaidclient.Wallet) error {
	server := mcp.NewServer(&mcp.Implementation{Name: "Scribe", Version: "1"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "count_words"}, func(_ context.Context, _ *mcp.CallToolRequest, in passage) (*mcp.CallToolResult, wordCount, error) {
		return nil, wordCount{len(strings.Fields(in.Text))}, nil
	})
	origin, err := host(ctx, mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))
	if err != nil {
		return err
	}
	provider := gin.H{"name": "Scribe", "endpoint_url": origin, "default_price_cents": 0.05}
	if err := seller.Do(ctx, http.MethodPut, mcpbilling.Path+"/provider", provider, nil); err != nil {
		return err
	}
	return seller.Do(ctx, http.MethodPut, mcpbilling.Path+"/tools/count_words", gin.H{"description": "Counts the words in a text."}, nil)
}

func (m *Market) callTool(ctx context.Context, buyer *prepaidclient.Wallet) error {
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
