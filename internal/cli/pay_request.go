package cli

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/souk402/souk/internal/listed"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/stellar"
)

// requestFlags say how to call a resource.
type requestFlags struct {
	Method string `short:"X" help:"HTTP method. By default GET, or POST with a body."`
	Tool   string `placeholder:"NAME" help:"Call this tool of the MCP server at the URL. Its arguments are --data."`
	Server string `placeholder:"URL" help:"The MCP server of a listing that names none."`

	inputFlags `embed:""`
}

var errForURL = setting.Errorf("--a2a and --tool", "they are for a URL, not a listing's id")

// request returns what to send to a listing, a URL or a path at the service. For a listing, it also holds the buyer to the listed terms.
func (c *requestFlags) request(ctx context.Context, resource string, client clientFlags, b *buyer.Buyer) (buyer.Request, error) {
	request, err := c.build(ctx, resource, client, b)
	switch {
	case errors.Is(err, listed.ErrNotJSON):
		err = setting.Errorf("--data", "it is not JSON; to send something else, use --text or --form, or name its Content-Type with --header")
	case errors.Is(err, listed.ErrNotArguments):
		err = setting.Errorf("--data", "a tool takes its arguments here, as a JSON object")
	}
	return request, err
}

func (c *requestFlags) build(ctx context.Context, resource string, client clientFlags, b *buyer.Buyer) (none buyer.Request, err error) {
	in, err := c.input()
	if err != nil {
		return none, err
	}
	if strings.HasPrefix(resource, "/") {
		resource = strings.TrimSuffix(client.URL, "/") + resource
	}
	// Only the Bazaar's own pages name a listing: a seller may have such a path too.
	id, notID := uuid.Parse(strings.TrimPrefix(resource, strings.TrimSuffix(client.URL, "/")+"/listings/"))
	if notID != nil {
		return c.requestToURL(resource, in)
	}
	if c.Tool != "" {
		return none, errForURL
	}
	listing, err := client.readListing(ctx, id, slices.ContainsFunc(b.Chains, func(c buyer.Chain) bool { return c.Network == stellar.Pubnet }))
	if err != nil {
		return none, err
	}
	b.Listed = listing.Accepts
	return c.requestToListing(listing, in)
}

func (c *requestFlags) requestToURL(target string, in listed.Input) (none buyer.Request, err error) {
	if len(in.Params) > 0 || c.Server != "" {
		return none, setting.Errorf("--param and --server", "they are for a listing's id, not a URL")
	}
	if c.Tool != "" {
		if c.Method != "" {
			return none, setting.Errorf("--tool", "it takes no --method")
		}
		return in.ToolRequest(target, buyer.Tool{Name: c.Tool})
	}
	method := http.MethodGet
	if in.BodyType != "" {
		method = http.MethodPost
	}
	return in.HTTPRequest(cmp.Or(strings.ToUpper(c.Method), method), target)
}
