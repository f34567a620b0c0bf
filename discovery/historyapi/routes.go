// Package historyapi serves the catalog's past: each listing's versions and their
// differences, the log with its proofs, and a feed of changes for mirrors.
package historyapi

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/gin-gonic/gin"
	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/history"
	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/internal/platform/httpapi"
)

// Codes of the history routes.
const (
	CodeVersionNotFound = "discovery_version_not_found"
	CodeBeyondLog       = "discovery_beyond_log"
	CodeCursorDiverged  = "discovery_cursor_diverged"
	CodeLogNotStarted   = "discovery_log_not_started"
	CodeLogDamaged      = "discovery_log_damaged"
)

const (
	defaultLimit = 100
	maxLimit     = 1000
)

// Routes serves the history that log reads.
func Routes(r gin.IRouter, log *history.Reader) {
	s := service{log: log}
	r.GET("/discovery/resources/:id/versions", route(s.versions, "after", "limit", "treeSize"))
	r.GET("/discovery/resources/:id/diff", route(s.diff, "from", "to"))
	r.GET("/discovery/changes", route(s.changes, "cursor", "limit"))
	r.GET("/discovery/log", route(s.head))
	r.GET("/discovery/log/checkpoint", s.checkpoint)
	r.GET("/discovery/log/entries", route(s.entries, "start", "limit"))
	r.GET("/discovery/log/inclusion", route(s.inclusion, "index", "size"))
	r.GET("/discovery/log/consistency", route(s.consistency, "from", "to"))
}

type service struct{ log *history.Reader }

// A request reads query parameters, and keeps the first error it finds in them.
type request struct {
	query url.Values
	id    string
	err   error
}

func route[Reply any](answer func(*gin.Context, *request) (Reply, error), known ...string) gin.HandlerFunc {
	return func(c *gin.Context) {
		reply, err := answer(c, newRequest(c, known))
		if err != nil {
			fail(c, err)
			return
		}
		// Content may be withheld at any moment, so caches must ask again each time.
		c.Header("Cache-Control", "no-cache")
		httpapi.JSON(c, http.StatusOK, reply)
	}
}

func fail(c *gin.Context, err error) {
	switch {
	case errors.Is(err, bazaar.ErrNotFound):
		err = discovery.ErrNotFound
	case errors.Is(err, history.ErrNotStarted):
		err = &httpapi.Error{
			Status: http.StatusServiceUnavailable, Code: CodeLogNotStarted, Retryable: true,
			Reason: "The log starts when a replica with the worker role first runs.",
		}
	case errors.Is(err, history.ErrDamaged):
		err = &httpapi.Error{Status: http.StatusInternalServerError, Code: CodeLogDamaged, Reason: "The stored log is not the one that was signed."}
	}
	httpapi.Fail(c, err)
}

func newRequest(c *gin.Context, known []string) *request {
	query, err := url.ParseQuery(c.Request.URL.RawQuery)
	r := &request{query: query, id: c.Param("id")}
	if err != nil {
		r.refuse("The query string is malformed.")
	}
	for name, values := range query {
		switch {
		case len(known) == 0:
			r.refuse("This route takes no parameters.")
		case !slices.Contains(known, name):
			r.refuse("The parameter %.40q is not known. This route takes %s.", name, strings.Join(known, ", "))
		case len(values) > 1:
			r.refuse("Give %s only once.", name)
		}
	}
	return r
}

func (r *request) refuse(format string, args ...any) {
	if r.err == nil {
		r.err = &httpapi.Error{Status: http.StatusBadRequest, Code: discovery.CodeInvalidParameter, Reason: fmt.Sprintf(format, args...)}
	}
}

// number reads a required whole number of at least least.
func (r *request) number(name string, least int64) int64 {
	n, err := strconv.ParseUint(r.query.Get(name), 10, 53)
	if err != nil || int64(n) < least {
		r.refuse("%s must be a whole number from %d to 2^53-1.", name, least)
	}
	return int64(n)
}

func (r *request) optional(name string, least, fallback int64) int64 {
	if !r.query.Has(name) {
		return fallback
	}
	return r.number(name, least)
}

// version converts a number to an int. One that is too large becomes a version that no listing has.
func version(n int64) int { return int(min(n, math.MaxInt32)) }

func (r *request) limit() int64 { return min(r.optional("limit", 1, defaultLimit), maxLimit) }

// listing returns the id in the path, or the request's first error.
func (r *request) listing() (uuid.UUID, error) {
	id, err := uuid.Parse(r.id)
	if r.err == nil && (err != nil || id.String() != r.id) {
		return id, bazaar.ErrNotFound
	}
	return id, r.err
}
