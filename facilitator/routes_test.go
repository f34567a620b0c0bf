package facilitator

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/exact"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// ask sends a GET, or a POST if there is a body, and decodes the answer.
func (r *replica) ask(caller access.Caller, path, body string, answer any) *httptest.ResponseRecorder {
	router := httpapi.NewRouter()
	router.Use(ProtocolErrors, func(c *gin.Context) { access.SetCaller(c, caller) })
	r.Routes(router)
	Lookups{Store: r.store}.Routes(router)

	request := httptest.NewRequest(http.MethodGet, path, nil)
	if body != "" {
		request = httptest.NewRequest(http.MethodPost, path, strings.NewReader(body))
		request.Header.Set("Content-Type", "application/json")
	}
	recorder := httptest.NewRecorder()
	router.ServeHTTP(recorder, request)
	if err := json.Unmarshal(recorder.Body.Bytes(), answer); err != nil {
		r.world.t.Errorf("%s: %v in %s", path, err, recorder.Body)
	}
	return recorder
}

func bodyOf(t testing.TB, request *x402.Request) string {
	body, err := json.Marshal(request, x402.Lenient)
	if err != nil {
		t.Fatal(err)
	}
	return string(body)
}

var keyless = access.Caller{Subject: access.Public}

func TestBadRequestsGetTheirCodes(t *testing.T) {
	w, r := begin(t)
	good := bodyOf(t, w.payment())
	edit := func(old, replacement string) string { return strings.ReplaceAll(good, old, replacement) }
	for _, tt := range []struct {
		body   string
		status int
		code   string
	}{
		{"{", 400, "invalid_payload"},
		{"[]", 400, "invalid_payload"},
		{"null", 400, "invalid_payload"},
		{edit(`"x402Version":2`, `"x402Version":"2"`), 400, "invalid_payload"},
		{edit(`"x402Version":2`, `"x402Version":2.5`), 400, "invalid_payload"},
		{edit(`"scheme":"exact"`, `"scheme":null`), 400, "invalid_payload"},
		{edit(`"payload":{`, `"payload":null,"other":{`), 400, "invalid_payload"},
		{edit(`stellar:testnet`, `eip155:1\u0000`), 200, x402.CodeInvalidNetwork},
		{edit(`"exact"`, `"upto"`), 200, x402.CodeUnsupportedScheme},
		{edit(`"x402Version":2`, `"x402Version":1`), 200, x402.CodeInvalidVersion},
		{edit(`"amount":"10000"`, `"amount":10000`), 200, x402.CodeInvalidAmount},
		{edit(`"payTo":`, `"payTo":{},"other":`), 200, x402.CodeInvalidPayTo},
		{edit(`"maxTimeoutSeconds":300`, `"maxTimeoutSeconds":"300"`), 200, x402.CodeTimeoutOutOfRange},
		{edit(`"maxTimeoutSeconds":300`, `"maxTimeoutSeconds":-1e300`), 200, x402.CodeTimeoutOutOfRange},
		{edit(`{"areFeesSponsored":true}`, `null`), 200, x402.CodeFeesNotSponsored},
		{edit(`"transaction":`, `"transaction":7,"other":`), 200, x402.CodeMalformed},
	} {
		var verified x402.VerifyResponse
		if got := r.ask(keyless, "/verify", tt.body, &verified); got.Code != tt.status || verified.InvalidReason != tt.code || verified.InvalidMessage == "" {
			t.Errorf("verify %.300s: %d %s", tt.body, got.Code, got.Body)
		}
		var settled map[string]any
		got := r.ask(keyless, "/settle", tt.body, &settled)
		if got.Code != tt.status || settled["errorReason"] != tt.code || settled["transaction"] != "" || settled["network"] == nil {
			t.Errorf("settle %.300s: %d %s", tt.body, got.Code, got.Body)
		}
	}
}

func FuzzRequest(f *testing.F) {
	w := &world{Sandbox: sandboxtest.Start(f, sandboxtest.Manual)}
	w.buyer, w.seller = w.NewAccount(price), w.NewAccount(0).Address()
	f.Add(bodyOf(f, w.payment()))
	f.Add(`{"x402Version":2,"paymentPayload":{"x402Version":2e0,"accepted":{"scheme":"","network":"\ud800"},"payload":{}}}`)
	policy := Defaults(stellar.Testnet, exact.Scheme{}).Policy
	f.Fuzz(func(t *testing.T, body string) {
		request, err := parseRequest([]byte(body))
		if err != nil {
			if _, coded := errors.AsType[*httpapi.Error](err); !coded {
				t.Fatalf("uncoded: %v", err)
			}
			return
		}
		if _, err := policy.Check(request, func(stellar.Address) bool { return false }); err != nil && refusalIn(err) == nil {
			t.Fatalf("uncoded: %v", err)
		}
	})
}

func TestKeysAreDemandedAndUsageIsMetered(t *testing.T) {
	w := newWorld(t)
	meter := access.NewMeter(w.db)
	go func() { _ = meter.Run(t.Context()) }()
	r := w.start(func(c *Config, own *NetworkConfig) { c.Meter, own.RequireKey = meter, true })
	request, holder := w.payment(), access.Caller{Subject: "key:1", Network: stellar.Testnet.ID}
	for status, caller := range map[int]access.Caller{401: keyless, 403: {Subject: "key:2", Network: stellar.Pubnet.ID}, 200: holder} {
		if got := r.ask(caller, "/verify", bodyOf(t, request), new(any)); got.Code != status {
			t.Errorf("%+v got %d %s", caller, got.Code, got.Body)
		}
	}
	c := r.callAs(request, holder, "")
	w.untilQueued(1)
	c.finish("")
	r.callAs(request, holder, "").expect(x402.CodeAlreadySettled)

	waitfor.True(t, "usage", func() bool { return w.count(`usage_days`) >= 3 })
	const want = `usage_days WHERE subject = 'key:1' AND requests = 1 AND (outcome, settled_amount) IN (('valid', 0), ('success', $1::int), ('repeat', 0))`
	if w.count(want, price) != 3 || w.count(`usage_days`) != 3 {
		t.Error("usage is not one valid verification, one success and one repeat")
	}
}

// A testCatalog runs a function for every call, and returns a header.
type testCatalog func(pgx.Tx) error

func (c testCatalog) Preview(context.Context, x402.Sale) string { _ = c(nil); return "preview" }
func (c testCatalog) Record(context.Context, x402.Sale) string  { _ = c(nil); return "recorded" }

func (c testCatalog) Enqueue(_ context.Context, tx pgx.Tx, _ ...x402.Sale) error { return c(tx) }

func cataloging(catalog testCatalog) option {
	return func(c *Config, _ *NetworkConfig) { c.Catalog = catalog }
}

func TestMetadataIsKeptAsSentAndChangesNothing(t *testing.T) {
	w, r := begin(t, cataloging(func(pgx.Tx) error { return nil }))
	for _, metadata := range []string{
		`{"url":"\u0000"}`, `{"url":"\ud800"}`, "{\"url\":\"\xff\"}", `{"a":1,"a":{"b":2,"b":3}}`, `1e999999`, `"text"`, `null`,
		strings.Repeat("[", 5000) + strings.Repeat("]", 5000),
	} {
		body := strings.Replace(bodyOf(t, w.payment()), `"accepted":`, `"resource":`+metadata+`,"extensions":`+metadata+`,"accepted":`, 1)
		var verified x402.VerifyResponse
		if got := r.ask(keyless, "/verify", body, &verified); !verified.IsValid || got.Header().Get(x402.HeaderExtensionResponses) != "preview" {
			t.Fatalf("%.40s: %s", metadata, got.Body)
		}
		var settled x402.SettleResponse
		answered := make(chan *httptest.ResponseRecorder, 1)
		go func() { answered <- r.ask(keyless, "/settle", body, &settled) }()
		w.untilQueued(1)
		w.CloseLedger()
		if got := <-answered; !settled.Success || got.Header().Get(x402.HeaderExtensionResponses) != "recorded" {
			t.Fatalf("%.40s: %s", metadata, got.Body)
		}

		found, err := r.store.ByHash(t.Context(), settled.Transaction)
		w.check(err)
		sale, err := LoadSale(t.Context(), w.db, found[0].ID)
		if err != nil || string(sale.Resource) != metadata || string(sale.Extensions) != metadata || sale.Ledger != w.Latest().Sequence {
			t.Errorf("%.40s came back as %.40s, %v", metadata, sale.Resource, err)
		}
	}
}

func TestBrokenCatalogChangesNothing(t *testing.T) {
	for name, catalog := range map[string]testCatalog{
		"it panics": func(pgx.Tx) error { panic("broken") },
		"its statement fails": func(tx pgx.Tx) (err error) {
			if tx != nil {
				_, err = tx.Exec(context.Background(), `SELECT 1 / 0`)
			}
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			w, r := begin(t, cataloging(catalog))
			request := w.payment()
			r.verifies(request, "")
			r.pay(request)
		})
	}
}

func TestSupportedNamesTheSigners(t *testing.T) {
	w, r := begin(t)
	var supported x402.Supported
	got := r.ask(keyless, "/supported", "", &supported)
	signers := supported.Signers["stellar:*"]
	if len(signers) != 3 || signers[0] != w.sponsor.Address() || w.Account(signers[2]) == nil || !strings.Contains(got.Body.String(), `"extensions":[]`) {
		t.Errorf("got %s", got.Body)
	}
	r.verifies(w.request(sandboxtest.Payment{From: signers[2]}), x402.CodeFacilitatorIsPayer)
}

func TestSettlementsCanBeFound(t *testing.T) {
	w, r := begin(t)
	var hashes []string
	for i, to := range []string{w.seller, muxed(w.seller, 1), w.seller} {
		request := w.request(sandboxtest.Payment{To: to, Nonce: int64(-1 - i)})
		request.Payload.Resource = []byte(`{"url":"https://private.example"}`)
		hashes = append(hashes, r.pay(request).Transaction)
	}
	tx, _ := w.Transaction(hashes[0])
	for _, hash := range []string{tx.Hash, tx.InnerHash, strings.ToUpper(tx.Hash)} {
		var s Settlement
		got := r.ask(keyless, "/settlements/"+hash, "", &s)
		if s.State != store.Settled || s.Transaction != tx.Hash || s.Ledger != tx.Ledger.Sequence || s.Nonce != -1 || s.Amount != strconv.Itoa(price) ||
			s.Submissions[0] != (store.Attempt{Hash: tx.Hash, InnerHash: tx.InnerHash, MaxFee: tx.Envelope.FeeBumpFee()}) || strings.Contains(got.Body.String(), "private") {
			t.Errorf("got %s", got.Body)
		}
	}

	list := func(query string) (found []string) {
		for cursor := ""; ; {
			var page settlementPage
			r.ask(keyless, "/settlements?limit=2&"+query+cursor, "", &page)
			for _, s := range page.Items {
				found = append(found, s.Transaction)
			}
			if page.Pagination.Cursor == nil {
				return found
			}
			cursor = "&cursor=" + page.Pagination.Cursor.String()
		}
	}
	for query, want := range map[string][]string{
		"payTo=" + w.seller:                             {hashes[2], hashes[1], hashes[0]},
		"payTo=" + muxed(w.seller, 1):                   {hashes[1]},
		"payTo=" + w.seller + "&network=stellar:pubnet": nil,
		"nonce=-3&payer=" + w.buyer.Address():           {hashes[2]},
	} {
		if got := list(query); strings.Join(got, " ") != strings.Join(want, " ") {
			t.Errorf("%s: got %v, want %v", query, got, want)
		}
	}
	for path, status := range map[string]int{
		"/" + strings.Repeat("0", 64): 404, "/abc": 400, "": 400, "?payer=" + w.seller: 400, "?payTo=G%00": 400,
		"?payTo=" + w.seller + "&limit=0": 400, "?payTo=" + w.seller + "&cursor=x": 400, "?payTo=" + w.seller + "&other=1": 400,
	} {
		if got := r.ask(keyless, "/settlements"+path, "", new(any)); got.Code != status {
			t.Errorf("%s: %d %s", path, got.Code, got.Body)
		}
	}
}
