// Package pages serves the catalog to people: search, listings with their
// history, a check for sellers, and the API reference.
//
// Nearly all that a page shows was written by a stranger. So pages carry no
// script, load nothing from another host, and never link to a seller's URL.
package pages

import (
	"context"
	"errors"
	"net/http"

	"github.com/gin-gonic/gin"
	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/history"
	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/internal/httpapi"
)

// Config holds what the pages read.
type Config struct {
	Catalog *discovery.Service
	History *history.Reader
	Sellers Sellers
	Assets  discovery.Assets
	OpenAPI func() []byte
}

// Sellers answers the seller check. Its refusals are *httpapi.Error.
type Sellers interface {
	// Find returns the listings of a URL, in any state.
	Find(ctx context.Context, url string) ([]bazaar.Listing, error)
	// DryRun asks the URL, or the named tool there, what it sells. It changes nothing.
	DryRun(ctx context.Context, url, method, toolName string) (bazaar.Check, error)
	Recheck(ctx context.Context, id uuid.UUID) error
}

type site struct{ Config }

// Routes serves the pages.
func Routes(r gin.IRouter, config Config) {
	s := &site{config}
	r.GET("/", handle(s.catalog))
	r.GET("/listings/:id", handle(s.listing))
	r.POST("/listings/:id/recheck", handle(s.recheck))
	r.GET("/check", handle(s.check))
	r.POST("/check", handle(s.check))
	r.GET("/reference", handle(referencePage(config.OpenAPI)))
	r.GET("/assets/:name", serveAsset)
}

var (
	errorTemplate = parse("error.html")
	sameSite      = http.NewCrossOriginProtection()
	errCrossSite  = &httpapi.Error{Status: http.StatusForbidden, Code: httpapi.CodeForbidden, Reason: "This form works only from Souk's own pages."}
)

// handle answers a page's error with a page.
func handle(page func(*gin.Context) error) gin.HandlerFunc {
	return func(c *gin.Context) {
		var err error = errCrossSite
		if sameSite.Check(c.Request) == nil {
			err = page(c)
		}
		if err == nil {
			return
		}
		refusal := httpapi.Explain(c, err)
		render(c, refusal.Status, errorTemplate, frame{Title: http.StatusText(refusal.Status), Page: refusal})
	}
}

// inForm tells a refusal, which is shown beside the form that caused it, from a failure.
func inForm(err error) (status int, reason string, _ error) {
	if refusal, ok := errors.AsType[*httpapi.Error](err); ok {
		return refusal.Status, refusal.Reason, nil
	}
	return http.StatusOK, "", err
}

// baseURL is where the visitor reached this service, for commands to paste.
func baseURL(c *gin.Context) string {
	if c.Request.TLS != nil || c.GetHeader("X-Forwarded-Proto") == "https" {
		return "https://" + c.Request.Host
	}
	return "http://" + c.Request.Host
}
