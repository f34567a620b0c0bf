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
	"github.com/souk402/souk/internal/platform/schemacheck"
)

// Why a seller's request was refused.
const (
	CodeListingNotFound = "discovery_listing_not_found"
	CodeHostBusy        = "check_host_busy"
	CodeNotCheckable    = "check_not_possible"
	CodeNotWithdrawable = "withdrawal_not_possible"
	CodeNotDescribable  = "description_not_possible"
	CodeBadSignature    = "owner_signature_invalid"
)

// Routes adds what sellers can ask of the catalog.
func (c *Checker) Routes(r gin.IRouter) {
	open := r.Group("/discovery", httpapi.AllowAnyOrigin)
	for path, handler := range map[string]gin.HandlerFunc{
		"/check":                  c.serveDryRun,
		"/resources/:id/recheck":  c.serveChange(http.StatusAccepted, func(g *gin.Context, id uuid.UUID) error { return c.Recheck(g.Request.Context(), id) }),
		"/resources/:id/withdraw": c.serveChange(http.StatusOK, c.withdraw),
		"/resources/:id/describe": c.serveChange(http.StatusOK, c.describe),
	} {
		open.POST(path, handler)
		open.OPTIONS(path)
	}
}

// Recheck asks for a check of a listing. A refusal is an *httpapi.Error.
func (c *Checker) Recheck(ctx context.Context, id uuid.UUID) error {
	return c.coded(c.catalog.Recheck(ctx, id))
}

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

// serveChange answers a request about one listing with where it then stands.
func (c *Checker) serveChange(status int, change func(*gin.Context, uuid.UUID) error) gin.HandlerFunc {
	return func(g *gin.Context) {
		id, err := uuid.Parse(g.Param("id"))
		if err != nil || id.String() != g.Param("id") {
			err = bazaar.ErrNotFound
		}
		if err == nil {
			err = change(g, id)
		}
		var listing bazaar.Listing
		if err == nil {
			listing, err = bazaar.Get(g.Request.Context(), c.pool, id)
		}
		if err != nil {
			httpapi.Fail(g, c.coded(err))
			return
		}
		httpapi.JSON(g, status, listing.Status())
	}
}

func (c *Checker) coded(err error) error {
	if over, ok := errors.AsType[*OverBudget](err); ok {
		return &httpapi.Error{
			Status: http.StatusTooManyRequests, Code: CodeHostBusy, Retryable: true, RetryAfter: max(time.Second, over.Until.Sub(c.config.Now())),
			Reason: "This host has had its share of checks for the minute. Try again in a minute.",
		}
	}
	if problem, ok := errors.AsType[*bazaar.Problem](err); ok {
		return &httpapi.Error{Status: http.StatusUnprocessableEntity, Code: string(problem.Code), Reason: problem.Reason + " " + problem.Fix}
	}
	switch {
	case errors.Is(err, schemacheck.ErrBusy):
		return &httpapi.Error{Status: http.StatusServiceUnavailable, Code: httpapi.CodeUnavailable, Retryable: true, RetryAfter: busyValidator,
			Reason: "The schema validator is busy."}
	case errors.Is(err, bazaar.ErrNotFound):
		return &httpapi.Error{Status: http.StatusNotFound, Code: CodeListingNotFound, Reason: "No listing has this id."}
	case errors.Is(err, bazaar.ErrNoOrigin):
		return &httpapi.Error{Status: http.StatusConflict, Code: CodeNotCheckable,
			Reason: "The listing is blocked, or is a tool under mcp://, which names no server to ask."}
	case errors.Is(err, bazaar.ErrNotWithdrawable):
		return &httpapi.Error{Status: http.StatusConflict, Code: CodeNotWithdrawable,
			Reason: "Only a published, unconfirmed MCP tool is withdrawn by signature. For any other listing, remove the route or its bazaar extension and ask for a recheck."}
	case errors.Is(err, bazaar.ErrNotDescribable):
		return &httpapi.Error{Status: http.StatusConflict, Code: CodeNotDescribable,
			Reason: "Only a tool under mcp:// that is not blocked is described by signature. For any other listing, change its own payment demand and ask for a recheck."}
	case errors.Is(err, bazaar.ErrTooOften):
		return &httpapi.Error{Status: http.StatusTooManyRequests, Code: httpapi.CodeRateLimited, Retryable: true, RetryAfter: time.Minute,
			Reason: "This tool can be described once a minute."}
	case errors.Is(err, bazaar.ErrBadSignature):
		return &httpapi.Error{Status: http.StatusForbidden, Code: CodeBadSignature,
			Reason: "The signature is not a SEP-53 signature of this request, for the listing's latest version, by one of the heaviest signers of its owner's account."}
	}
	return err
}
