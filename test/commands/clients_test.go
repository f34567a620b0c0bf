//go:build slow

package commands

import (
	"testing"

	"github.com/souk402/souk/test/harness"
)

func TestOfficialMCPClient(t *testing.T) {
	t.Parallel()
	expect(t, harness.Node(nil, "js/mcp-discovery.mjs", serve(t), "weather forecast"), true,
		`"tools":["get_resource","list_resources","search_resources"]`, `"resource":"https://sky.example/"`, `"price":"0.01 USDC"`,
		`"state":"published"`, `"title":"Forecast request"`, `"isError":true`, "discovery_invalid_parameter")
}

func TestStockBazaarClient(t *testing.T) {
	t.Parallel()
	expect(t, harness.Node(nil, "js/bazaar.mjs", serve(t), "weather mcp tools"), true,
		`"items":[{"resource":"https://sky.example/"`, `"total":1`, `"resources":[{"resource":"mcp://tool/rain"`)
}
