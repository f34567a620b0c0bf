package books

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/google/uuid"

	"github.com/souk402/souk/discovery/pages"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/signin"
)

// The paths of the routes.
const (
	PagePath   = "/books"
	SalesPath  = "/books/sales"
	CSVPath    = "/books/sales.csv"
	TotalsPath = "/books/totals"
	LinksPath  = "/books/links"
)

const (
	defaultLimit, maxLimit = 100, 1000
	linkLifetime           = 15 * time.Minute
	// catchUpTimeout is outlasted only by a backlog, such as the payments of an earlier release.
	catchUpTimeout = 3 * time.Second
	// closeTimeout outlasts the wait to learn whether a failover lost commits.
	closeTimeout = 20 * time.Second
)

// Routes serves the books behind access.Gate's handler.
func (b *Books) Routes(router gin.IRouter, gate gin.HandlerFunc) {
	router.GET(PagePath, pages.Private, gate, handle(b.servePage))
	router.GET(CSVPath, gate, handle(b.serveCSV))
	router.GET(SalesPath, gate, handle(b.serveSales))
	router.GET(TotalsPath, gate, handle(b.serveTotals))
	router.POST(LinksPath, gate, handle(b.serveLink))
	router.POST(SalesPath+"/:id/close", gate, handle(b.serveClose))
}

func handle(serve func(*gin.Context) error) gin.HandlerFunc {
	return func(c *gin.Context) {
		c.Header("Cache-Control", "no-store")
		if err := serve(c); err != nil {
			httpapi.Fail(c, err)
		}
	}
}

var (
	errLinkExpired = httpapi.Unauthorized("This link has expired or is incomplete. Run `souk sales` for a new one.")
	errBehind      = &httpapi.Error{
		Status: http.StatusServiceUnavailable, Code: httpapi.CodeUnavailable, Retryable: true, RetryAfter: 10 * time.Second,
		Reason: "The books are still taking in earlier payments. Try again in a minute.",
	}
)

// linkHolder returns whose link a request has. A token that can do more than read has no place in a URL.
func (b *Books) linkHolder(c *gin.Context) (signin.Identity, error) {
	if seller, ok := b.SignIn.Holder(c.Query("token")); ok && seller.Scope == signin.Read {
		return seller, nil
	}
	return signin.Identity{}, errLinkExpired
}

// catchUpToRead refuses to show books that are incomplete.
func (b *Books) catchUpToRead(c *gin.Context) error {
	ctx, cancel := context.WithTimeout(c.Request.Context(), catchUpTimeout)
	defer cancel()
	err := b.CatchUp(ctx)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return errBehind
	}
	return err
}

// readQuery authenticates a request, reads its parameters, and brings the books up to date.
func (b *Books) readQuery(c *gin.Context, parameters ...string) (q query, err error) {
	if _, linked := c.GetQuery("token"); linked && slices.Contains(parameters, "token") {
		q.seller, err = b.linkHolder(c)
	} else {
		q.seller, err = b.SignIn.Seller(c, signin.Read)
	}
	if err != nil {
		return q, err
	}
	// A misspelt filter would otherwise give the wrong sum.
	values, parameters := c.Request.URL.Query(), append([]string{"since", "until"}, parameters...)
	for name := range values {
		if !slices.Contains(parameters, name) || len(values[name]) > 1 {
			return q, httpapi.BadRequest("The parameters are " + strings.Join(parameters, ", ") + ", each at most once.")
		}
	}
	if q.period, err = parsePeriod(values, time.Now()); err != nil {
		return q, err
	}
	if q.notCollected, err = strconv.ParseBool(c.DefaultQuery("uncollected", "false")); err != nil {
		return q, httpapi.BadRequest("uncollected must be true or false.")
	}
	return q, b.catchUpToRead(c)
}

// parsePeriod reads the first and the last day, and keeps both within the days that the books hold.
func parsePeriod(values url.Values, now time.Time) (period, error) {
	kept := keptPeriod(now)
	first, last := kept.start, kept.end.Add(-day)
	for name, date := range map[string]*time.Time{"since": &first, "until": &last} {
		if text := values.Get(name); text != "" {
			var err error
			if *date, err = time.Parse(time.DateOnly, text); err != nil {
				return period{}, httpapi.BadRequest(name + " must be a date such as 2026-01-31.")
			}
		}
	}
	p := period{slices.MaxFunc([]time.Time{first, kept.start}, time.Time.Compare), slices.MinFunc([]time.Time{last.Add(day), kept.end}, time.Time.Compare)}
	if !p.start.Before(p.end) {
		return p, httpapi.BadRequest(fmt.Sprintf("since must not be after until, and the books hold only the UTC days from %s to %s.",
			kept.start.Format(time.DateOnly), now.UTC().Format(time.DateOnly)))
	}
	return p, nil
}

func parseLimit(c *gin.Context) (int, error) {
	limit, err := strconv.Atoi(c.DefaultQuery("limit", strconv.Itoa(defaultLimit)))
	if err != nil || limit < 1 {
		return 0, httpapi.BadRequest("limit must be a whole number from 1.")
	}
	return min(limit, maxLimit), nil
}

func (b *Books) serveSales(c *gin.Context) error {
	q, err := b.readQuery(c, "uncollected", "limit", "cursor")
	if err != nil {
		return err
	}
	limit, err := parseLimit(c)
	if err != nil {
		return err
	}
	after, ok := parseCursor(c.Query("cursor"))
	if !ok {
		if c.Query("cursor") != "" {
			return httpapi.BadRequest("cursor must be the one that the previous page gave.")
		}
		after = cursor{}
	}
	page := Page{Heading: b.heading(q)}
	// One more shows whether there is a next page.
	if page.Items, err = b.sales(c.Request.Context(), q, after, limit+1); err != nil {
		return err
	}
	if page.Pagination.Limit = limit; len(page.Items) > limit {
		page.Items, page.Pagination.Cursor = page.Items[:limit], new(cursorOf(page.Items[limit-1]).String())
	}
	httpapi.JSON(c, http.StatusOK, &page)
	return nil
}

func (b *Books) serveTotals(c *gin.Context) error {
	q, err := b.readQuery(c, "limit")
	if err != nil {
		return err
	}
	routes, err := parseLimit(c)
	if err != nil {
		return err
	}
	totals, err := b.totals(c.Request.Context(), q, routes)
	if err == nil {
		httpapi.JSON(c, http.StatusOK, &totals)
	}
	return err
}

// serveLink gives a link no longer a life than what asked for it, so that links cannot renew each other.
func (b *Books) serveLink(c *gin.Context) error {
	seller, err := b.SignIn.Seller(c, signin.Read)
	if err != nil {
		return err
	}
	now := time.Now()
	if seller.Scope = signin.Read; seller.ExpiresAt.IsZero() || seller.ExpiresAt.Sub(now) > linkLifetime {
		seller.ExpiresAt = now.Add(linkLifetime)
	}
	session, err := b.SignIn.Issue(seller, now)
	if err == nil {
		httpapi.JSON(c, http.StatusOK, Link{Path: PagePath + "?token=" + session.Token, ExpiresAt: session.ExpiresAt})
	}
	return err
}

func (b *Books) serveClose(c *gin.Context) error {
	seller, err := b.SignIn.Seller(c, signin.Manage)
	if err != nil {
		return err
	}
	id, err := uuid.Parse(c.Param("id"))
	if err != nil {
		return errNotFound
	}
	ctx, cancel := context.WithTimeout(c.Request.Context(), closeTimeout)
	defer cancel()
	sale, err := b.close(ctx, seller, id)
	if err == nil {
		httpapi.JSON(c, http.StatusOK, &sale)
	}
	return err
}
