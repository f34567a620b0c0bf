package registry

import (
	"context"
	"net/http"

	"github.com/gin-gonic/gin"
	"github.com/google/uuid"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/prepaid/a2a"
	"github.com/souk402/souk/internal/prepaid/account"
)

func (r Registry) verify(c *gin.Context) error {
	var request a2a.VerifyRequest
	if _, err := account.Read(c, &request); err != nil {
		return err
	}
	if request.Token == "" {
		return errNoToken
	}
	if request.Target != nil && !a2a.IsDID(*request.Target) {
		request.Target = new("") // It matches no token, and Postgres might refuse its bytes.
	}
	found, frozen, err := r.consume(c.Request.Context(), idOf(request.Token), request.Target)
	if err != nil {
		return err
	}
	if found.ID == uuid.Nil {
		err = r.Limiter.LimitAddress(c.Request)
	} else {
		// Counted by caller and payee, or a popular service would be held to one address's limit.
		err = r.Limiter.Limit(found.Caller + ">" + found.Payee)
	}
	if err != nil {
		return err
	}
	answer := a2a.Verification{Terms: a2a.Terms{Currency: r.Book.Asset.Symbol}, Status: found.Status, SettledAt: found.SettledAt}
	switch {
	case found.ID == uuid.Nil:
		answer.Error = "Token not found"
	case found.Lapsed:
		answer.Error, answer.Status = "Token expired", a2a.Expired
	case !found.open():
		answer.Error = "Token status: " + string(found.Status)
	case request.Target != nil && *request.Target != r.Book.DID(found.Payee):
		answer.Error, answer.Status = "Token not issued for this agent", ""
	case frozen || found.Status == a2a.Authorized: // Only a freeze keeps a good token from being consumed.
		return account.ErrFrozen
	default:
		answer.Valid, answer.Terms, answer.Caller, answer.ExpiresAt = true, r.terms(found), r.Book.DID(found.Caller), found.ExpiresAt
	}
	httpapi.JSON(c, http.StatusOK, answer)
	return nil
}

// consume marks an authorized token as verified, if it is for the target, and returns it as it then is.
// A freeze keeps it unmarked, since work done for it could not be paid.
func (r Registry) consume(ctx context.Context, id uuid.UUID, target *string) (found token, frozen bool, err error) {
	found, err = scanToken(r.Pool.QueryRow(ctx, `
		UPDATE prepaid_tokens SET verified = true
		WHERE id = $1 AND NOT verified AND `+isLive+` AND ($2::text IS NULL OR $2 = $3 || payee) AND NOT `+frozenNow+`
		RETURNING `+tokenColumns, id[:], target, r.Book.DID("")))
	if err != nil || found.ID != uuid.Nil {
		return found, false, err
	}
	if err := r.Pool.QueryRow(ctx, `SELECT `+frozenNow).Scan(&frozen); err != nil {
		return found, false, err
	}
	found, err = scanToken(r.Pool.QueryRow(ctx, selectToken, id))
	return found, frozen, err
}
