package market

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// An Object is a JSON object.
type Object = map[string]any

// JSON encodes a value that a test wrote, and so is known to encode.
func JSON(v any) jsontext.Value {
	data, err := json.Marshal(v, json.Deterministic(true))
	if err != nil {
		panic(err)
	}
	return data
}

// Account returns a new G address.
func Account() string {
	var key [32]byte
	_, _ = rand.Read(key[:])
	return stellar.AccountAddress(key).String()
}

// Option returns a way to pay 0.01 USDC on testnet.
func Option(payTo string) x402.Requirements {
	return x402.Requirements{
		Scheme: x402.SchemeExact, Network: stellar.Testnet.ID, Asset: stellar.Testnet.USDC, PayTo: payTo,
		Amount: "100000", MaxTimeoutSeconds: 60, Extra: x402.SponsoredFees(),
	}
}

// Goods are what a seller's 402 says, and so what an honest buyer echoes. As a handler they answer that 402.
type Goods struct {
	Resource Object
	Accepts  []x402.Requirements
	// Input is info.input, and Bazaar the extension around it.
	Input, Bazaar, Extensions Object
}

// NewGoods returns a GET resource.
func NewGoods(url, payTo string) *Goods {
	g := &Goods{
		Resource: Object{"url": url, "description": "Current weather", "mimeType": ""},
		Accepts:  []x402.Requirements{Option(payTo)},
		Input:    Object{"type": "http", "method": "GET"},
	}
	g.Bazaar = Object{"info": Object{"input": g.Input}, "schema": Object{"type": "object", "required": []string{"input"}}}
	g.Extensions = Object{"bazaar": g.Bazaar}
	return g
}

// NewTool returns an MCP tool.
func NewTool(url, name, payTo string) *Goods {
	return NewGoods(url, payTo).With(func(g *Goods) {
		delete(g.Input, "method")
		g.Input["type"], g.Input["toolName"], g.Input["inputSchema"] = "mcp", name, Object{"type": "object"}
	})
}

// With returns a changed copy.
func (g *Goods) With(change func(*Goods)) *Goods {
	clone := &Goods{Accepts: slices.Clone(g.Accepts)}
	_ = json.Unmarshal(JSON(g.Resource), &clone.Resource)
	_ = json.Unmarshal(JSON(g.Extensions), &clone.Extensions)
	clone.Bazaar = clone.Extensions["bazaar"].(Object)
	clone.Input = clone.Bazaar["info"].(Object)["input"].(Object)
	change(clone)
	return clone
}

// PaidTo returns a copy with one option for each payee.
func (g *Goods) PaidTo(payees ...string) *Goods {
	return g.With(func(g *Goods) {
		g.Accepts = nil
		for _, payTo := range payees {
			g.Accepts = append(g.Accepts, Option(payTo))
		}
	})
}

// Described returns a copy with another description.
func (g *Goods) Described(description string) *Goods {
	return g.With(func(g *Goods) { g.Resource["description"] = description })
}

// URL is resource.url.
func (g *Goods) URL() string { return fmt.Sprint(g.Resource["url"]) }

// Demand is the payment demand.
func (g *Goods) Demand() Object {
	return Object{"x402Version": x402.Version, "resource": g.Resource, "accepts": g.Accepts, "extensions": g.Extensions}
}

func (g *Goods) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	header, _ := x402.EncodeHeader(JSON(g.Demand()))
	w.Header().Set(x402.HeaderPaymentRequired, header)
	w.WriteHeader(http.StatusPaymentRequired)
}

// A Status is a handler that answers only that.
type Status int

func (s Status) ServeHTTP(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(int(s)) }

// Text is a handler that answers 200 with a body.
type Text string

func (t Text) ServeHTTP(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, string(t)) }

// A Host is a seller's server. A path it was not given answers 404.
type Host struct {
	Name string

	mu     sync.Mutex
	routes map[string]http.Handler
	seen   []Request
}

// A Request is one that a Host received.
type Request struct {
	*http.Request
	Body string
}

// URL returns the https URL of a path.
func (h *Host) URL(path string) string { return "https://" + h.Name + path }

// Set replaces the handler of a path.
func (h *Host) Set(path string, handler http.Handler) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.routes[path] = handler
}

// Sell serves new goods at a path.
func (h *Host) Sell(path, payTo string) *Goods {
	goods := NewGoods(h.URL(path), payTo)
	h.Set(path, goods)
	return goods
}

// Seen returns the requests so far for paths with this prefix.
func (h *Host) Seen(prefix string) []Request {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(h.seen), func(r Request) bool { return !strings.HasPrefix(r.URL.Path, prefix) })
}

func (h *Host) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	h.mu.Lock()
	h.seen = append(h.seen, Request{r.Clone(r.Context()), string(body)})
	handler, ok := h.routes[r.URL.Path]
	h.mu.Unlock()
	if !ok {
		handler = Status(http.StatusNotFound)
	}
	handler.ServeHTTP(w, r)
}
