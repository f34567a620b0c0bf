package pages

import (
	"cmp"
	"context"
	"errors"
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
	URL, Method string
	Methods     []string
	Problem     string
	BaseURL     string

	Listings []bazaar.Listing
	// Answer is what the URL said just now, if it was asked.
	Answer *bazaar.Check
}

// check asks the URL only on POST, so that following a link sends no request to a seller.
func (s *site) check(c *gin.Context) error {
	c.Request.Body = http.MaxBytesReader(c.Writer, c.Request.Body, maxFormBytes)
	if c.Request.ParseForm() != nil {
		return httpapi.BadRequest("The form is malformed, or its URL is too long.")
	}
	form := c.Request.Form
	page := checkPage{URL: strings.TrimSpace(form.Get("url")), Method: cmp.Or(form.Get("method"), http.MethodGet), Methods: methods, BaseURL: baseURL(c)}
	var err error
	switch {
	case !slices.Contains(methods, page.Method):
		err = httpapi.BadRequest("Choose one of the methods offered.")
	case c.Request.Method == http.MethodPost:
		err = s.ask(c.Request.Context(), &page)
	}
	status, problem, err := inForm(err)
	if err != nil {
		return err
	}
	page.Problem = problem
	render(c, status, checkTemplate, frame{Title: "Check a resource", Section: "check", Page: page})
	return nil
}

func (s *site) ask(ctx context.Context, page *checkPage) (err error) {
	if page.URL == "" {
		return httpapi.BadRequest("Paste the URL that buyers pay for.")
	}
	if !strings.Contains(page.URL, "://") {
		page.URL = "https://" + page.URL
	}
	page.Listings, err = s.Sellers.Find(ctx, page.URL)
	// The dry run explains a URL that could never be listed.
	if _, unlistable := errors.AsType[*bazaar.Problem](err); err != nil && !unlistable {
		return err
	}
	// A listed resource is asked as it is listed, whatever method was left in the form.
	asked := bazaar.Content{Method: page.Method}
	if len(page.Listings) > 0 && !slices.ContainsFunc(page.Listings, func(l bazaar.Listing) bool { return l.Content.Method == page.Method }) {
		asked = page.Listings[0].Content
		page.Method = asked.Method
	}
	answer, err := s.Sellers.DryRun(ctx, page.URL, asked.Method, asked.ToolName)
	if err == nil {
		page.Answer = &answer
	}
	return err
}
