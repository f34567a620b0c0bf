package origincheck

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/sdk/stellar"
)

// CodeHostBusy refuses a dry run of a host whose budget of requests is used up.
const CodeHostBusy = "check_host_busy"

// Routes adds the dry run and the preflight.
func (c *Checker) Routes(r gin.IRouter) {
	open := r.Group("/discovery", httpapi.AllowAnyOrigin)
	open.POST("/check", c.serveDryRun)
	open.OPTIONS("/check")
	open.POST("/preflight", c.servePreflight)
	open.OPTIONS("/preflight")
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

// servePreflight adds the facilitator's verdict on the terms to the catalog's. It sends the resource nothing, so it uses no host's budget.
func (c *Checker) servePreflight(g *gin.Context) {
	var request bazaar.PreflightRequest
	if err := httpapi.ReadJSON(g, &request); err != nil {
		httpapi.Fail(g, err)
		return
	}
	if _, err := stellar.ParseAddress(request.Payer); err != nil || !rules.ValidMethod(request.Method) {
		httpapi.Fail(g, httpapi.BadRequest(`Send "resource", "method" in upper case, the payment option as "accepted", and the address of the "payer".`))
		return
	}
	answer, err := c.preflight(g.Request.Context(), request)
	if err != nil {
		httpapi.Fail(g, err)
		return
	}
	httpapi.JSON(g, http.StatusOK, answer)
}

func (c *Checker) preflight(ctx context.Context, request bazaar.PreflightRequest) (bazaar.Preflight, error) {
	if !slices.ContainsFunc(c.config.Networks, func(n stellar.Network) bool { return n.ID == request.Accepted.Network }) {
		return bazaar.Preflight{Problem: rules.NewProblem(rules.CodeNoPaymentOption, "GET /supported names the networks.",
			"This Bazaar does not serve the network %.40q.", request.Accepted.Network)}, nil
	}
	answer, err := c.catalog.Preflight(ctx, c.pool, request)
	if problem, unlistable := errors.AsType[*bazaar.Problem](err); unlistable {
		return bazaar.Preflight{Problem: problem}, nil
	}
	answer.Problem = cmp.Or(answer.Problem, c.config.Terms(request.Accepted))
	return answer, err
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
