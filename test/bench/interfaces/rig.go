package main

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

// A rig is a sandbox, a replica with every role that is ready on it, and a seller on loopback.
type rig struct {
	db      *database
	network *sandbox.Network
	env     harness.Env
	apiKey  string
	souk    *harness.Server
	startUp time.Duration
	seller  *httptest.Server
	close   func()
	// fill replaces the capitalized words in a case's name with what they stand for.
	fill func(string) string
}

func newRig(db *database, ledgerTime time.Duration) *rig {
	// An earlier rig's chain and seller are gone, and its port may be another program's by now.
	db.exec(`
		TRUNCATE channels, river_job, river_leader;
		UPDATE listings SET check_due_at = NULL, facts_due_at = NULL WHERE check_due_at IS NOT NULL OR facts_due_at IS NOT NULL`)

	ctx, cancel := context.WithCancel(db.ctx)
	r := &rig{db: db, network: sandbox.New(sandbox.Config{LedgerTime: ledgerTime})}
	go r.network.Run(ctx)
	sponsor, rpc := key("sponsor"), harness.Must(r.network.Listen(ctx, "127.0.0.1:0", ""))
	r.network.Fund(sponsor.Address())
	r.network.Mint(r.network.USDC(), busyPayer.Address(), 1_000_000*price)
	r.network.Mint(r.network.USDC(), busySeller.Address(), 0)
	r.seller = httptest.NewServer(http.HandlerFunc(r.sell))

	port := harness.FreePort()
	r.env = harness.Env{
		"DATABASE_URL": db.URL(), "DATA_DIR": db.Dir, "SOUK_AUDIT_STATE": db.Dir, "TESTNET_RPC_URL": rpc.URL, "TESTNET_SPONSOR_SECRET": sponsor.Seed(),
		"PORT": port, "SOUK_URL": "http://127.0.0.1:" + port, "METRICS_PORT": harness.FreePort(),
		"SOUK_PAYER_SECRET": busyPayer.Seed(), "SOUK_OWNER_SECRET": busySeller.Seed(),
		"DISCOVERY_ALLOW_LOOPBACK": "true", "RATE_LIMIT_PER_MINUTE": "0", "ORIGIN_CHECKS_PER_HOST_PER_MINUTE": "10000",
		"BAZAAR_MAX_NEW_LISTINGS_PER_OWNER_PER_HOUR": "1000", "BAZAAR_MAX_NEW_LISTINGS_PER_PAYER_PER_HOUR": "1000",
	}
	r.apiKey = harness.Run(r.env, "keys", "create", "bench-"+port)
	db.takeStatements()
	r.startUp = harness.Timed(func() { r.souk = harness.Must(harness.Serve(r.env)) })
	r.close = func() {
		r.souk.Stop()
		r.seller.Close()
		cancel()
		rpc.Close()
	}
	return r
}

// openShop sells two resources, and finds the values that the cases name. Only listings on
// loopback are ever checked: rechecking or unblocking a seeded one would look up its host.
func (r *rig) openShop() {
	sell := func(path string) (id string) {
		r.call("POST /settle", r.payment(busyPayer.Address(), path), `"success":true`)
		const listing = ` FROM listings WHERE host = '127.0.0.1' AND resource = $1`
		r.await("the listing", `SELECT count(facts) = 1`+listing, r.seller.URL+path)
		return r.db.text(`SELECT id`+listing, r.seller.URL+path)
	}
	text := r.db.text
	r.fill = strings.NewReplacer(
		"SHOP", r.seller.URL, "OWN", sell("/weather"), "WIDE", sell("/long"),
		"LONG", text(`SELECT id FROM listings WHERE host = 'shop0.example.com' ORDER BY version DESC LIMIT 1`),
		"LAST", text(`SELECT max(version) FROM listings WHERE host = 'shop0.example.com'`),
		"LATE", text(`SELECT max(version) - 5 FROM listings WHERE host = 'shop0.example.com'`),
		"DEEP", text(`SELECT max(index) * 9 / 10 FROM log_entries`),
		"SIZE", text(`SELECT max(index) FROM log_entries`),
		"OFFSET", text(`SELECT count(*) * 3 / 4 FROM listings WHERE kind = 'http'`),
		"EARLY", text(`SELECT id FROM settlements ORDER BY id OFFSET 500 LIMIT 1`),
		"HASH", text(`SELECT transaction FROM settlements ORDER BY id LIMIT 1`),
		"SENTENCES", strings.Repeat("the+weather+forecast+token+price+image+caption+web+search+text+translation+company+filing+flight+", 5),
		"PAYER", busyPayer.Address(), "BUSY", busySeller.Address(), "RARE", rareSeller.Address(),
	).Replace
}

// await waits until a query gives true.
func (r *rig) await(what, sql string, args ...any) {
	harness.Check(r.souk.Await(what, func() bool { return r.db.text(sql, args...) == "true" }))
}

// offer is the 402 of a path. Under /long its schema is near the size limit, and no other path's is the same.
func (r *rig) offer(path string) x402.PaymentRequired {
	var fields strings.Builder
	for i := 0; strings.HasPrefix(path, "/long") && fields.Len() < 30_000; i++ {
		fmt.Fprintf(&fields, `"field%d":{"type":"string","maxLength":80,"description":"One more option of %s"},`, i, path)
	}
	return x402.PaymentRequired{
		Version:  x402.Version,
		Resource: x402.Resource{URL: r.seller.URL + path, Description: "The weather in a city"},
		Accepts:  []x402.Requirements{option(busySeller.Address())},
		Extensions: fmt.Appendf(nil, `{"bazaar":{"info":{"input":{"type":"http","method":"GET","queryParams":{"city":"Oslo"}}},"schema":{"type":"object",`+
			`"properties":{"input":{"type":"object","properties":{"queryParams":{"properties":{%s"city":{"type":"string"}}}}}}}}}`, &fields),
	}
}

func (r *rig) sell(w http.ResponseWriter, request *http.Request) {
	if strings.HasPrefix(request.URL.Path, "/.well-known/") {
		http.NotFound(w, request)
		return
	}
	offer, payment := r.offer(request.URL.Path), x402.Request{Version: x402.Version}
	if x402.DecodeHeader(request.Header.Get(x402.HeaderPaymentSignature), &payment.Payload) != nil {
		w.Header().Set(x402.HeaderPaymentRequired, harness.Must(x402.EncodeHeader(offer)))
		w.WriteHeader(http.StatusPaymentRequired)
		return
	}
	payment.Requirements = offer.Accepts[0]
	settled := r.call("POST /settle", encode(payment), `"success":true`)
	w.Header().Set(x402.HeaderPaymentResponse, harness.Must(x402.EncodeHeader(jsontext.Value(settled))))
}

// payment returns the body of a new payment for a path. The busy payer's key signs it.
func (r *rig) payment(from, path string) string {
	return encode(harness.Pay(r.network, r.offer(path), from, busyPayer))
}

func encode(value any) string { return string(harness.Must(json.Marshal(value))) }

// call sends "METHOD /path", with headers as pairs, and panics unless the answer is a success that holds the expected text.
func (r *rig) call(route, body, expected string, headers ...string) []byte {
	method, url, _ := strings.Cut(route, " ")
	if strings.HasPrefix(url, "/") {
		url = r.souk.URL + url
	}
	response, answer := harness.Send(method, url, body, append(headers, "Accept", "application/json, text/event-stream, text/html")...)
	if response.StatusCode >= http.StatusMultipleChoices || !bytes.Contains(answer, []byte(expected)) {
		panic(fmt.Sprintf("%s answered %d without %q: %.1000s", route, response.StatusCode, expected, answer))
	}
	// A declaration that the catalog turns away would be quick for the wrong reason.
	if outcome, _ := base64.StdEncoding.DecodeString(response.Header.Get(x402.HeaderExtensionResponses)); bytes.Contains(outcome, []byte(`"rejected"`)) {
		panic(fmt.Sprintf("%s: the catalog answered %s", route, outcome))
	}
	return answer
}
