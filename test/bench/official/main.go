// Command official measures /verify and /settle beside the official facilitator
// packages, on the yardstick's mock network. It needs npm ci in test/yardstick.
package main

import (
	"flag"
	"os"

	"github.com/souk402/souk/test/harness"
)

func main() {
	count := flag.Int("count", 4000, "verifications to time")
	only := flag.String("only", "", "verify or settle")
	flag.Parse()
	harness.Binary()
	if *only != "settle" {
		compareVerify(*count)
	}
	if *only != "verify" {
		compareSettle()
	}
}

// A contender starts a facilitator on a mock network, and returns how to stop it.
type contender func(mockURL string) (server *harness.Server, stop func())

func startSouk(mockURL string) (*harness.Server, func()) {
	dir := harness.Must(os.MkdirTemp("", "souk-bench-"))
	// The limit stays on, so that its cost is counted, but above what one client sends here.
	server := harness.Must(harness.Serve(harness.OnMock(mockURL).With(harness.Env{"DATA_DIR": dir, "RATE_LIMIT_PER_MINUTE": "1000000"})))
	return server, func() {
		server.Stop()
		harness.Check(os.RemoveAll(dir))
	}
}

func startOfficial(mockURL string) (*harness.Server, func()) {
	server := harness.Must(harness.Official(mockURL, "--signers", "20"))
	return server, server.Stop
}

func header(title string) { harness.Table(title, "Souk", "Official", "Official ÷ Souk") }

func row[T harness.Figure](name string, souk, official T) {
	harness.Row(name, souk, official, harness.Ratio(official, souk))
}
