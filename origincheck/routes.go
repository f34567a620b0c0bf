package origincheck

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/internal/platform/httpapi"
)

// CodeHostBusy refuses a dry run of a host whose budget of requests is used up.
const CodeHostBusy = "check_host_busy"

// Routes adds the dry run.
func (c *Checker) Routes(r gin.IRouter) {
	open := r.Group("/discovery", httpapi.AllowAnyOrigin)
	open.POST("/check", c.serveDryRun)
	open.OPTIONS("/check")
}

// Recheck is [bazaar.Catalog.Recheck], for callers that offer it beside a dry run.
func (c *Checker) Recheck(ctx context.Context, id uuid.UUID) error { return c.catalog.Recheck(ctx, id) }

func (c *Checker) serveDryRun(g *gin.Context) {
	var request Request
	if err := httpapi.ReadJSON(g, &request); err != nil {
		httpapi.Fail(g, err)
		return
	}
	if request.URL == "" {
		httpapi.Fail(g, httpapi.BadRequest(`Send {"url": "https://…"}, with "method" unless it is GET.`))
		return
	}
	report, err := c.DryRun(g.Request.Context(), request)
	if err != nil {
		httpapi.Fail(g, err)
		return
	}
	httpapi.JSON(g, http.StatusOK, report)
}

func (c *Checker) apiError(err error) error {
	if over, ok := errors.AsType[*OverBudget](err); ok {
		return &httpapi.Error{
			Status: http.StatusTooManyRequests, Code: CodeHostBusy, Retryable: true, RetryAfter: max(time.Second, over.Until.Sub(c.config.Now())),
			Reason: "This host has had its share of checks for the minute. Try again in a minute.",
		}
	}
	return bazaar.APIError(err)
}
