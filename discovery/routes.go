package discovery

import (
	"bytes"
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
	get := func(path string, answer func(c *gin.Context, rawQuery string) (any, error)) {
		r.Match([]string{http.MethodGet, http.MethodHead, http.MethodOptions}, path, httpapi.AllowAnyOrigin, func(c *gin.Context) {
			value, err := answer(c, c.Request.URL.RawQuery)
			if err == nil {
				err = send(c, value)
			}
			if err != nil {
				httpapi.Fail(c, err)
			}
		})
	}
	get("/discovery/resources", func(c *gin.Context, rawQuery string) (any, error) {
		var r ListRequest
		if err := r.parameters(Parameters{"limit": &r.Limit, "offset": &r.Offset, "cursor": &r.Cursor, "asOf": &r.AsOf}).Read(rawQuery); err != nil {
			return nil, err
		}
		return s.List(c.Request.Context(), r)
	})
	get("/discovery/search", func(c *gin.Context, rawQuery string) (any, error) {
		var r SearchRequest
		if err := r.parameters(Parameters{"query": &r.Query, "limit": &r.Limit, "cursor": &r.Cursor, "weak": &r.Weak}).Read(rawQuery, "query"); err != nil {
			return nil, err
		}
		return s.Search(c.Request.Context(), r)
	})
	get("/discovery/resources/:id", func(c *gin.Context, _ string) (any, error) { return s.Get(c.Request.Context(), c.Param("id")) })
	get("/discovery/resources/:id/usage", func(c *gin.Context, rawQuery string) (any, error) {
		return s.listingUsage(c.Request.Context(), c.Param("id"), rawQuery)
	})
	get("/discovery/sellers/:payTo/usage", func(c *gin.Context, rawQuery string) (any, error) {
		return s.sellerUsage(c.Request.Context(), c.Param("payTo"), rawQuery)
	})
}

// send answers with the value as JSON, or with 304 if the caller already has it.
// Caches must ask each time, or they would go on showing a withdrawn listing.
func send(c *gin.Context, value any) error {
	body, err := json.Marshal(value, json.Deterministic(true))
	if err != nil {
		return err
	}
	hashed := body
	if _, isList := value.(Listed); isList {
		// The default asOf is the current time, which would change the ETag on every request.
		hashed = body[:bytes.LastIndex(body, []byte(`"asOf"`))]
	}
	tag := fmt.Sprintf(`"%016x"`, xxhash.Sum64(hashed))
	c.Header("ETag", "W/"+tag)
	c.Header("Cache-Control", "no-cache")
	if held := c.GetHeader("If-None-Match"); held == "*" || strings.Contains(held, tag) {
		c.Status(http.StatusNotModified)
		return nil
	}
	c.Header("Content-Length", strconv.Itoa(len(body)))
	c.Data(http.StatusOK, "application/json", body)
	return nil
}
