package pages

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/gin-gonic/gin"

	"github.com/souk402/souk/internal/platform/httpapi"
)

var errorTemplate = parse("error.html")

type errorPage struct {
	Status int
	Reason string
}

// showErrors makes every refusal of the request a page, those of middleware included.
func showErrors(c *gin.Context) { httpapi.WriteErrorsWith(c, writeErrorPage) }

func writeErrorPage(c *gin.Context, refusal *httpapi.Error) {
	page := errorPage{Status: refusal.Status, Reason: refusal.Reason}
	// These reasons speak of routes and headers, which a visitor cannot see.
	switch header := c.Writer.Header(); refusal.Code {
	case httpapi.CodeNotFound:
		page.Reason = "There is no page at this address."
	case httpapi.CodeRateLimited:
		page.Reason = fmt.Sprintf("Too many requests have come from your address. Try again in %s.", count(header.Get("Retry-After"), "second"))
	case httpapi.CodeInternal:
		page.Reason = fmt.Sprintf("Something failed on our side. Try again, or tell the operator the number `%s`.", header.Get("X-Request-Id"))
	}
	_ = render(c, page.Status, errorTemplate, frame{Title: http.StatusText(page.Status), Page: page}) // it writes only two plain fields
}

// notFound answers a program with JSON, and a browser with a page or with the address it meant.
func notFound(c *gin.Context) {
	c.Header("Vary", "Accept")
	if strings.Contains(c.GetHeader("Accept"), "text/html") {
		// A clean path starts with one slash, so it cannot name another host.
		meant := url.URL{Path: path.Clean("/" + c.Request.URL.Path), RawQuery: c.Request.URL.RawQuery}
		if meant.Path != c.Request.URL.Path && slices.Contains(httpapi.ReadMethods, c.Request.Method) {
			c.Redirect(http.StatusMovedPermanently, meant.String())
			return
		}
		showErrors(c)
	}
	httpapi.Fail(c, httpapi.ErrNoRoute)
}

// formError returns the status and reason of an *httpapi.Error, to show beside the form that caused it.
// Any other error is our own failure, and is returned as it is.
func formError(err error) (status int, reason string, _ error) {
	if refusal, ok := errors.AsType[*httpapi.Error](err); ok {
		return refusal.Status, refusal.Reason, nil
	}
	return http.StatusOK, "", err
}
