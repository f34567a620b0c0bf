// Package buying runs souk pay against sellers who settle through the real service.
package buying

import (
	"bytes"
	"encoding/base64"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
	"github.com/souk402/souk/test/market"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// exitUsage is how souk ends after a mistake in its flags.
const exitUsage = 78

// A world is a network, a service on it, and a funded buyer.
type world struct {
	*sandboxtest.Sandbox
	env  harness.Env
	pool *pgxpool.Pool
}

func TestSoukPay(t *testing.T) {
	t.Parallel()
	network, databaseURL := sandboxtest.Start(t), pgtest.URL(t)
	service, err := harness.Serve(harness.Env{
		"DATABASE_URL": databaseURL, "ROLES": "facilitator,discovery", "DISCOVERY_ALLOW_LOOPBACK": "true",
		"TESTNET_RPC_URL": network.URL, "TESTNET_SPONSOR_SECRET": network.NewAccount(0).Seed(), "TESTNET_CHANNEL_COUNT": "8",
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(service.Stop)
	w := &world{Sandbox: network, pool: pgtest.Open(t, databaseURL), env: harness.Env{
		"SOUK_URL": service.URL, "TESTNET_RPC_URL": network.URL, "SOUK_PAYER_SECRET": network.NewAccount(1e9).Seed(), "DATA_DIR": t.TempDir(),
	}}
	for name, test := range map[string]func(*testing.T){
		"pays what the stock buyer pays": w.paysWhatTheStockBuyerPays,
		"echoes the option it took":      w.echoesTheOptionItTook,
		"streams":                        w.streams,
		"uploads a form":                 w.uploadsAForm,
		"holds to a listing":             w.holdsToAListing,
		"fills in a listing":             w.fillsInAListing,
		"pays tools":                     w.paysTools,
		"reads the Bazaar":               w.readsTheBazaar,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

// pay runs souk pay, checks its exit status and that it printed each text, and returns its standard output.
func (w *world) pay(t *testing.T, status int, args []string, texts ...string) string {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := harness.Souk(w.env, append([]string{"pay"}, args...)...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	_ = cmd.Run()
	output := stdout.String() + stderr.String()
	if cmd.ProcessState.ExitCode() != status || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(output, text) }) {
		t.Errorf("souk pay %q ended with %d, want %d and %q in:\n%s", args, cmd.ProcessState.ExitCode(), status, texts, output)
	}
	return stdout.String()
}

// settle settles a payment if it echoes one of the demand's options whole, as the official matcher requires.
func (w *world) settle(t *testing.T, demand, payment []byte) (receipt x402.SettleResponse) {
	var offered struct {
		Accepts []any `json:"accepts"`
	}
	var echoed struct {
		Accepted any `json:"accepted"`
	}
	request := x402.Request{Version: x402.Version}
	harness.Check(json.Unmarshal(demand, &offered, x402.Lenient))
	if json.Unmarshal(payment, &echoed) != nil || json.Unmarshal(payment, &request.Payload) != nil ||
		!slices.ContainsFunc(offered.Accepts, func(option any) bool { return reflect.DeepEqual(option, echoed.Accepted) }) {
		return receipt
	}
	request.Requirements = request.Payload.Accepted
	receipt, _, err := (&x402.Client{URL: w.env["SOUK_URL"]}).Settle(t.Context(), request, "")
	if !receipt.Success {
		t.Errorf("settle answered %+v, %v", receipt, err)
	}
	return receipt
}

func paymentOf(r *http.Request) []byte {
	payment, _ := x402.DecodeBase64(r.Header.Get(x402.HeaderPaymentSignature))
	return payment
}

// paywall answers 402 with the demand's very bytes, until a payment settles.
func (w *world) paywall(t *testing.T, demand []byte, goods http.HandlerFunc) http.HandlerFunc {
	return func(rw http.ResponseWriter, r *http.Request) {
		receipt := w.settle(t, demand, paymentOf(r))
		if !receipt.Success {
			rw.Header().Set(x402.HeaderPaymentRequired, base64.StdEncoding.EncodeToString(demand))
			http.Error(rw, "{}", http.StatusPaymentRequired)
			return
		}
		rw.Header().Set(x402.HeaderPaymentResponse, harness.Must(x402.EncodeHeader(receipt)))
		goods(rw, r)
	}
}

func serve(t *testing.T, handler http.Handler) (url string) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func demandFor[Option any](options ...Option) []byte {
	return market.JSON(market.Object{"x402Version": x402.Version, "accepts": options})
}

// newOption returns a way to pay 0.01 USDC to an account that can receive it.
func (w *world) newOption() x402.Requirements { return market.Option(w.NewAccount(0).Address()) }

// list publishes content that declares this input, and returns its id.
func (w *world) list(t *testing.T, content bazaar.Content, input string, option x402.Requirements) string {
	content.Accepts = []x402.Requirements{option}
	content.Bazaar.Info, content.Bazaar.Schema = jsontext.Value(`{"input":`+input+`}`), jsontext.Value(`{}`)
	return harness.Must(bazaartest.Seed(t.Context(), w.pool, []bazaar.Content{content}))[0].String()
}
