// Package historyapi serves the catalog's past: each listing's versions and their
// differences, the log with its proofs, and a feed of changes for mirrors.
package historyapi

import (
	"errors"
	"math"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/souk402/souk/bazaar/history"
	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/internal/platform/httpapi"
)

// Codes of the history routes.
const (
	CodeVersionNotFound = "discovery_version_not_found"
	CodeBeyondLog       = "discovery_beyond_log"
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
	r.GET("/discovery/resources/:id/versions", route(s.versions))
	r.GET("/discovery/resources/:id/diff", route(s.diff))
	r.GET("/discovery/changes", route(s.changes))
	r.GET("/discovery/log", route(s.head))
	r.GET("/discovery/log/checkpoint", s.checkpoint)
	r.GET("/discovery/log/entries", route(s.entries))
	r.GET("/discovery/log/inclusion", route(s.inclusion))
	r.GET("/discovery/log/consistency", route(s.consistency))
}

type service struct{ log *history.Reader }

func route[Reply any](answer func(*gin.Context) (Reply, error)) gin.HandlerFunc {
	return func(c *gin.Context) {
		reply, err := answer(c)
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

// read parses the request's query string.
func read(c *gin.Context, parameters discovery.Parameters, required ...string) error {
	return parameters.Read(c.Request.URL.RawQuery, required...)
}

func atLeast(minimum int64, into *int64) discovery.Number {
	return discovery.Number{Into: into, Min: minimum}
}

// version converts a number to an int. One that is too large becomes a version that no listing has.
func version(n int64) int { return int(min(n, math.MaxInt32)) }
