package pages

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/gin-gonic/gin"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/internal/platform/httpapi"
)

// maxFormBytes holds the longest URL that can be listed, percent-encoded.
const maxFormBytes = 16 << 10

var (
	checkTemplate = parse("check.html")
	methods       = []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodHead}
)

type checkPage struct {
	// URL, Method and Tool are the form's fields. With a Tool, the Method is not used.
	URL, Method, Tool string
	Methods           []string
	// Problem says why no check was made.
	Problem string
	BaseURL string
	Keys    Keys

	// Report is nil until a check has been made. The fields below it come from the report.
	Report   *bazaar.Report
	Terms    []paymentOption
	Listings []checkedListing
	// HasListing reports that one of the Listings is for the method or tool that was checked.
	HasListing bool
	// Differs reports that a recheck would change a listing.
	Differs bool
}

// A checkedListing is a listing of the URL that was checked.
type checkedListing struct {
	bazaar.Status
	// Differences go from the listing's price and payee to those that the check found.
	Differences []change
	CanRecheck  bool
}

// check contacts the URL only on POST, so that following a link sends no request to a seller.
func (s *site) check(c *gin.Context) error {
	c.Request.Body = http.MaxBytesReader(c.Writer, c.Request.Body, maxFormBytes)
	if c.Request.ParseForm() != nil {
		return httpapi.BadRequest("The form is malformed, or its URL is too long.")
	}
	field := func(name string) string { return strings.TrimSpace(c.Request.Form.Get(name)) }
	page := checkPage{URL: field("url"), Method: cmp.Or(field("method"), http.MethodGet), Tool: field("tool"), Methods: methods, BaseURL: baseURL(c), Keys: s.Keys}
	var err error
	switch {
	case !slices.Contains(methods, page.Method):
		err = httpapi.BadRequest("Choose one of the methods offered.")
	case c.Request.Method == http.MethodPost:
		err = s.dryRun(c.Request.Context(), &page)
	}
	status, problem, err := formError(err)
	if err != nil {
		return err
	}
	page.Problem = problem
	return render(c, status, checkTemplate, frame{Title: "Check a resource", Section: "check", Page: page})
}

// dryRun makes the same check as `souk check`, and puts its report on the page.
func (s *site) dryRun(ctx context.Context, page *checkPage) error {
	if page.URL == "" {
		return httpapi.BadRequest("Paste the URL that buyers pay for.")
	}
	if !strings.Contains(page.URL, "://") {
		page.URL = "https://" + page.URL
	}
	report, err := s.Sellers.DryRun(ctx, page.URL, page.Method, page.Tool)
	if err != nil {
		return err
	}
	report.Warnings = report.OtherWarnings()
	page.Report = &report
	for _, offer := range report.Offers {
		for _, option := range offer.Accepts {
			page.Terms = append(page.Terms, paymentOption{Requirements: option, Price: s.priceOf(option)})
		}
	}
	for _, status := range report.Listings {
		listing := checkedListing{Status: status, CanRecheck: canRecheck(status.Check)}
		if status.Recheck != nil {
			page.Differs = true
			for _, c := range status.Recheck.Changes {
				listing.Differences = append(listing.Differences, showChange(c, s.pricesOn(status.Network)))
			}
		}
		page.Listings = append(page.Listings, listing)
		page.HasListing = page.HasListing || status.ToolName == page.Tool && (page.Tool != "" || status.Method == page.Method)
	}
	return nil
}
