// Package agent is the MCP server through which a model searches a Bazaar, and pays from a wallet.
//
// The model is not trusted with money: it names a listing and an input, and nothing else. The payee and price
// come from the listing, and the limits from the wallet, which no tool changes. Sellers are not trusted with
// the model: all of their text sits under a key named "untrusted".
package agent

import (
	"context"
	stdjson "encoding/json"
	"errors"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk402/souk/internal/listed"
	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/internal/platform/schemacheck"
	"github.com/souk402/souk/internal/platform/untrusted"
	"github.com/souk402/souk/internal/wallet"
	"github.com/souk402/souk/sdk/bazaar"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/httpclient"
	"github.com/souk402/souk/sdk/stellar"
)

const (
	maxResponseMiB = 64
	// sellerTimeout is as long as stock sellers may take.
	sellerTimeout = 3 * time.Minute
	// rememberedListings is more than a model's context holds.
	rememberedListings = 2048
)

// Config is what a server is made of.
type Config struct {
	BazaarURL string
	Chains    []buyer.Chain
	Wallet    *wallet.Wallet
	// Signer is called for each payment, so that the owner can make a wallet while the server runs.
	Signer func() (buyer.KeySigner, error)
	// DataDir holds unfinished payments and jobs, and saved responses.
	DataDir string
	Version string
}

type server struct {
	Config
	lifetime context.Context // ends when the server is told to stop
	bazaar   bazaar.Client
	sellers  *http.Client
	schemas  *schemacheck.Checker
	// local is set if the Bazaar is on this machine. Only then may its sellers be.
	local bool
	// shown holds each listing as the model last saw it, by id. Those are the terms that it agreed to.
	shown *lru.Cache[string, listed.Resource]

	mu      sync.Mutex
	running map[*runningCall]bool
}

// Serve answers one client until it leaves or ctx ends. It does no I/O of its own until a tool is called.
func Serve(ctx context.Context, config Config, transport mcp.Transport) error {
	bazaarURL, err := url.Parse(config.BazaarURL)
	if err != nil {
		return err
	}
	s := &server{
		Config: config, lifetime: ctx, bazaar: bazaar.Client{URL: config.BazaarURL}, schemas: schemacheck.New(),
		local: httpclient.IsLoopback(bazaarURL), running: map[*runningCall]bool{},
	}
	defer s.schemas.Close()
	s.shown, _ = lru.New[string, listed.Resource](rememberedListings) // It fails only on a size below 1.
	s.sellers = outbound.NewClient(outbound.Config{
		Policy: outbound.Policy{AllowLoopback: s.local}, Timeout: sellerTimeout, ConnectTimeout: 10 * time.Second, MaxBodyBytes: maxResponseMiB << 20,
	})

	tools := mcp.NewServer(&mcp.Implementation{Name: "souk", Title: "Souk", Version: config.Version}, &mcp.ServerOptions{
		Instructions: "Finds, pays for and calls HTTP APIs and MCP tools, within limits that the wallet's owner has set. " +
			"Use search, then describe, then call. " + untrusted.Notice,
		Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{}},
	})
	readOnly := &mcp.ToolAnnotations{ReadOnlyHint: true}
	addTool(tools, s.search, "search", readOnly,
		"Search for paid APIs and tools by what they do. It costs nothing. Queries work best in English. results holds the close matches, and is empty if there is none, "+
			"though with partialResults other words may find more. weakResults may be unrelated: read one before paying for it. "+
			"trust is domain_verified (the host vouches for the payee), origin_verified (the resource itself states these terms) or settled (only a buyer has).")
	addTool(tools, s.describe, "describe", readOnly,
		"Show a listing's price, the schema of its input and an example. It costs nothing.")
	addTool(tools, s.call, "call", &mcp.ToolAnnotations{OpenWorldHint: new(true)},
		"Pay for a listing and call it. This spends money: at most the listing's price, and only to its payee. A price that says \"up to\" is a ceiling, and the answer says what was charged. Only the input that you give is sent, never the example. "+
			"If the answer says that the call is unfinished, call again with the same arguments: that resumes it, and does not pay twice.")
	addTool(tools, s.showWallet, "wallet", readOnly,
		"Show the wallet's address, balance and limits, and what is left of the limit for any 24 hours. Only its owner can change the limits.")
	return tools.Run(ctx, transport)
}

// An answer is what a tool returns. Value becomes JSON, both as text and as structured content.
type answer struct {
	value  any
	failed bool
	images []mcp.Content
}

// A failure is the answer of a tool that could not do its work.
type failure struct {
	Error     string `json:"error"`
	Untrusted struct {
		Error string `json:"error"` // the cause, if it may quote a seller or a Bazaar
	} `json:"untrusted,omitzero"`
}

func fail(what string, cause error) answer {
	f := failure{Error: what}
	if mistake, ok := errors.AsType[listed.Mistake](cause); ok {
		f.Error += " The cause: " + string(mistake) + "."
	} else if cause != nil {
		f.Untrusted.Error = cause.Error()
	}
	return answer{value: f, failed: true}
}

// addTool derives the tool's input schema from In.
func addTool[In any](tools *mcp.Server, run func(context.Context, In, jsontext.Value) answer, name string, hints *mcp.ToolAnnotations, description string) {
	tool := &mcp.Tool{Name: name, Description: description + " " + untrusted.Notice, Annotations: hints}
	mcp.AddTool(tools, tool, func(ctx context.Context, request *mcp.CallToolRequest, in In) (*mcp.CallToolResult, any, error) {
		a := run(ctx, in, jsontext.Value(request.Params.Arguments))
		data, err := json.Marshal(a.value, json.Deterministic(true), jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))
		if err != nil {
			return nil, nil, err
		}
		text := untrusted.Visible(string(data))
		return &mcp.CallToolResult{
			Content: append([]mcp.Content{&mcp.TextContent{Text: text}}, a.images...), StructuredContent: stdjson.RawMessage(text), IsError: a.failed,
		}, nil, nil
	})
}

const makeWallet = "The wallet cannot be used. If there is none, its owner can make one with `souk wallet new` and `souk wallet fund`."

func (s *server) showWallet(ctx context.Context, _ struct{}, _ jsontext.Value) answer {
	signer, err := s.Signer()
	if err != nil {
		return fail(makeWallet, err)
	}
	overview, err := s.Wallet.Overview(ctx, stellar.MustAddress(signer.Address()), s.Chains)
	if err != nil {
		return fail(makeWallet, err)
	}
	for i := range overview.Channels {
		overview.Channels[i].Resource = "" // It may be a seller's text.
	}
	return answer{value: overview}
}
