package main

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/internal/platform/sharedtest"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

var judgedSets = []string{"openx402", "periplo", "toole", "livemcpbench"}

// A source is a line of one of the data sets. Only its text is used, never its host.
type source struct {
	Query       string   `json:"query"`
	Resource    string   `json:"resource"`
	ToolName    string   `json:"toolName"`
	Description string   `json:"description"`
	ServiceName string   `json:"serviceName"`
	Tags        []string `json:"tags"`
	Bazaar      struct {
		Info struct {
			Input struct {
				InputSchema jsontext.Value `json:"inputSchema"`
			} `json:"input"`
		} `json:"info"`
	} `json:"bazaar"`
	Accepts []struct {
		Description  string `json:"description"`
		OutputSchema struct {
			Input struct {
				Body  jsontext.Value `json:"bodyFields,case:ignore"`
				Query jsontext.Value `json:"queryParams,case:ignore"`
			} `json:"input"`
			Output jsontext.Value `json:"output"`
		} `json:"outputSchema"`
	} `json:"accepts"`
}

func readSources(name string) (sources []source) {
	file := must(os.Open(filepath.Join(sharedtest.Root(), "..", "shared", "data", "search", name)))
	defer file.Close()
	for decoder := jsontext.NewDecoder(file); ; {
		line, err := decoder.ReadValue()
		if errors.Is(err, io.EOF) {
			return sources
		}
		var s source
		if json.Unmarshal(must(line, err), &s, jsontext.AllowDuplicateNames(true)) == nil {
			sources = append(sources, s)
		}
	}
}

func queriesOf(sets ...string) (queries []string) {
	for _, set := range sets {
		for _, s := range readSources(set + "/queries.jsonl") {
			queries = append(queries, shorten(s.Query, 500))
		}
	}
	return queries
}

// shorten keeps a text within a number of bytes.
func shorten(text string, size int) string {
	return strings.ToValidUTF8(text[:min(len(text), size)], "")
}

// A corpus makes any number of distinct listings out of real sellers' text.
type corpus struct {
	originals []bazaar.Content // with a path for Resource
}

func readCorpus() corpus {
	sources := readSources("real-listings.jsonl")
	for _, set := range judgedSets {
		sources = append(sources, readSources(set+"/listings.jsonl")...)
	}
	var c corpus
	seen := map[string]bool{"": true}
	for _, s := range sources {
		if content := s.content(); !seen[content.Description] {
			seen[content.Description], c.originals = true, append(c.originals, content)
		}
	}
	return c
}

func (s source) content() bazaar.Content {
	c := bazaar.Content{Kind: bazaar.HTTP, Method: "GET", ServiceName: s.ServiceName, Tags: s.Tags, MimeType: "application/json"}
	if address, err := url.Parse(s.Resource); err == nil {
		c.Resource = strings.TrimSuffix(address.EscapedPath(), "/")
	}
	place, fields, output := "queryParams", jsontext.Value(nil), jsontext.Value(nil)
	for _, accept := range s.Accepts {
		s.Description = cmp.Or(s.Description, accept.Description)
		fields, output = accept.OutputSchema.Input.Query, accept.OutputSchema.Output
		if body := accept.OutputSchema.Input.Body; body.Kind() == '{' {
			c.Method, place, fields = "POST", "body", body
		}
	}
	c.Description = shorten(strings.Join(strings.Fields(s.Description), " "), 900)

	// The frame is the one that the stock declareDiscoveryExtension writes.
	input := fmt.Sprintf(`{"type":"http","method":%q,%q:{}}`, c.Method, place)
	properties := fmt.Sprintf(`"type":{"type":"string","const":"http"},"method":{"type":"string","enum":[%q]},%q:{"type":"object","properties":%s}`,
		c.Method, place, objectOr(fields, `{}`))
	if s.ToolName != "" {
		c.Kind, c.Method, c.ToolName = bazaar.MCP, "", s.ToolName
		input = fmt.Sprintf(`{"type":"mcp","toolName":%q,"inputSchema":%s}`, s.ToolName, objectOr(s.Bazaar.Info.Input.InputSchema, `{}`))
		properties = `"type":{"type":"string","const":"mcp"},"toolName":{"type":"string"},"inputSchema":{"type":"object"}`
	}
	c.Bazaar.Info = fmt.Appendf(nil, `{"input":%s,"output":{"type":"json","example":{}}}`, input)
	c.Bazaar.Schema = fmt.Appendf(nil, `{"$schema":"https://json-schema.org/draft/2020-12/schema","type":"object","required":["input"],"properties":{`+
		`"input":{"type":"object","additionalProperties":false,"required":["type"],"properties":{%s}},`+
		`"output":{"type":"object","required":["type"],"properties":{"type":{"type":"string"},"example":%s}}}}`,
		properties, objectOr(output, `{"type":"object"}`))
	// The catalog stores them so, and a listing's text follows the order of their keys.
	harness.Check(errors.Join(c.Bazaar.Info.Canonicalize(), c.Bazaar.Schema.Canonicalize()))
	return c
}

func objectOr(value jsontext.Value, fallback string) string {
	if value.Kind() != '{' {
		return fallback
	}
	return string(value)
}

const (
	listingsPerSeller = 20
	rareExtension     = "sign-in-with-x"
)

func sellerOf(i int) string {
	return stellar.AccountAddress(sha256.Sum256(fmt.Append(nil, "seller ", i/listingsPerSeller))).String()
}

// listing is the same for the same i. It is an original, with a few words of another, at an address of its own.
func (c corpus) listing(i int) bazaartest.Listing {
	random := rand.New(rand.NewPCG(402, uint64(i)))
	content, other := c.originals[i%len(c.originals)], c.originals[random.IntN(len(c.originals))]
	words := strings.Fields(other.Description)
	words = words[:min(len(words), 6)]
	content.Description += " " + shorten(strings.Join(words, " "), 90)
	host := fmt.Sprintf("api.seller%d.example", i/listingsPerSeller)
	content.Resource = fmt.Sprintf("https://%s%s/%d", host, content.Resource, i)
	if content.Tags == nil {
		content.ServiceName, content.Tags = shorten(fmt.Sprint("Seller ", i/listingsPerSeller), 32), []string{shorten(words[random.IntN(len(words))], 32)}
	}
	if i%1000 == 999 {
		content.Extensions = []string{rareExtension}
	} else if random.IntN(5) == 0 {
		content.Extensions = []string{"payment-identifier"}
	}

	network := []stellar.Network{stellar.Testnet, stellar.Pubnet}[random.IntN(2)]
	content.Accepts = []x402.Requirements{{
		Scheme: "exact", Network: network.ID, Asset: network.USDC, PayTo: sellerOf(i),
		Amount: fmt.Sprint(1000 << random.IntN(14)), MaxTimeoutSeconds: 300, Extra: x402.SponsoredFees(),
	}}
	return bazaartest.Listing{Content: content, Settlements: random.Int64N(500), Facts: &bazaar.Facts{
		CheckedAt: time.Now(), Domain: &bazaar.DomainFacts{Host: host},
		Options: []bazaar.OptionFacts{{
			Asset: network.USDC, PayTo: sellerOf(i), Receivable: new(true),
			Token: bazaar.Token{Symbol: "USDC", Name: "USDC:" + network.USDCIssuer, Decimals: new(stellar.ClassicDecimals)},
		}},
	}}
}
