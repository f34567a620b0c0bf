// Package pages serves the catalog to people: search, listings with their
// history, a check for sellers, and the API reference.
//
// Nearly all that a page shows was written by a stranger. So pages carry no
// script, load nothing from another host, and never link to a seller's URL.
package pages

import (
	"context"
	"net/http"

	"github.com/gin-gonic/gin"
	"github.com/google/uuid"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/history"
	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/internal/platform/httpapi"
)

// Config holds what the pages read.
type Config struct {
	Catalog *discovery.Service
	History *history.Reader
	Sellers Sellers
	Assets  discovery.Assets
	OpenAPI func() []byte
	Dev     Dev
	Keys    Keys
}

// Keys says when a seller needs an API key, and whether it can make its own.
type Keys struct {
	RequiredOn  []string // network ids
	SelfService bool
}

// Sellers answers the seller check. Its refusals are *httpapi.Error.
type Sellers interface {
	// DryRun asks the URL, or the named tool there, what it sells. It changes nothing.
	DryRun(ctx context.Context, url, method, toolName string) (bazaar.Report, error)
	Recheck(ctx context.Context, id uuid.UUID) error
}

type site struct {
	Config
	charts *lru.Cache[chartKey, []pricePoint]
}

// Routes serves the pages, and answers a browser that asks for a path with no route.
// The limits run before each page. Assets are exempt, so that the page that reports a rate limit can load its style sheet.
func Routes(router *gin.Engine, config Config, limits ...gin.HandlerFunc) {
	s := &site{Config: config}
	s.charts, _ = lru.New[chartKey, []pricePoint](cachedCharts) // It fails only on a size below 1.
	r := router.Group("", showErrors).Group("", limits...)
	r.Match(httpapi.ReadMethods, "/", handle(s.catalog))
	r.Match(httpapi.ReadMethods, "/listings/:id", handle(s.listing))
	r.Match(httpapi.ReadMethods, "/listings/:id/feed.atom", handle(s.feed))
	r.POST("/listings/:id/recheck", handle(s.recheck))
	r.Match(httpapi.ReadMethods, "/check", handle(s.check))
	r.POST("/check", handle(s.check))
	r.Match(httpapi.ReadMethods, "/reference", handle(referencePage(config.OpenAPI)))
	AssetRoutes(router)
	router.NoRoute(notFound)
}

// AssetRoutes serves what the frame loads. Routes includes it.
func AssetRoutes(router gin.IRouter) { router.Match(httpapi.ReadMethods, "/assets/:name", serveAsset) }

// Private is middleware for a page whose address is a secret. It must come before any that can refuse a request.
func Private(c *gin.Context) {
	c.Header("Cache-Control", "no-store")
	c.Header("Referrer-Policy", "no-referrer")
	c.Header("X-Robots-Tag", "noindex, nofollow")
	showErrors(c)
}

var (
	sameSite     = http.NewCrossOriginProtection()
	errCrossSite = httpapi.Forbidden("This form works only from Souk's own pages.")
)

// handle refuses another site's form, and answers a page's error.
func handle(page func(*gin.Context) error) gin.HandlerFunc {
	return func(c *gin.Context) {
		if sameSite.Check(c.Request) != nil {
			httpapi.Fail(c, errCrossSite)
		} else if err := page(c); err != nil {
			httpapi.Fail(c, err)
		}
	}
}

// baseURL is where the visitor reached this service, for commands to paste.
func baseURL(c *gin.Context) string {
	if c.Request.TLS != nil || c.GetHeader("X-Forwarded-Proto") == "https" {
		return "https://" + c.Request.Host
	}
	return "http://" + c.Request.Host
}
