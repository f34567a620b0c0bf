package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"strings"

	"github.com/google/uuid"

	"github.com/souk402/souk/internal/listed"
	"github.com/souk402/souk/internal/platform/setting"
	bazaarsdk "github.com/souk402/souk/sdk/bazaar"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/httpclient"
)

func (f clientFlags) readListing(ctx context.Context, id uuid.UUID, pubnet bool) (none listed.Resource, _ error) {
	if err := f.checkSecure(pubnet); err != nil {
		return none, err
	}
	listing, err := bazaarsdk.Client{URL: f.URL}.Get(ctx, id.String())
	if err != nil {
		return none, f.service().Explain(err)
	}
	if !listing.IsForSale() {
		return none, fmt.Errorf("the listing is withdrawn or not yet published, so nothing was paid; `souk audit %s` shows its changes", id)
	}
	return listed.NewResource(listing.Item), nil
}

// checkSecure refuses to take the terms of real payments from a Bazaar that is reached in the clear.
func (f clientFlags) checkSecure(pubnet bool) error {
	if u, _ := url.Parse(f.URL); pubnet && !httpclient.IsSecure(u) {
		return setting.Errorf("--url", "for pubnet it must be https, since anyone on the way could change the listing's payee")
	}
	return nil
}

func (c *requestFlags) requestToListing(listing listed.Resource, in listed.Input) (none buyer.Request, err error) {
	switch {
	case c.Method != "" && !strings.EqualFold(c.Method, listing.Method):
		return none, setting.Errorf("--method", "the listing says how it is called, so leave it out")
	case !listing.HasServer() && c.Server == "":
		return none, setting.Errorf("--server", "the listing does not say where its MCP server is, so give its URL")
	case listing.HasServer() && c.Server != "":
		return none, setting.Errorf("--server", "the listing has its own address, so leave it out")
	case c.Server != "":
		listing.Resource = c.Server
	}

	target := cmp.Or(listing.Souk.ExampleURL, listing.Resource)
	if header := in.Header; len(in.Params)+len(in.Query) == 0 && in.BodyType == "" {
		in = listing.Example()
		maps.Copy(in.Header, header)
		if listing.Souk.ExampleURL != "" || len(in.Query)+len(in.Body)+len(in.Form) > 0 {
			tell("No input was given, so the listing's example is sent.")
		}
	} else if target, err = listing.Address(in.Params); err != nil {
		return none, setting.Errorf("--param", "%w; write each as --param NAME=VALUE", err)
	}
	if in, err = fitBody(listing, in); err != nil {
		return none, err
	}
	return listing.Request(target, in)
}

// fitBody refuses a body that the listing does not take, since a seller may charge before it reads one.
// A buyer who names a Content-Type skips this check.
func fitBody(listing listed.Resource, in listed.Input) (listed.Input, error) {
	flags := map[string]string{listed.BodyJSON: "--data", listed.BodyData: "--data", listed.BodyText: "--text", listed.BodyForm: "--form"}
	switch wanted, declared := listing.BodyType(); {
	case listing.IsTool() || in.BodyType == "" || flags[in.BodyType] == flags[wanted] || in.Header.Get("Content-Type") != "" || !declared:
	case wanted == "":
		return in, setting.Errorf(flags[in.BodyType], "the listing is a %s, which has no body; use --query", listing.Method)
	case in.BodyType == listed.BodyData && wanted == listed.BodyText:
		in.BodyType = listed.BodyText
	default:
		return in, setting.Errorf(flags[in.BodyType], "the listing takes a %s body; use %s", wanted, flags[wanted])
	}
	return in, nil
}
