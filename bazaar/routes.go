package bazaar

import (
	"errors"
	"net/http"

	"github.com/gin-gonic/gin"
	"github.com/google/uuid"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/schemacheck"
)

// Why a seller's request was refused.
const (
	CodeListingNotFound = "discovery_listing_not_found"
	CodeNotCheckable    = "check_not_possible"
	CodeNotWithdrawable = "withdrawal_not_possible"
	CodeNotDescribable  = "description_not_possible"
	CodeBadSignature    = "owner_signature_invalid"
)

// Routes adds the requests by which a seller changes a listing.
func (c *Catalog) Routes(r gin.IRouter, signers Signers) {
	listing := r.Group("/discovery/resources/:id", httpapi.AllowAnyOrigin)
	route := func(path string, status int, change func(*gin.Context, uuid.UUID) error) {
		listing.POST(path, c.serveChange(status, change))
		listing.OPTIONS(path)
	}
	route("/recheck", http.StatusAccepted, func(g *gin.Context, id uuid.UUID) error { return c.Recheck(g.Request.Context(), id) })
	route("/withdraw", http.StatusOK, func(g *gin.Context, id uuid.UUID) error {
		var request Withdrawal
		if err := httpapi.ReadJSON(g, &request); err != nil {
			return err
		}
		return c.withdraw(g.Request.Context(), id, request, signers)
	})
	route("/describe", http.StatusOK, func(g *gin.Context, id uuid.UUID) error {
		var request Description
		if err := httpapi.ReadJSON(g, &request); err != nil {
			return err
		}
		return c.describe(g.Request.Context(), id, request, signers)
	})
}

// serveChange applies a change to the listing in the path, and answers with the listing's status.
func (c *Catalog) serveChange(status int, change func(*gin.Context, uuid.UUID) error) gin.HandlerFunc {
	return httpapi.Handle(status, func(g *gin.Context) (Status, error) {
		id, err := ParseID(g.Param("id"))
		if err != nil {
			return Status{}, err
		}
		if err := change(g, id); err != nil {
			return Status{}, APIError(err)
		}
		listing, err := Get(g.Request.Context(), c.pool, id)
		return listing.Status(), err
	})
}

// APIError turns a broken rule or a busy validator into an *httpapi.Error. It returns any other error unchanged.
func APIError(err error) error {
	switch problem, broken := errors.AsType[*Problem](err); {
	case broken:
		return &httpapi.Error{Status: http.StatusUnprocessableEntity, Code: string(problem.Code), Reason: problem.Reason + " " + problem.Fix}
	case errors.Is(err, schemacheck.ErrBusy):
		return &httpapi.Error{Status: http.StatusServiceUnavailable, Code: httpapi.CodeUnavailable, Retryable: true, RetryAfter: BusyValidatorDelay,
			Reason: "The schema validator is busy."}
	}
	return err
}
