package main

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/origincheck"
	"github.com/souk402/souk/test/harness"
	"github.com/souk402/souk/test/market"
)

// request is a case named after its route.
func (r *rig) request(route, body, expected string, headers ...string) timing {
	filledRoute, filledBody := r.fill(route), r.fill(body)
	return timing{name: route, run: func() time.Duration {
		return harness.Timed(func() { r.call(filledRoute, filledBody, expected, headers...) })
	}}
}

func (r *rig) get(path, expected string) timing { return r.request("GET "+path, "", expected) }

func (t timing) named(name string) timing {
	t.name = name
	return t
}

func (r *rig) service() []timing {
	return []timing{
		r.get("/health", "ok"),
		r.get("/ready", "database"),
		r.get("/supported", "exact"),
		r.get("/openapi.json", "paths"),
		r.get("http://127.0.0.1:"+r.env["METRICS_PORT"]+"/metrics", "souk_").named("GET /metrics"),
		r.request("GET /usage", "", "usage", "Authorization", "Bearer "+r.apiKey),
	}
}

func (r *rig) payments() (cases []timing) {
	smartAccount := r.network.NewSmartAccount(busyPayer.Address())
	r.network.Mint(r.network.USDC(), smartAccount, 1000*price)
	for _, kind := range []struct {
		name, from, path string
		isNew            bool
	}{
		{"plain", busyPayer.Address(), "/weather", false},
		{"smart account", smartAccount, "/weather", false},
		{"new listing", busyPayer.Address(), "/new", true},
		{"30 kB schema", busyPayer.Address(), "/long", false},
		{"new 30 kB schema", busyPayer.Address(), "/long", true},
	} {
		next := func() string {
			if kind.isNew {
				return r.payment(kind.from, kind.path+rand.Text())
			}
			return r.payment(kind.from, kind.path)
		}
		cases = append(cases,
			timing{name: "POST /verify, " + kind.name, run: func() time.Duration {
				body := next()
				return harness.Timed(func() { r.call("POST /verify", body, `"isValid":true`) })
			}},
			timing{name: "POST /settle, " + kind.name + ", after the close", run: func() time.Duration { return r.settle(next()) }})
	}
	return append(cases,
		r.get("/settlements/HASH", "settled"),
		r.get("/settlements?payer=PAYER&nonce=1", "settled"),
		r.get("/settlements?payTo=BUSY&limit=100", "settled"),
		r.get("/settlements?payTo=BUSY&limit=100&cursor=EARLY", "settled"),
		r.get("/settlements?payTo=BUSY&network=stellar:pubnet", `"items":[]`),
		r.get("/settlements?payTo=RARE", "settled"))
}

// settle returns the time from the close of the payment's ledger to its answer.
func (r *rig) settle(body string) time.Duration {
	answer := r.call("POST /settle", body, `"success":true`)
	answered := time.Now()
	var settled struct {
		Transaction string `json:"transaction"`
	}
	harness.Check(json.Unmarshal(answer, &settled))
	landed, found := r.network.Transaction(settled.Transaction)
	if !found {
		panic("the network does not have " + settled.Transaction)
	}
	return answered.Sub(landed.Ledger.ClosedAt)
}

func (r *rig) catalog() []timing {
	return []timing{
		r.get("/discovery/resources?offset=OFFSET", "example.com"),
		r.get("/discovery/resources?payTo=RARE", "example.com"),
		r.get("/discovery/resources?payTo=BUSY&maxPrice=0.001&limit=100", "example.com"),
		r.get("/discovery/resources/LONG", "example.com"),
		r.get("/discovery/resources/WIDE", "field200"),
		r.get("/discovery/resources/LONG/usage?network=stellar:testnet", "settlements"),
		r.get("/discovery/sellers/BUSY/usage?network=stellar:testnet", "settlements"),
		r.get("/discovery/search?query=weather+forecast", "example.com"),
		r.get("/discovery/search?query=region", "example.com"),
		r.get("/discovery/search?query=region&payTo=RARE", "example.com"),
		r.get("/discovery/search?query=SENTENCES&limit=50", "resources"),
		r.request("POST /discovery/check", `{"url":"SHOP/weather"}`, "confirmed"),
		r.request("POST /discovery/check", `{"url":"SHOP/long"}`, `"offers"`).named("POST /discovery/check, 30 kB schema"),
		r.request("POST /discovery/resources/OWN/recheck", "", "published"),
		{name: "POST /discovery/resources/TOOL/withdraw", run: func() time.Duration {
			id, _ := r.newTool()
			body := encode(origincheck.Withdrawal{Signature: harness.Must(busySeller.Sign(bazaar.WithdrawalDigest(id, 1)))})
			return harness.Timed(func() { r.call("POST /discovery/resources/"+id.String()+"/withdraw", body, "quarantined") })
		}},
		{name: "POST /discovery/resources/TOOL/describe", run: func() time.Duration {
			id, demand := r.newTool()
			body := encode(origincheck.Description{Demand: demand, Signature: harness.Must(busySeller.Sign(bazaar.DescriptionDigest(id, 1, demand)))})
			return harness.Timed(func() { r.call("POST /discovery/resources/"+id.String()+"/describe", body, `"version":2`) })
		}},
	}
}

// newTool lists an MCP tool that names no host. It also returns a payment demand that says more of it.
func (r *rig) newTool() (id uuid.UUID, demand []byte) {
	name := fmt.Sprint("tool", time.Now().UnixNano())
	goods := market.NewTool("mcp://tool/"+name, name, busySeller.Address())
	ids := harness.Must(bazaartest.Seed(r.db.ctx, r.db.Pool, []bazaar.Content{{Resource: goods.URL(), Kind: bazaar.MCP, ToolName: name, Accepts: goods.Accepts}}))
	return ids[0], market.JSON(goods.Demand())
}

func (r *rig) history() []timing {
	return []timing{
		r.get("/discovery/resources/LONG/versions?limit=10", "example.com"),
		r.get("/discovery/resources/LONG/versions?after=LATE", "example.com"),
		r.get("/discovery/resources/LONG/diff?from=2&to=LAST", "edition"),
		r.get("/discovery/changes?limit=100", "example.com"),
		r.get("/discovery/log", "size"),
		r.get("/discovery/log/checkpoint", "souk"),
		r.get("/discovery/log/entries?start=DEEP&limit=20", "example.com"),
		r.get("/discovery/log/inclusion?index=7&size=SIZE", "proof"),
		r.get("/discovery/log/consistency?from=7&to=SIZE", "proof"),
	}
}

func (r *rig) pages() []timing {
	return []timing{
		r.get("/", "/listings/"),
		r.get("/?q=weather+forecast", "example.com"),
		r.get("/?payTo=RARE", "example.com"),
		r.get("/listings/LONG", "edition"),
		r.get("/listings/LONG?version=5", "edition"),
		r.get("/listings/WIDE", "weather"),
		r.get("/check", "<form"),
		r.request("POST /check", "url=SHOP/weather", "/listings/", "Content-Type", "application/x-www-form-urlencoded"),
		r.request("POST /listings/OWN/recheck", "", "weather"),
		r.get("/reference", "/settle"),
		r.get("/assets/souk.css", "body"),
	}
}

const listTools = `{"jsonrpc":"2.0","id":1,"method":"tools/list"}`

func (r *rig) tools() []timing {
	tool := func(name, arguments string) timing {
		body := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":%q,"arguments":%s}}`, name, arguments)
		return r.request("POST /mcp", body, "example.com").named("tool " + name + " " + arguments)
	}
	// The server keeps no sessions, so it has no stream to open or end.
	refused := func(method string) timing {
		return timing{name: method + " /mcp", run: func() time.Duration {
			return harness.Timed(func() {
				if response, _ := harness.Send(method, r.souk.URL+"/mcp", ""); response.StatusCode != http.StatusMethodNotAllowed {
					panic(method + " /mcp answered " + response.Status)
				}
			})
		}}
	}
	return []timing{
		r.request("POST /mcp", listTools, "get_resource").named("POST /mcp, tools/list"),
		refused(http.MethodGet),
		refused(http.MethodDelete),
		tool("search_resources", `{"query":"weather forecast under 1 cent"}`),
		tool("list_resources", `{"payTo":"RARE"}`),
		tool("get_resource", `{"id":"LONG"}`),
	}
}

// toolNames asks the service which MCP tools it has.
func (r *rig) toolNames() (names []string) {
	var answer struct {
		Result struct {
			Tools []struct {
				Name string `json:"name"`
			} `json:"tools"`
		} `json:"result"`
	}
	harness.Check(json.Unmarshal(r.call("POST /mcp", listTools, `"tools"`), &answer))
	for _, tool := range answer.Result.Tools {
		names = append(names, "tool "+tool.Name)
	}
	return names
}
