package buying

import (
	"errors"
	"net/http"
	"reflect"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/discovery/historyapi/historytest"
	"github.com/souk402/souk/internal/platform/waitfor"
	bazaarsdk "github.com/souk402/souk/sdk/bazaar"
	"github.com/souk402/souk/sdk/httpclient"
	"github.com/souk402/souk/test/harness"
)

func (w *world) readsTheBazaar(t *testing.T) {
	option, shop, ctx := w.newOption(), serve(t, http.NotFoundHandler()), t.Context()
	first := w.list(t, bazaar.Content{Resource: shop + "/a", Kind: bazaar.HTTP, Method: "GET", Description: "Lighthouse keepers"}, `{}`, option)
	second := w.list(t, bazaar.Content{Resource: shop + "/b", Kind: bazaar.HTTP, Method: "PUT", Description: "Sourdough recipes"}, `{}`, option)
	client, query := bazaarsdk.Client{URL: w.env["SOUK_URL"]}, bazaarsdk.Query{PayTo: option.PayTo, Limit: 1}

	var page bazaarsdk.ListPage
	waitfor.True(t, "both listings", func() bool {
		page = harness.Must(client.List(ctx, query))
		return page.Pagination.Cursor != ""
	})
	query.Cursor = page.Pagination.Cursor
	last := harness.Must(client.List(ctx, query))
	if page.Items[0].Souk.Listings[0].ID != first || last.Items[0].Souk.Listings[0].ID != second || last.Pagination.Cursor != "" {
		t.Errorf("listed %s and then %s", page.JSON, last.JSON)
	}

	found := harness.Must(client.Search(ctx, "sourdough under 5 cents", bazaarsdk.Query{}))
	if len(found.Resources) != 1 || found.Resources[0].Souk.Options[0].Price != "0.01 USDC" || len(found.Souk.Recognised) != 1 {
		t.Errorf("found %s", found.JSON)
	}
	if listing := harness.Must(client.Get(ctx, second)); !listing.IsForSale() || listing.Souk.Method != http.MethodPut || listing.Extensions.Bazaar.Info == nil {
		t.Errorf("got %s", listing.JSON)
	}
	_, err := client.Get(ctx, uuid.NewString())
	if refusal, ok := errors.AsType[*httpclient.APIError](err); !ok || refusal.Status != http.StatusNotFound {
		t.Errorf("an unknown id: got %v", err)
	}
}

func TestTheSDKFollowsChanges(t *testing.T) {
	site, content := historytest.Start(t), historytest.Content("tides", "100000", 1)
	id := site.List(content)
	site.Block(id)
	client := bazaarsdk.Client{URL: site.URL}
	var changes []bazaarsdk.Change
	for page := (bazaarsdk.ChangePage{More: true}); page.More; changes = append(changes, page.Changes...) {
		page = harness.Must(client.Changes(t.Context(), page.Cursor, 1))
	}
	if len(changes) != 3 {
		t.Fatalf("got %+v", changes)
	}
	if last := changes[2]; last.Action != "remove" || last.ID != id.String() || last.Version != 3 ||
		last.Network != content.Accepts[0].Network || last.Owner != historytest.Account(1) || last.Cause == "" || last.CreatedAt.IsZero() {
		t.Errorf("the block reads as %+v", last)
	}

	site.List(historytest.Content("winds", "100000", 2))
	all := harness.Must(client.Changes(t.Context(), "", 0)).Changes
	if last := all[len(all)-1]; last.Action != "put" || !strings.Contains(string(last.Content), "winds") {
		t.Errorf("a new listing reads as %+v", last)
	}
	_, err := client.Changes(t.Context(), "1-"+strings.Repeat("0", 32), 0)
	if refusal, ok := errors.AsType[*httpclient.APIError](err); !ok || refusal.Code != bazaarsdk.CodeCursorDiverged {
		t.Errorf("another log's cursor: got %v", err)
	}
}

// The SDK declares only the fields that a buyer needs. A name that the service does not send would silently read as empty.
func TestTheSDKReadsOnlyFieldsThatTheServiceSends(t *testing.T) {
	for client, service := range map[reflect.Type]reflect.Type{
		reflect.TypeFor[bazaarsdk.Listing]():    reflect.TypeFor[discovery.Item](),
		reflect.TypeFor[bazaarsdk.ListPage]():   reflect.TypeFor[discovery.Listed](),
		reflect.TypeFor[bazaarsdk.SearchPage](): reflect.TypeFor[discovery.Found](),
	} {
		compareFields(t, client.Name(), client, service)
	}
}

func compareFields(t *testing.T, path string, client, service reflect.Type) {
	client, service = element(client), element(service)
	if client.Kind() != reflect.Struct {
		return
	}
	for name, field := range jsonFields(client) {
		if service.Kind() == reflect.Map {
			compareFields(t, path+"."+name, field, service.Elem())
		} else if sent, ok := jsonFields(service)[name]; ok {
			compareFields(t, path+"."+name, field, sent)
		} else {
			t.Errorf("the service does not send %s.%s", path, name)
		}
	}
}

func element(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	return t
}

func jsonFields(t reflect.Type) map[string]reflect.Type {
	fields := map[string]reflect.Type{}
	for _, field := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
			fields[name] = field.Type
		}
	}
	return fields
}
