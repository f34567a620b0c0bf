package discovery

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"
	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/internal/platform/httpapi"
)

// Routes adds the listing, search and usage routes.
func (s *Service) Routes(r gin.IRouter) {
	for path, answer := range map[string]func(*gin.Context) (*page, error){
		"/discovery/resources": func(c *gin.Context) (*page, error) {
			request, err := parseList(c.Request.URL.RawQuery)
			if err != nil {
				return nil, err
			}
			return s.listPage(c.Request.Context(), request)
		},
		"/discovery/search": func(c *gin.Context) (*page, error) {
			request, err := parseSearch(c.Request.URL.RawQuery)
			if err != nil {
				return nil, err
			}
			return s.searchPage(c.Request.Context(), request)
		},
		"/discovery/resources/:id": func(c *gin.Context) (*page, error) {
			return pageOf(s.Get(c.Request.Context(), c.Param("id")))
		},
		"/discovery/resources/:id/usage": func(c *gin.Context) (*page, error) {
			return pageOf(s.listingUsage(c.Request.Context(), c.Param("id"), c.Request.URL.RawQuery))
		},
		"/discovery/sellers/:payTo/usage": func(c *gin.Context) (*page, error) {
			return pageOf(s.sellerUsage(c.Request.Context(), c.Param("payTo"), c.Request.URL.RawQuery))
		},
	} {
		r.Match([]string{http.MethodGet, http.MethodHead, http.MethodOptions}, path, httpapi.AllowAnyOrigin, func(c *gin.Context) {
			p, err := answer(c)
			if err != nil {
				httpapi.Fail(c, err)
				return
			}
			defer p.release()
			p.send(c)
		})
	}
}

func pageOf[T any](value T, err error) (*page, error) {
	if err != nil {
		return nil, err
	}
	body, err := json.Marshal(value, json.Deterministic(true))
	return &page{body: body, tagged: len(body)}, err
}

// send answers with the page, or with 304 if the caller already holds it.
// Caches must ask each time, or they would go on showing a withdrawn listing.
func (p *page) send(c *gin.Context) {
	tag := fmt.Sprintf(`"%016x"`, xxhash.Sum64(p.body[:p.tagged]))
	c.Header("ETag", "W/"+tag)
	c.Header("Cache-Control", "no-cache")
	if held := c.GetHeader("If-None-Match"); held == "*" || strings.Contains(held, tag) {
		c.Status(http.StatusNotModified)
		return
	}
	c.Header("Content-Length", strconv.Itoa(len(p.body)))
	c.Data(http.StatusOK, "application/json", p.body)
}
