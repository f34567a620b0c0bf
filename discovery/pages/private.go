package pages

import (
	"html/template"
	"net/http"
	"sync"

	"github.com/gin-gonic/gin"

	"github.com/souk402/souk/internal/platform/httpapi"
)

// Private is middleware for a page whose address is a secret. It must come before any that can refuse a request.
func Private(c *gin.Context) {
	c.Header("Cache-Control", "no-store")
	c.Header("Referrer-Policy", "no-referrer")
	c.Header("X-Robots-Tag", "noindex, nofollow")
	showErrors(c)
}

// A Template is another package's page, inside the frame that all pages share.
type Template struct{ view view }

// Parse takes the text of a template that defines "page". It may use those of parts.html.
func Parse(text string) Template {
	return Template{sync.OnceValue(func() *template.Template { return template.Must(parse("parts.html")().Parse(text)) })}
}

// Serve answers with the page.
func (t Template) Serve(c *gin.Context, title string, data any) error {
	return render(c, http.StatusOK, t.view, frame{Title: title, Page: data})
}

// AssetRoutes serves what the frame loads. Routes includes it.
func AssetRoutes(router gin.IRouter) { router.Match(httpapi.ReadMethods, "/assets/:name", serveAsset) }
