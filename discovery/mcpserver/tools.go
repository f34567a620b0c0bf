package mcpserver

import (
	"cmp"
	"context"

	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/internal/platform/untrusted"
)

// Pages are smaller than the routes' own, because every result costs the caller tokens.
const defaultLimit, maxLimit = 10, 25

type tools struct{ catalog *discovery.Service }

// filterInput is a discovery.Filter with the tags that describe it to an agent.
type filterInput struct {
	Type       string   `json:"type,omitempty" jsonschema:"http or mcp"`
	PayTo      string   `json:"payTo,omitempty" jsonschema:"the seller's Stellar address"`
	Scheme     string   `json:"scheme,omitempty" jsonschema:"the payment scheme, such as exact"`
	Network    string   `json:"network,omitempty" jsonschema:"stellar:pubnet or stellar:testnet"`
	Extensions []string `json:"extensions,omitempty" jsonschema:"x402 extensions that a resource must declare"`
	Asset      string   `json:"asset,omitempty" jsonschema:"a token's contract address, or a symbol such as USDC"`
	MaxPrice   string   `json:"maxPrice,omitempty" jsonschema:"the most to pay for a call, such as \"0.05\": in units of asset if that is given, and otherwise in US dollars"`
}

type pageInput struct {
	filterInput
	Limit  int    `json:"limit,omitempty" jsonschema:"results on a page; 10 unless given, and at most 25"`
	Cursor string `json:"cursor,omitempty" jsonschema:"nextCursor of the previous page, with the other arguments unchanged"`
}

func (in pageInput) limit() int { return min(cmp.Or(in.Limit, defaultLimit), maxLimit) }

type searchInput struct {
	Query string `json:"query" jsonschema:"what is needed, in plain English, at most 500 characters"`
	pageInput
}

type pageOutput struct {
	Notice     string     `json:"notice"`
	Resources  []resource `json:"resources"`
	NextCursor *string    `json:"nextCursor,omitempty"`
}

func newPageOutput(items []discovery.Item, cursor *string) pageOutput {
	out := pageOutput{Notice: untrusted.Notice, Resources: make([]resource, len(items)), NextCursor: cursor}
	for i := range items {
		out.Resources[i] = summarize(&items[i])
	}
	return out
}

type searchOutput struct {
	pageOutput
	WeakNotice     string              `json:"weakNotice,omitempty"`
	WeakResources  []resource          `json:"weakResources,omitempty" jsonschema:"the nearest of the rest, which may be unrelated to the query"`
	Method         discovery.Method    `json:"method" jsonschema:"hybrid, lexical or filter"`
	Recognised     []string            `json:"recognised" jsonschema:"the filters that were read from the query's words"`
	Ignored        []discovery.Ignored `json:"ignored,omitempty" jsonschema:"constraints in the query's words that filter nothing, and why"`
	PartialResults bool                `json:"partialResults" jsonschema:"results may be missing, because ranking was degraded or cut short"`
}

func (t tools) search(ctx context.Context, in searchInput) (searchOutput, error) {
	found, err := t.catalog.Search(ctx, discovery.SearchRequest{
		Filter: discovery.Filter(in.filterInput), Query: in.Query, Limit: in.limit(), Cursor: in.Cursor, Weak: true,
	})
	out := searchOutput{
		pageOutput: newPageOutput(found.Resources, found.Pagination.Cursor),
		Method:     found.Souk.Method, Recognised: found.Souk.Recognised, Ignored: found.Souk.Ignored, PartialResults: found.PartialResults,
	}
	if strong := found.StrongCount(); strong < len(found.Resources) {
		out.Resources, out.WeakResources = out.Resources[:strong], out.Resources[strong:]
		out.WeakNotice = discovery.WeakNotice(strong > 0 || in.Cursor != "")
	}
	return out, err
}

type listOutput struct {
	pageOutput
	Total int `json:"total"`
}

func (t tools) list(ctx context.Context, in pageInput) (listOutput, error) {
	listed, err := t.catalog.List(ctx, discovery.ListRequest{Filter: discovery.Filter(in.filterInput), Limit: in.limit(), Cursor: in.Cursor})
	return listOutput{pageOutput: newPageOutput(listed.Items, listed.Pagination.Cursor), Total: listed.Pagination.Total}, err
}

type getInput struct {
	ID string `json:"id" jsonschema:"a listing's id, from a search or a list"`
}

type getOutput struct {
	Notice string `json:"notice"`
	resource
	State           string `json:"state" jsonschema:"published, pending or quarantined; pay only a published listing"`
	ContentWithheld bool   `json:"contentWithheld,omitempty" jsonschema:"the description is not shown, because nobody has confirmed it"`
}

func (t tools) get(ctx context.Context, in getInput) (getOutput, error) {
	item, err := t.catalog.Get(ctx, in.ID)
	if err != nil {
		return getOutput{}, err
	}
	out := getOutput{Notice: untrusted.Notice, resource: summarize(&item), State: string(item.State), ContentWithheld: item.ContentWithheld}
	return out, out.Untrusted.addDetails(&item)
}
