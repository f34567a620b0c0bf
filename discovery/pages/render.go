package pages

import (
	"bytes"
	"cmp"
	"embed"
	"fmt"
	"html/template"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/internal/platform/shorten"
	"github.com/souk402/souk/internal/platform/terminal"
)

const contentPolicy = "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

//go:embed templates assets
var files embed.FS

// A frame is the data for layout.html: the title, the current section of the menu, and the page inside.
type frame struct {
	Title   string
	Section string
	Feed    string // the path of the page's Atom feed, if it has one
	Page    any
}

var functions = template.FuncMap{
	"asset": func(name string) string { return "/assets/" + name + "?v=" + assets()[name].version },
	// Escaping stops markup, but not a direction override that makes text read as other text.
	"text":        terminal.Text,
	"short":       shortAddress,
	"network":     networkName,
	"date":        func(t time.Time) string { return t.UTC().Format("2 Jan 2006, 15:04 UTC") },
	"iso":         func(t time.Time) string { return t.UTC().Format(time.RFC3339) },
	"count":       count,
	"elide":       shorten.Middle,
	"displayName": func(term any) string { return displayName(fmt.Sprint(term)) },
	"split":       strings.Split,
	"odd":         func(n int) bool { return n%2 == 1 },
}

// A Template is a page inside the frame that all pages share. It is parsed when it is first shown.
type Template func() *template.Template

func parse(name string) Template {
	return sync.OnceValue(func() *template.Template {
		return template.Must(template.New("layout.html").Funcs(functions).
			ParseFS(files, "templates/layout.html", "templates/parts.html", "templates/"+name))
	})
}

// Parse takes the text of another package's template, which defines "page". It may use those of parts.html.
func Parse(text string) Template {
	return sync.OnceValue(func() *template.Template { return template.Must(parse("parts.html")().Parse(text)) })
}

// Serve answers with the page.
func (t Template) Serve(c *gin.Context, title string, data any) error {
	return render(c, http.StatusOK, t, frame{Title: title, Page: data})
}

func render(c *gin.Context, status int, page Template, data frame) error {
	var html bytes.Buffer
	if err := page().Execute(&html, data); err != nil {
		return fmt.Errorf("render a page: %w", err)
	}
	send(c, status, html.Bytes())
	return nil
}

func send(c *gin.Context, status int, html []byte) {
	c.Header("Content-Security-Policy", contentPolicy)
	c.Header("Referrer-Policy", cmp.Or(c.Writer.Header().Get("Referrer-Policy"), "same-origin"))
	c.Writer.Header().Add("Cache-Control", "no-cache")
	c.Data(status, "text/html; charset=utf-8", html)
}

type asset struct {
	mediaType, version string
	data               []byte
}

var assets = sync.OnceValue(func() map[string]asset {
	return map[string]asset{
		"souk.css":    embedded("text/css; charset=utf-8", "base.css", "parts.css", "pages.css", "books.css"),
		"chevron.svg": embedded("image/svg+xml", "chevron.svg"),
		"icon.svg":    embedded("image/svg+xml", "icon.svg"),
	}
})

func embedded(mediaType string, names ...string) asset {
	a := asset{mediaType: mediaType}
	for _, name := range names {
		data, err := files.ReadFile("assets/" + name)
		if err != nil {
			panic(err) // compiled in
		}
		a.data = append(a.data, data...)
	}
	a.version = logformat.Digest(a.data).String()[:12]
	return a
}

func serveAsset(c *gin.Context) {
	a, ok := assets()[c.Param("name")]
	if !ok {
		notFound(c)
		return
	}
	// During an upgrade a page may ask an old replica for the new version.
	if c.Query("v") == a.version {
		c.Header("Cache-Control", "public, max-age=31536000, immutable")
	}
	c.Data(http.StatusOK, a.mediaType, a.data)
}
