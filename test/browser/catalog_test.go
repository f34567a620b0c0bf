//go:build slow

package browser

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/bazaar/history"
	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/discovery/historyapi/historytest"
	"github.com/souk402/souk/discovery/pages"
	"github.com/souk402/souk/discovery/search"
	"github.com/souk402/souk/internal/platform/embedding"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/test/harness"
	"github.com/souk402/souk/test/market"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// rechecks queues real checks. No worker runs them, so the visitor sees one wait.
type rechecks struct {
	pages.Sellers
	catalog *bazaar.Catalog
}

func (r rechecks) Recheck(ctx context.Context, id uuid.UUID) error { return r.catalog.Recheck(ctx, id) }

// startLoading serves the pages of a service that accepts XLM too, and whose model never finishes loading.
func startLoading(t *testing.T) *historytest.Site {
	assets := discovery.Assets{stellar.Testnet.ID: {stellar.Testnet.DefaultAsset(), {Contract: stellar.ContractAddress([32]byte{1}).String(), Symbol: "XLM", Decimals: 7}}}
	site := historytest.StartWith(t, discovery.Config{Assets: assets, LoadModel: func(ctx context.Context) (*embedding.Model, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	}})
	queue, err := jobs.NewClient(site.Pool)
	must(t, err)
	catalog := bazaar.New(site.Pool, queue, nil, bazaar.Config{Networks: []stellar.Network{stellar.Testnet}})
	pages.Routes(site.Router, pages.Config{
		Catalog: site.Catalog, History: history.NewReader(site.Pool), Sellers: rechecks{catalog: catalog}, Assets: assets,
	})
	return site
}

func TestAVisitorToALargeCatalog(t *testing.T) {
	site := startLoading(t)
	var contents []bazaar.Content
	for i := range search.MaxResults + 5 {
		c := historytest.Content(fmt.Sprint("api/v2/weather/forecasts/by-region/northern-europe/hourly/", i), "500000", byte(i))
		c.ServiceName, c.Description = fmt.Sprint("Northern Weather Service No. ", i), "An hourly forecast."
		c.Accepts = append(c.Accepts, historytest.Content("", "100000", byte(i)).Accepts...)
		contents = append(contents, c)
	}
	_, err := bazaartest.Seed(t.Context(), site.Pool, contents)
	must(t, err)

	withBody := func(name, input string) uuid.UUID {
		c := historytest.Content(name, "100000", 1)
		c.Method, c.Bazaar = "POST", bazaar.Extension{Info: jsontext.Value(`{"input":` + input + `}`), Schema: jsontext.Value(`{}`)}
		return site.List(c)
	}
	ids := map[string]uuid.UUID{
		"text":    withBody("text", `{"bodyType":"text","body":"A letter"}`),
		"array":   withBody("array", `{"bodyType":"json","body":["Oslo"]}`),
		"failing": site.List(historytest.Content("failing", "100000", 1)),
		"blocked": site.List(historytest.Content("blocked", "100000", 1)),
		"gone":    site.List(historytest.Content("gone", "100000", 1)),
	}
	site.Block(ids["blocked"])
	must(t, bazaartest.Quarantine(t.Context(), site.Pool, ids["gone"]))
	site.Exec(`UPDATE listings SET check_result = '{"result":"unreachable","reason":"It timed out.","checkedAt":"2026-01-01T00:00:00Z"}'
		WHERE id IN ($1, $2)`, ids["failing"], ids["gone"])

	terms := strings.Repeat("Sends a parcel to any address in the country. ", 6)
	parcels := historytest.Content("parcels", "100000", 1)
	parcels.Method, parcels.Description = "POST", terms+"Refunds are given for a late parcel."
	parcels.OtherOptions = []bazaar.OtherOption{{Requirements: historytest.Content("", "100000", 2).Accepts[0]}}
	parcels.Bazaar = bazaar.Extension{
		Info: jsontext.Value(`{"input":{"bodyType":"json","body":{"to":{"city":"Oslo","kind":"home"}}}}`),
		Schema: jsontext.Value(`{"properties":{"input":{"properties":{"headers":{"required":["X-Account"]},"body":{"required":["to"],"properties":{"to":
			{"type":"object","required":["city"],"properties":{"city":{"type":"string","description":"Where it goes"},"kind":{"enum":["home","office"]}}}}}}}}}`),
	}
	ids["parcels"] = site.List(parcels)
	site.AwaitListed(209)
	site.Router.POST("/finish-check", func(c *gin.Context) {
		parcels.Description = strings.Replace(parcels.Description, "given", "refused", 1)
		if err := bazaartest.Revise(c, site.Pool, ids["parcels"], parcels); err != nil {
			t.Error(err)
		}
		if _, err := site.Pool.Exec(c, `UPDATE listings SET check_asked = 0`); err != nil {
			t.Error(err)
		}
	})

	if output, err := visitor(t, "js/pages-catalog.mjs", site.URL, string(market.JSON(ids))).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
}

func TestAVisitorWhoIsRateLimited(t *testing.T) {
	souk, err := harness.Serve(harness.Env{"DATABASE_URL": pgtest.URL(t), "ROLES": "discovery", "RATE_LIMIT_PER_MINUTE": "1"})
	must(t, err)
	t.Cleanup(souk.Stop)
	if output, err := visitor(t, "js/pages-limited.mjs", souk.URL).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
}
