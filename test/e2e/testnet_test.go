//go:build slow

package e2e

import (
	"strings"
	"testing"

	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/test/harness"
)

// A sandbox stands in for the public testnet here: it is reached only through RPC and Friendbot.
func TestDevOnTestnet(t *testing.T) {
	t.Parallel()
	network := sandboxtest.Start(t)
	network.SetFriendbotDelay(5)
	network.SetPool(0, 3, 5)
	output := mustRun(t, harness.Env{"PORT": harness.FreePort(), "TESTNET_RPC_URL": network.URL}, "dev", "--testnet", "--exit")
	if !strings.Contains(output, "paid 0.01 XLM") || len(network.Transactions(0)) < 8 {
		t.Errorf("the network saw %d transactions, and dev printed:\n%s", len(network.Transactions(0)), output)
	}
}
