// Paywall measures what souk paywall adds to a request, beside @x402/express in front of the same API,
// and then its memory while a large upload and a large download pass through it.
package main

import (
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"

	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/test/bench/express"
	"github.com/souk402/souk/test/harness"
)

var (
	unpaid    = flag.Int("unpaid", 40_000, "unpaid requests in each row")
	paid      = flag.Int("paid", 8000, "paid requests in each row")
	megabytes = flag.Int64("megabytes", 4096, "size of the upload, and of the download")
)

// operation describes what the middleware's own declaration does.
const operation = `{"description": "Counts the words in a text.", "x-price": "%s",
	"requestBody": {"content": {"application/json": {"example": {"text": "Hello, world."},
		"schema": {"type": "object", "properties": {"text": {"type": "string", "maxLength": 20000}}, "required": ["text"]}}}},
	"responses": {"200": {"content": {"application/json": {"example": {"words": 2}}}}}}`

const echoPath = "/echo"

func main() {
	flag.Parse()
	mux := http.NewServeMux()
	mux.HandleFunc("/", express.Backend)
	mux.HandleFunc(echoPath, answerInKind)
	backend := httptest.NewServer(mux)
	defer backend.Close()
	dir := harness.Must(os.MkdirTemp("", "souk-bench-"))
	defer os.RemoveAll(dir)
	paywall := start(dir, backend.URL)
	defer paywall.Stop()
	middleware := express.Start(backend.URL)
	defer middleware.Stop()

	route := express.RouteOf(paywall, express.Path)
	harness.Table("Load", "Measure", "souk paywall", "@x402/express", "Ratio")
	demands := express.Load{Name: "402", Count: *unpaid, Clients: 16, Request: request}.Compare(route, middleware)
	sales := express.Load{Name: "Paid, 16 at once", Count: *paid, Clients: 16, Request: request, Expiry: expiry}.Compare(route, middleware)
	express.Load{Name: "Paid, one at a time", Count: *paid / 4, Clients: 1, Request: request, Expiry: expiry}.Compare(route, middleware)
	harness.AtMost("402, CPU, against @x402/express", demands["CPU"], 0.2)
	harness.AtMost("Paid request, CPU, against @x402/express", sales["CPU"], 0.5)
	fmt.Printf("\nMemory afterwards: %d MB, beside %d MB.\n", harness.UsageOf(paywall.PID()).Own.Memory>>20, harness.UsageOf(middleware.PID()).Own.Memory>>20)

	fresh := start(dir, backend.URL)
	defer fresh.Stop()
	harness.Table("Paid upload, and then download", "Peak memory", "CPU")
	for _, size := range []int64{1, *megabytes} {
		before := harness.UsageOf(fresh.PID())
		transfer(fresh.URL+echoPath, size<<20)
		harness.Row(fmt.Sprint(size, " MB each"), fmt.Sprint(harness.PeakMemory(fresh.PID())>>20, " MB"), harness.UsageOf(fresh.PID()).Since(before).CPU())
	}
}

// start runs the paywall with 30 routes. The measured one is the cheapest, which is the most work to route.
func start(dir, backendURL string) *harness.Server {
	paths := []string{fmt.Sprintf(`%q: {"post": `+operation+`}`, express.Path, "0.01"), fmt.Sprintf(`%q: {"put": {"x-price": 1}}`, echoPath)}
	for i := len(paths); i < 30; i++ {
		paths = append(paths, fmt.Sprintf(`"/services/tool-%d/{id}": {"post": `+operation+`}`, i, "0.05"))
	}
	file, port := filepath.Join(dir, "openapi.json"), harness.FreePort()
	harness.Check(os.WriteFile(file, []byte(`{"openapi": "3.1.0", "paths": {`+strings.Join(paths, ",")+`}}`), 0o600))
	command := harness.Souk(harness.Env{"PORT": port, "SOUK_URL": backendURL},
		"paywall", "--upstream", backendURL, "--pay-to", express.Payee.String(), "--openapi", file)
	return harness.Must(harness.StartServer(command, port, "/.well-known/stellar.toml"))
}

func request(url string) buyer.Request {
	return buyer.Request{
		Method: http.MethodPost, URL: url, Header: http.Header{"Content-Type": {"application/json"}},
		Body: fmt.Appendf(nil, `{"text":"Hello, %d."}`, rand.Int()),
	}
}

// expiry may be any ledger, since nothing here has a network.
func expiry() uint32 { return 1000 }

func noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

// answerInKind answers with as many bytes as it was sent.
func answerInKind(w http.ResponseWriter, r *http.Request) {
	size, _ := io.Copy(io.Discard, r.Body)
	_, _ = io.Copy(w, noise(size))
}

func transfer(url string, size int64) {
	empty := buyer.Request{Method: http.MethodPut, URL: url, Header: http.Header{}}
	express.Pay(empty, harness.Must(express.Send(empty, "").Challenge()), expiry())
	upload := harness.Must(http.NewRequest(http.MethodPut, url, noise(size)))
	upload.Header = empty.Header
	response, err := http.DefaultClient.Do(upload)
	harness.Check(err)
	defer response.Body.Close()
	if got := harness.Must(io.Copy(io.Discard, response.Body)); got != size {
		panic(fmt.Sprintf("sent %d bytes, and got %s with %d", size, response.Status, got))
	}
}
