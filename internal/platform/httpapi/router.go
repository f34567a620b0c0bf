package httpapi

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

var requestDuration = promauto.NewHistogramVec(prometheus.HistogramOpts{
	Name:    "souk_http_request_duration_seconds",
	Help:    "Time to answer a request.",
	Buckets: []float64{.001, .005, .025, .1, .25, 1, 2.5, 6, 12, 30},
}, []string{"method", "route", "status"})

// ReadMethods are the methods of a route that only reads. Monitors and link checkers send HEAD.
var ReadMethods = []string{http.MethodGet, http.MethodHead}

func init() { gin.SetMode(gin.ReleaseMode) }

// NewRouter returns a router that names, times and logs each request, and
// answers a panic or an unknown route with a coded error.
func NewRouter() *gin.Engine {
	router := gin.New()
	router.RedirectTrailingSlash = false
	router.ForwardedByClientIP = false
	router.Use(observe, survivePanic)
	router.NoRoute(func(c *gin.Context) { Fail(c, ErrNoRoute) })
	return router
}

type requestIDKey struct{}

func observe(c *gin.Context) {
	started := time.Now()
	id := strconv.FormatUint(rand.Uint64(), 16)
	ctx := context.WithValue(c.Request.Context(), requestIDKey{}, id)
	c.Request = c.Request.WithContext(ctx)
	c.Header("X-Request-Id", id)
	c.Header("X-Content-Type-Options", "nosniff")
	c.Next()

	// Only registered routes become labels: a caller can invent any path or method.
	method, route := c.Request.Method, c.FullPath()
	if route == "" {
		method, route = "other", "unknown"
	}
	elapsed := time.Since(started)
	requestDuration.WithLabelValues(method, route, strconv.Itoa(c.Writer.Status())).Observe(elapsed.Seconds())
	slog.LogAttrs(ctx, slog.LevelDebug, "request", slog.String("method", method), slog.String("route", route),
		slog.Int("status", c.Writer.Status()), slog.Duration("elapsed", elapsed))
}

func survivePanic(c *gin.Context) {
	defer func() {
		switch value := recover(); value {
		case nil:
		case http.ErrAbortHandler:
			panic(value)
		default:
			Fail(c, fmt.Errorf("panic: %v\n%s", value, debug.Stack()))
		}
	}()
	c.Next()
}

// WithRequestIDs returns a log handler that adds the id of the request being served.
func WithRequestIDs(next slog.Handler) slog.Handler { return requestIDs{next} }

type requestIDs struct{ slog.Handler }

func (h requestIDs) Handle(ctx context.Context, record slog.Record) error {
	if id, ok := ctx.Value(requestIDKey{}).(string); ok {
		record.AddAttrs(slog.String("request", id))
	}
	return h.Handler.Handle(ctx, record)
}

func (h requestIDs) WithAttrs(attrs []slog.Attr) slog.Handler {
	return requestIDs{h.Handler.WithAttrs(attrs)}
}

func (h requestIDs) WithGroup(name string) slog.Handler {
	return requestIDs{h.Handler.WithGroup(name)}
}

// AllowAnyOrigin lets pages on any site read the routes after it. It suits
// only routes that need no credentials.
func AllowAnyOrigin(c *gin.Context) {
	c.Header("Access-Control-Allow-Origin", "*")
	c.Header("Access-Control-Expose-Headers", "*")
	if c.Request.Method == http.MethodOptions {
		c.Header("Access-Control-Allow-Methods", "*")
		c.Header("Access-Control-Allow-Headers", "*")
		c.Header("Access-Control-Max-Age", "86400")
		c.AbortWithStatus(http.StatusNoContent)
	}
}
