// Package bazaar reads a Bazaar: the catalog of resources that x402 sellers offer.
//
// List and Search use the standard discovery routes. Get and Changes need a Souk.
// All text in an item is its seller's, so treat it as untrusted data.
package bazaar

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/sdk/httpclient"
	"github.com/souk402/souk/sdk/x402"
)

// A Client calls one Bazaar, and is safe for concurrent use. A refusal is returned as an
// [*httpclient.APIError], and an answer that is not a Bazaar's wraps [httpclient.ErrUnexpectedAnswer].
type Client struct {
	URL  string
	HTTP *http.Client // the default waits a minute and follows no redirect
}

// A Query selects a page of items. Zero fields are left out.
type Query struct {
	Type       string // TypeHTTP or TypeMCP
	Network    string // such as stellar:testnet
	Scheme     string
	PayTo      string
	Asset      string   // a token's contract, or the symbol of an asset that the Bazaar accepts
	MaxPrice   string   // in units of Asset if that is set, and otherwise in US dollars
	Extensions []string // keys that an item must all declare

	Limit  int
	Cursor string // from the Pagination of the page before
	Offset int    // for List on a Bazaar that gives no cursor
	// Weak has Search fill the page with weak results, where the Bazaar can. Read each result's Souk.Match.
	Weak bool
}

func (q Query) values() url.Values {
	values := url.Values{}
	for name, value := range map[string]string{
		"type": q.Type, "network": q.Network, "scheme": q.Scheme, "payTo": q.PayTo, "asset": q.Asset,
		"maxPrice": q.MaxPrice, "extensions": strings.Join(q.Extensions, ","), "cursor": q.Cursor,
	} {
		if value != "" {
			values.Set(name, value)
		}
	}
	if q.Limit != 0 {
		values.Set("limit", strconv.Itoa(q.Limit))
	}
	if q.Offset != 0 {
		values.Set("offset", strconv.Itoa(q.Offset))
	}
	return values
}

// List returns a page of the published resources, oldest first.
func (c Client) List(ctx context.Context, query Query) (page ListPage, err error) {
	page.JSON, err = c.get(ctx, "/discovery/resources", query.values(), "items", &page)
	return page, err
}

// All yields every published resource that fits a query, fetching pages as they are needed. An error ends it.
func (c Client) All(ctx context.Context, query Query) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		for seen := query.Offset; ; {
			page, err := c.List(ctx, query)
			if err != nil {
				yield(Item{}, err)
				return
			}
			for _, item := range page.Items {
				if !yield(item, nil) {
					return
				}
			}
			seen += len(page.Items)
			switch next := page.Pagination; {
			case next.Cursor != "" && next.Cursor == query.Cursor:
				yield(Item{}, fmt.Errorf("/discovery/resources %w: its cursor does not advance", httpclient.ErrUnexpectedAnswer))
				return
			case next.Cursor != "":
				query.Cursor, query.Offset = next.Cursor, 0
			case query.Cursor != "" || len(page.Items) == 0 || seen >= next.Total:
				return
			default:
				query.Offset = seen
			}
		}
	}
}

// Search returns a page of the resources that fit a text, best first.
func (c Client) Search(ctx context.Context, text string, query Query) (page SearchPage, err error) {
	values := query.values()
	values.Set("query", text)
	if query.Weak {
		values.Set("weak", "true")
		page.JSON, err = c.get(ctx, "/discovery/search", values, "resources", &page)
		// Another Bazaar may refuse a parameter that it does not know.
		if refusal, ok := errors.AsType[*httpclient.APIError](err); !ok || refusal.Status != http.StatusBadRequest && refusal.Status != http.StatusUnprocessableEntity {
			return page, err
		}
		values.Del("weak")
	}
	page.JSON, err = c.get(ctx, "/discovery/search", values, "resources", &page)
	return page, err
}

// Get returns one listing in any state. Pay it only if it [Listing.IsForSale].
func (c Client) Get(ctx context.Context, id string) (listing Listing, err error) {
	listing.JSON, err = c.get(ctx, "/discovery/resources/"+url.PathEscape(id), nil, "state", &listing)
	return listing, err
}

// Changes returns the catalog's changes after a cursor, oldest first. An empty cursor starts at the
// beginning, and a zero limit takes the Bazaar's default. After an error with the code
// [CodeCursorDiverged], discard what was read and start again.
func (c Client) Changes(ctx context.Context, cursor string, limit int) (page ChangePage, err error) {
	_, err = c.get(ctx, "/discovery/changes", Query{Cursor: cursor, Limit: limit}.values(), "changes", &page)
	return page, err
}

// Follow passes each page of changes after a cursor to apply, until ctx ends or either fails. Once it
// has caught up, it asks again at this interval. Store the page's Cursor with its effects, to resume from it.
func (c Client) Follow(ctx context.Context, cursor string, interval time.Duration, apply func(ChangePage) error) error {
	for {
		page, err := c.Changes(ctx, cursor, 0)
		if err == nil && len(page.Changes) > 0 {
			err = apply(page)
		}
		if err != nil {
			return err
		}
		if cursor = page.Cursor; !page.More {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(interval):
			}
		}
	}
}

// get decodes a route's answer into out, and also returns it whole. The answer must have
// the required member, or any JSON object from a wrong URL would pass for an empty catalog.
func (c Client) get(ctx context.Context, path string, query url.Values, required string, out any) (jsontext.Value, error) {
	target := url.URL{RawQuery: query.Encode()}
	answer, err := httpclient.API{URL: c.URL, HTTP: c.HTTP}.Send(ctx, http.MethodGet, path+target.String(), nil, nil)
	if err != nil {
		return nil, err
	}
	if answer.Status != http.StatusOK {
		return nil, httpclient.ReadError(answer.Status, answer.Header, answer.Body)
	}
	var members map[string]jsontext.Value
	if json.Unmarshal(answer.Body, &members, x402.Lenient) != nil || members[required] == nil || json.Unmarshal(answer.Body, out, tolerant) != nil {
		return nil, fmt.Errorf("%s %w", path, httpclient.ErrUnexpectedAnswer)
	}
	return answer.Body, nil
}

// tolerant keeps one seller's oddity, such as another chain's numeric amount, from spoiling a whole page.
var tolerant = json.JoinOptions(x402.Lenient, json.WithUnmarshalers(json.JoinUnmarshalers(
	zeroIfInvalid[x402.Requirements](), zeroIfInvalid[Declaration](), zeroIfInvalid[time.Time](), zeroIfInvalid[[]string](),
)))

func zeroIfInvalid[T any]() *json.Unmarshalers {
	return json.UnmarshalFunc(func(data []byte, value *T) error {
		if json.Unmarshal(data, value, x402.Lenient) != nil {
			*value = *new(T)
		}
		return nil
	})
}
