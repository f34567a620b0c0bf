package harness

import (
	"bytes"
	"fmt"

	"github.com/stellar/go-stellar-sdk/keypair"
)

// MockRPC starts the yardstick's mock network, which shares no code with the sandbox.
func MockRPC(flags ...string) (*Server, error) {
	port := FreePort()
	return StartServer(Node(nil, "yardstick/rpc.mjs", append(flags, "--port", port)...), port, "/stats")
}

// Official starts the official facilitator packages on a mock network.
func Official(rpcURL string, flags ...string) (*Server, error) {
	port := FreePort()
	return StartServer(Node(nil, "yardstick/reference.mjs", append(flags, "--port", port, "--rpc", rpcURL)...), port, "/supported")
}

// OnMock returns the settings for Souk on a mock network, where every account exists.
func OnMock(rpcURL string) Env {
	return Env{"TESTNET_RPC_URL": rpcURL, "TESTNET_SPONSOR_SECRET": keypair.MustRandom().Seed(), "DISCOVERY_ALLOW_LOOPBACK": "true"}
}

// MockPayments returns distinct signed requests for a mock network, which take turns over so many listings.
func MockPayments(rpcURL string, count, listings int) ([][]byte, error) {
	cmd := Node(nil, "yardstick/payments.mjs", "--rpc", rpcURL, "--count", fmt.Sprint(count), "--timeout", "300", "--bazaar", "--listings", fmt.Sprint(listings))
	output, err := outputOf(cmd)
	return bytes.Split(bytes.TrimSpace(output), []byte("\n")), err
}

// A Report is what the yardstick's load.mjs or crash.mjs found.
type Report struct {
	Seconds            float64            `json:"seconds"`
	Outcomes           map[string]int     `json:"outcomes"`
	Retry              map[string]int     `json:"retry"`
	RPCCallsPerRequest map[string]float64 `json:"rpcCallsPerRequest"`
	Applied            map[string]int     `json:"applied"`

	PaymentsCharged            int `json:"paymentsCharged"`
	ChargedButNeverToldSuccess int `json:"chargedButNeverToldSuccess"`
	ToldSuccessButNotCharged   int `json:"toldSuccessButNotCharged"`
}
