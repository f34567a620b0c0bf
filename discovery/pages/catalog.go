package pages

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"net/http"
	"strconv"
	"strings"

	"github.com/gin-gonic/gin"

	"github.com/souk402/souk/discovery"
)

const (
	itemsPerPage = 20
	// maxPage keeps a page's offset within what discovery takes.
	maxPage = 50_000
)

var catalogTemplate = parse("catalog.html")

type catalogPage struct {
	Form searchForm
	// Filters describes all that narrows the results, whether the form or the query's words set it.
	Filters []string
	Notes   []note
	Problem string

	// WeakCards follow Cards, under WeakNotice.
	Cards, WeakCards []card
	WeakNotice       string
	// From and To are the positions of the first and last card. Total is zero if it is not known.
	From, To, Total int
	// Truncated marks the last page of a ranking that was cut.
	Truncated bool
	// First, Previous and Next link to other pages of the same results.
	First, Previous, Next string
	// Unfiltered links to the same search without its filters, if it has any.
	Unfiltered string
	BaseURL    string
	Keys       Keys
}

// A note tells the visitor of something that the search did not do. It may link to a search that does.
type note struct{ Text, Action, Link string }

func (s *site) catalog(c *gin.Context) error {
	number, _ := strconv.Atoi(c.Query("page")) // anything else is the first page
	number = min(max(number, 1), maxPage)
	form, err := s.readForm(c.Request.URL.Query())
	page := catalogPage{Form: form, Filters: form.filters(), BaseURL: baseURL(c), Keys: s.Keys}
	if len(page.Filters) > 0 {
		page.Unfiltered = searchForm{}.link("q", form.Query)
	}
	if err == nil {
		err = s.fill(c.Request.Context(), &page, number)
	}
	status, problem, err := formError(err)
	if err != nil {
		return err
	}
	page.Problem = problem
	reloadOnBack(c)
	return render(c, status, catalogTemplate, frame{Title: cmp.Or(form.Query, "Catalog"), Section: "catalog", Page: page})
}

// reloadOnBack keeps the page out of the browser's back/forward cache, which would show its results under
// the form as it was last edited. Chrome caches even a no-store page, unless a cookie has changed since.
// The cookie is never read.
func reloadOnBack(c *gin.Context) {
	c.Header("Cache-Control", "no-store")
	http.SetCookie(c.Writer, &http.Cookie{
		Name: "results", Value: fmt.Sprint(crc32.ChecksumIEEE([]byte(c.Request.URL.RawQuery))),
		MaxAge: 1, HttpOnly: true, SameSite: http.SameSiteStrictMode,
	})
}

// fill reads the page of results with this number, from 1.
func (s *site) fill(ctx context.Context, page *catalogPage, number int) error {
	form, offset := page.Form, (number-1)*itemsPerPage
	var next *string
	if form.Query == "" {
		listed, err := s.Catalog.List(ctx, discovery.ListRequest{Filter: form.Filter, Limit: itemsPerPage, Offset: offset})
		if err != nil {
			return err
		}
		page.Cards, page.Total, next = s.cards(listed.Items...), listed.Pagination.Total, listed.Pagination.Cursor
	} else {
		found, err := s.Catalog.Search(ctx, discovery.SearchRequest{Filter: form.Filter, Query: form.Query, Limit: itemsPerPage, Offset: offset, Weak: true})
		if err != nil {
			return err
		}
		strong := found.StrongCount()
		page.Cards, page.WeakCards = s.cards(found.Resources[:strong]...), s.cards(found.Resources[strong:]...)
		page.WeakNotice, page.Truncated, next = discovery.WeakNotice(strong > 0 || number > 1), found.Souk.Truncated, found.Pagination.Cursor
		page.explain(found.Souk)
	}
	page.From, page.To = offset+1, offset+len(page.Cards)+len(page.WeakCards)
	if next != nil {
		page.Next = form.link("page", strconv.Itoa(number+1))
	} else if !page.Truncated {
		page.Total = page.To
	}
	if number > 1 {
		page.First, page.Previous = form.link("page", ""), form.link("page", strconv.Itoa(number-1))
	}
	return nil
}

// explain tells the visitor which words became filters, which did not, and why results may be missing.
func (p *catalogPage) explain(facts discovery.SearchFacts) {
	for _, recognised := range facts.Recognised {
		name, value, _ := strings.Cut(recognised, "=")
		p.Filters = append(p.Filters, describeFilter(name, value))
	}
	for _, ignored := range facts.Ignored {
		n := note{Text: fmt.Sprintf("“%s” set no price limit, because it names no currency that is known here. Add $ to it, or use “Up to”.", ignored.Value)}
		if ignored.Reason == discovery.Overridden {
			n = note{
				Text:   fmt.Sprintf("Your words ask for “%s”, but a filter above says otherwise and was used instead.", describeFilter(ignored.Filter, ignored.Value)),
				Action: "Follow my words", Link: p.Form.link(ignored.Filter, ""),
			}
		}
		p.Notes = append(p.Notes, n)
	}
	if facts.Degraded != "" {
		n := note{Text: "Results may be missing: " + facts.Degraded.Explain() + "."}
		if facts.Degraded != discovery.EmbeddingsOff {
			n.Action, n.Link = "Search again", p.Form.link("page", "")
		}
		p.Notes = append(p.Notes, n)
	}
}
