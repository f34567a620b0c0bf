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
	"github.com/souk402/souk/discovery/history/historytest"
	"github.com/souk402/souk/discovery/pages"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/sdk/stellar"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// rechecks queues real checks. No worker runs them, so the visitor sees one wait.
type rechecks struct {
	pages.Sellers
	catalog *bazaar.Catalog
}

func (r rechecks) Recheck(ctx context.Context, id uuid.UUID) error { return r.catalog.Recheck(ctx, id) }

func TestAVisitorToALargeCatalog(t *testing.T) {
	site := historytest.Start(t)
	queue, err := jobs.NewClient(site.Pool)
	must(t, err)
	catalog := bazaar.New(site.Pool, queue, nil, bazaar.Config{Networks: []stellar.Network{stellar.Testnet}})
	pages.Routes(site.Router, pages.Config{
		Catalog: site.Catalog, History: history.NewReader(site.Pool), Sellers: rechecks{catalog: catalog}, Assets: historytest.Assets,
	})

	var contents []bazaar.Content
	for i := range 45 {
		c := historytest.Content(fmt.Sprint("api/v2/weather/forecasts/by-region/northern-europe/hourly/", i), "500000", byte(i))
		c.ServiceName, c.Description = fmt.Sprint("Northern Weather Service No. ", i), "An hourly forecast."
		c.Accepts = append(c.Accepts, historytest.Content("", "100000", byte(i)).Accepts...)
		contents = append(contents, c)
	}
	_, err = bazaartest.Seed(t.Context(), site.Pool, contents)
	must(t, err)

	terms := strings.Repeat("Sends a parcel to any address in the country. ", 6)
	parcels := historytest.Content("parcels", "100000", 1)
	parcels.Method, parcels.Description = "POST", terms+"Refunds are given for a late parcel."
	parcels.OtherOptions = []bazaar.OtherOption{{Requirements: historytest.Content("", "100000", 2).Accepts[0]}}
	parcels.Bazaar = bazaar.Extension{
		Info: jsontext.Value(`{"input":{"bodyType":"json","body":{"to":{"city":"Oslo","kind":"home"}}}}`),
		Schema: jsontext.Value(`{"properties":{"input":{"properties":{"headers":{"required":["X-Account"]},"body":{"required":["to"],"properties":{"to":
			{"type":"object","required":["city"],"properties":{"city":{"type":"string","description":"Where it goes"},"kind":{"enum":["home","office"]}}}}}}}}}`),
	}
	id := site.List(parcels)
	site.AwaitListed(46)
	site.Router.POST("/finish-check", func(c *gin.Context) {
		parcels.Description = strings.Replace(parcels.Description, "given", "refused", 1)
		if err := bazaartest.Revise(c, site.Pool, id, parcels); err != nil {
			t.Error(err)
		}
		if _, err := site.Pool.Exec(c, `UPDATE listings SET check_asked = 0`); err != nil {
			t.Error(err)
		}
	})

	if output, err := visitor(t, "js/pages-catalog.mjs", site.URL, id.String()).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
}
