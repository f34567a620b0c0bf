package buying

import (
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

func (w *world) holdsToAListing(t *testing.T) {
	listed, stranger := w.newOption(), w.newOption()
	dearer, cheaper := listed, listed
	dearer.Amount, cheaper.Amount = "100001", "1"
	var demand atomic.Value
	shop := serve(t, http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		w.paywall(t, demand.Load().([]byte), describe)(rw, r)
	}))
	id := w.list(t, bazaar.Content{Resource: shop + "/tides", Kind: bazaar.HTTP, Method: "GET"}, `{}`, listed)

	for _, tt := range []struct {
		accepts []x402.Requirements
		status  int
		says    string
	}{
		{[]x402.Requirements{stranger, listed}, 0, "Paid 0.01 USDC to " + listed.PayTo},
		{[]x402.Requirements{cheaper}, 0, "Paid 0.0000001 USDC"},
		{[]x402.Requirements{stranger}, 1, "the listing does not show: to the payee \"" + stranger.PayTo},
		{[]x402.Requirements{stranger, dearer}, 1, "it is 0.0100001 USDC, and was listed at 0.01 USDC"},
	} {
		demand.Store(demandFor(tt.accepts...))
		w.pay(t, tt.status, []string{id, "--max", "5"}, tt.says)
	}
	demand.Store(demandFor(listed))
	w.pay(t, 1, []string{id, "--max", "0.001"}, "raise --max")
	w.pay(t, 1, []string{uuid.NewString()}, "No listing has this id")
	withdrawn := harness.Must(bazaartest.SeedListings(t.Context(), w.pool, bazaartest.Listing{
		State: bazaar.Quarantined, Content: bazaar.Content{Resource: shop + "/old", Kind: bazaar.HTTP, Method: "GET", Accepts: []x402.Requirements{listed}},
	}))
	w.pay(t, 1, []string{withdrawn[0].String()}, "withdrawn", "`souk audit "+withdrawn[0].String())
	if owner, other := w.Balance(w.USDC(), listed.PayTo), w.Balance(w.USDC(), stranger.PayTo); owner != 100_001 || other != 0 {
		t.Errorf("the listed payee has %d and the other %d", owner, other)
	}
}

func (w *world) fillsInAListing(t *testing.T) {
	option := w.newOption()
	shop := serve(t, w.paywall(t, demandFor(option), describe))
	list := func(method, path, input string) string {
		return w.list(t, bazaar.Content{Resource: shop + path, Kind: bazaar.HTTP, Method: method}, input, option)
	}
	report := w.list(t, bazaar.Content{
		Resource: shop + "/users/:id/report", ExampleURL: shop + "/users/7/report", Kind: bazaar.HTTP, Method: "PUT",
		Bazaar: bazaar.Extension{RouteTemplate: "/users/:id/report"},
	}, `{"bodyType":"json","body":{"days":7},"queryParams":{"tag":["a","b"]},"headers":{"x-key":"demo"}}`, option)
	poem := list("POST", "/poem", `{"bodyType":"text","body":"@no-such-file\nsecond line"}`)
	form := list("POST", "/form", `{"bodyType":"form-data","body":{"file":"@no-such-file","pages":2},"headers":{"Content-Type":"multipart/form-data"}}`)
	vague := list("POST", "/vague", `{}`)
	plain := list("GET", "/plain", `{}`)

	for want, args := range map[string][]string{
		"PUT /users/7/report?tag=a&tag=b key=demo\napplication/json: {\"days\":7}\n": {report},
		"PUT /users/7/report?tag=a&tag=b key=mine\napplication/json: {\"days\":7}\n": {report, "-H", "X-Key: mine"},
		"PUT /users/a%2Fb%3F/report key=\napplication/json: {}\n":                    {report, "--param=id=a/b?"},
		"POST /poem key=\ntext/plain; charset=utf-8: @no-such-file\nsecond line\n":   {poem},
		"POST /poem key=\ntext/plain; charset=utf-8: @me\n":                          {poem, "--text=@me"},
		"POST /poem key=\ntext/plain; charset=utf-8: words\n":                        {poem, "-d", "words"},
		"POST /vague key=\na=b\n":                        {vague, "-F", "a=b"},
		"POST /form key=\nfile=@no-such-file\npages=2\n": {form},
	} {
		if got := w.pay(t, 0, args); got != want {
			t.Errorf("%q: the seller got\n%swant\n%s", args[1:], got, want)
		}
	}

	before := w.Balance(w.USDC(), option.PayTo)
	for says, args := range map[string][]string{
		"needs one value for id":        {report, "-d", "{}"},
		"has no parameter ib":           {report, "--param=id=1", "--param=ib=2"},
		"would name another route":      {report, "--param=id=.."},
		"the listing says how":          {report, "-X", "DELETE"},
		"form-data body; use --form":    {form, "-d", "{}"},
		"has no body; use --query":      {plain, "-d", "{}"},
		"has its own address":           {plain, "--server", shop},
		"for a listing's id, not a URL": {shop, "--param=id=1"},
	} {
		w.pay(t, exitUsage, args, says)
	}
	if after := w.Balance(w.USDC(), option.PayTo); after != before {
		t.Errorf("refused input cost %d", after-before)
	}
}
