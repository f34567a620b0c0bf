// Prepaid measures billed calls a second, with many payers and one payee, on a durable Postgres.
// The target is ten times what the chain can settle.
//
// Everything shares this machine: Postgres, the souk binary, the callers and the tool's server.
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/internal/prepaid/a2a"
	"github.com/souk402/souk/internal/prepaid/mcpbilling"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/test/harness"
)

var (
	payerCount = flag.Int("payers", 256, "accounts that pay")
	clients    = flag.Int("clients", 32, "calls in flight")
	seconds    = flag.Int("seconds", 6, "how long each workload runs")
)

const (
	// targetRate is ten times what all of Stellar carries: about 245 transfers in a five-second ledger.
	targetRate = 500
	// Every call costs a twentieth of a cent.
	price      = "0.0005"
	priceUnits = sandbox.Unit / 2000
	toolCall   = `{"tool_name":"echo","input":{"text":"hello"}}`
)

func main() {
	flag.Parse()
	ctx := context.Background()
	r := new(rig)
	defer r.close()
	r.start(ctx)
	payers := make([]*account, *payerCount)
	var funding sync.WaitGroup
	for i := range payers {
		funding.Go(func() { payers[i] = r.newAccount(ctx) })
	}
	funding.Wait()

	workloads := []struct {
		name string
		call func(*account)
	}{
		{"MCP proxy call", func(payer *account) { r.post(mcpbilling.ProxyPath, payer.key, toolCall) }},
		{"MCP proxy call with an Idempotency-Key", func(payer *account) {
			r.post(mcpbilling.ProxyPath, payer.key, toolCall, "Idempotency-Key", rand.Text())
		}},
		{"MCP metering event", func(payer *account) { r.post(mcpbilling.Path+"/meter", payer.key, toolCall) }},
		{"A2A token: authorize, verify, settle", func(payer *account) { r.payByToken(payer) }},
	}
	var billed int64
	rates := make([]float64, len(workloads))
	harness.Table("Workload", "A second", "p50", "p99")
	for i, w := range workloads {
		var latencies harness.Times
		took := harness.Timed(func() { latencies = load(payers, w.call) })
		rates[i], billed = float64(len(latencies))/took.Seconds(), billed+int64(len(latencies))
		harness.Row(w.name, rates[i], latencies.Median(), latencies.Percentile(99))
	}

	want := r.payee.Book.Decimal(1000*sandbox.Unit + billed*priceUnits)
	if got := harness.Must(r.payee.Summary(ctx)).Available; got != want {
		panic("the payee has " + got + ", not " + want)
	}
	harness.Run(r.env, "prepaid", "reconcile")
	fmt.Printf("%d payers, one payee, %d clients. All %d calls reached the payee, and the ledger reconciles.\n", *payerCount, *clients, billed)
	for i, w := range workloads {
		harness.AtLeast(w.name+", a second", rates[i], targetRate)
	}
}

// load makes calls for each payer in turn, and returns how long each call took.
func load(payers []*account, call func(*account)) harness.Times {
	deadline := time.Now().Add(time.Duration(*seconds) * time.Second)
	var next atomic.Int64
	var running sync.WaitGroup
	latencies := make([]harness.Times, *clients)
	for i := range latencies {
		running.Go(func() {
			for time.Now().Before(deadline) {
				latencies[i].Time(func() { call(payers[int(next.Add(1))%len(payers)]) })
			}
		})
	}
	running.Wait()
	return slices.Concat(latencies...)
}

func (r *rig) payByToken(payer *account) {
	var issued a2a.Authorization
	target := `"target_agent_did":"` + r.payee.did + `"`
	harness.Check(json.Unmarshal(r.post(a2a.RegistryPath+"/authorize", payer.Bearer, `{`+target+`,"amount":"`+price+`"}`), &issued))
	r.post(a2a.RegistryPath+"/verify", "", `{`+target+`,"token":"`+issued.Token+`"}`)
	r.post(a2a.RegistryPath+"/settle", payer.Bearer, `{"token":"`+issued.Token+`"}`)
}

// post returns the answer's body, and panics unless the request succeeded.
func (r *rig) post(path, bearer, body string, headers ...string) []byte {
	head, answer := harness.Send(http.MethodPost, r.souk.URL+path, body, append(headers, "Authorization", "Bearer "+bearer)...)
	if head.StatusCode/100 != 2 {
		panic(fmt.Sprintf("%s answered %d: %.500s", path, head.StatusCode, answer))
	}
	return answer
}
