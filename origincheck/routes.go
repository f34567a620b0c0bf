package origincheck

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/gin-gonic/gin"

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
	open.POST("/check", httpapi.Handle(http.StatusOK, c.serveDryRun))
	open.OPTIONS("/check")
	open.POST("/preflight", httpapi.Handle(http.StatusOK, c.servePreflight))
	open.OPTIONS("/preflight")
}

func (c *Checker) serveDryRun(g *gin.Context) (none bazaar.Report, _ error) {
	var request Request
	if err := httpapi.ReadJSON(g, &request); err != nil {
		return none, err
	}
	if request.URL == "" {
		return none, httpapi.BadRequest(`Send {"url": "https://…"}, with "method" unless it is GET.`)
	}
	return c.DryRun(g.Request.Context(), request)
}

// servePreflight adds the facilitator's verdict on the terms to the catalog's. It sends the resource nothing, so it uses no host's budget.
func (c *Checker) servePreflight(g *gin.Context) (none bazaar.Preflight, _ error) {
	var request bazaar.PreflightRequest
	if err := httpapi.ReadJSON(g, &request); err != nil {
		return none, err
	}
	if _, err := stellar.ParseAddress(request.Payer); err != nil || !rules.ValidMethod(request.Method) {
		return none, httpapi.BadRequest(`Send "resource", "method" in upper case, the payment option as "accepted", and the address of the "payer".`)
	}
	if !slices.ContainsFunc(c.config.Networks, func(n stellar.Network) bool { return n.ID == request.Accepted.Network }) {
		return bazaar.Preflight{Problem: rules.NewProblem(rules.CodeNoPaymentOption, "GET /supported names the networks.",
			"This Bazaar does not serve the network %.40q.", request.Accepted.Network)}, nil
	}
	answer, err := c.catalog.Preflight(g.Request.Context(), c.pool, request)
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
