package discovery

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/internal/platform/embedding"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

var (
	testnet, pubnet = stellar.Testnet.ID, stellar.Pubnet.ID

	xlm      = stellar.ContractAddress([32]byte{1}).String()
	wide     = stellar.ContractAddress([32]byte{2}).String() // a dollar with 18 decimals
	impostor = stellar.ContractAddress([32]byte{3}).String()

	accepted = Assets{
		testnet: {stellar.Testnet.DefaultAsset(), {Contract: xlm, Symbol: "XLM", Decimals: 7}, {Contract: wide, Symbol: "USDT", Decimals: 18}},
		pubnet:  {stellar.Pubnet.DefaultAsset()},
	}
)

func seller(n int) string { return stellar.AccountAddress([32]byte{byte(n), byte(n >> 8)}).String() }

func muxed(n int, id uint64) string { return stellar.MuxedAddress([32]byte{byte(n)}, id).String() }

func option(network, asset, payTo, amount string) x402.Requirements {
	return x402.Requirements{
		Scheme: "exact", Network: network, Asset: asset, PayTo: payTo, Amount: amount, MaxTimeoutSeconds: 60, Extra: x402.SponsoredFees(),
	}
}

var aCent = option(testnet, stellar.Testnet.USDC, seller(1), "100000")

// sale is an HTTP resource whose host starts with its name. It costs a cent unless options are given.
func sale(name, description string, options ...x402.Requirements) bazaar.Content {
	if options == nil {
		options = []x402.Requirements{aCent}
	}
	return bazaar.Content{
		Resource: "https://" + name + ".example/", Kind: bazaar.HTTP, Method: "GET", Description: description, Accepts: options,
		Bazaar: bazaar.Extension{Info: jsontext.Value(`{"input":{"method":"GET","type":"http"}}`), Schema: jsontext.Value(`{"type":"object"}`)},
	}
}

func tool(name, description string, options ...x402.Requirements) bazaar.Content {
	content := sale(name, description, options...)
	content.Resource, content.Kind, content.Method, content.ToolName = "mcp://"+name+".example/", bazaar.MCP, "", "run"
	return content
}

func nameOf(resource string) string {
	_, rest, _ := strings.Cut(resource, "://")
	return strings.TrimSuffix(rest, ".example/")
}

func names(items []Item) string {
	var list []string
	for _, item := range items {
		list = append(list, nameOf(item.Resource))
	}
	return strings.Join(list, " ")
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A catalog is a fresh database.
type catalog struct {
	t    *testing.T
	pool *pgxpool.Pool
}

func newCatalog(t *testing.T) catalog { return catalog{t, pgtest.Pool(t)} }

func (c catalog) seed(contents ...bazaar.Content) []uuid.UUID {
	return must(bazaartest.Seed(c.t.Context(), c.pool, contents))
}

func (c catalog) seedListings(listings ...bazaartest.Listing) []uuid.UUID {
	return must(bazaartest.SeedListings(c.t.Context(), c.pool, listings...))
}

func (c catalog) revise(id uuid.UUID, content bazaar.Content) {
	must(0, bazaartest.Revise(c.t.Context(), c.pool, id, content))
}

func (c catalog) withdraw(id uuid.UUID) { must(0, bazaartest.Quarantine(c.t.Context(), c.pool, id)) }

// A replica is a Service behind a real HTTP server.
type replica struct {
	*Service
	t   *testing.T
	url string
}

// idleReplica serves a Service that is not running.
func (c catalog) idleReplica(load func(context.Context) (*embedding.Model, error)) replica {
	service, router := New(c.pool, Config{Assets: accepted, LoadModel: load}), httpapi.NewRouter()
	service.Routes(router)
	server := httptest.NewServer(router)
	c.t.Cleanup(server.Close)
	return replica{service, c.t, server.URL}
}

func (r replica) start() replica {
	var running sync.WaitGroup
	running.Go(func() { _ = r.Run(r.t.Context()) })
	r.t.Cleanup(running.Wait)
	r.catchUp()
	return r
}

func (c catalog) replica() replica { return c.idleReplica(nil).start() }

// semanticReplica returns once every listing has its vector.
func (c catalog) semanticReplica(model *embedding.Model) replica {
	r := c.idleReplica(func(context.Context) (*embedding.Model, error) { return model, nil }).start()
	r.awaitReadiness("hybrid")
	return r
}

func (r replica) awaitReadiness(detail string) {
	r.t.Helper()
	waitfor.True(r.t, "readiness to say "+detail, func() bool { return r.Ready(r.t.Context()) == httpapi.Status{OK: true, Detail: detail} })
}

// catchUp waits until the replica holds every version that the catalog has.
func (r replica) catchUp() {
	r.t.Helper()
	var revision int64
	const sum = `SELECT coalesce(sum(version), 0) FROM listings WHERE published_at IS NOT NULL`
	must(0, r.db.QueryRow(r.t.Context(), sum).Scan(&revision))
	waitfor.True(r.t, "the replica to catch up", func() bool {
		r.index.mu.RLock()
		defer r.index.mu.RUnlock()
		return r.index.revision == revision && r.syncedAt.Load() != 0
	})
}

type answer struct {
	status int
	header http.Header
	body   []byte
}

func (r replica) request(method, path string, header http.Header) answer {
	request := must(http.NewRequestWithContext(r.t.Context(), method, r.url+path, http.NoBody))
	request.Header = header
	response, err := http.DefaultClient.Do(request)
	must(0, err)
	defer response.Body.Close()
	return answer{response.StatusCode, response.Header, must(io.ReadAll(response.Body))}
}

func (r replica) get(path string) answer { return r.request(http.MethodGet, path, nil) }

func (a answer) refusal() httpapi.Error {
	var body struct {
		Error httpapi.Error `json:"error"`
	}
	must(0, json.Unmarshal(a.body, &body))
	body.Error.Status = a.status
	return body.Error
}

func read[T any](r replica, path string) T {
	r.t.Helper()
	var value T
	a := r.get(path)
	if err := json.Unmarshal(a.body, &value, json.RejectUnknownMembers(true)); err != nil || a.status != http.StatusOK {
		r.t.Fatalf("GET %s: %d %.300s: %v", path, a.status, a.body, err)
	}
	return value
}

func (r replica) list(parameters string) Listed {
	r.t.Helper()
	return read[Listed](r, "/discovery/resources?"+parameters)
}

func (r replica) search(text string, parameters ...string) Found {
	r.t.Helper()
	return read[Found](r, searchPath(text, parameters...))
}

func searchPath(text string, parameters ...string) string {
	return "/discovery/search?" + strings.Join(append(parameters, "query="+url.QueryEscape(text)), "&")
}
