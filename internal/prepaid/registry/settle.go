package registry

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/gin-gonic/gin"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/prepaid/a2a"
	"github.com/souk402/souk/internal/prepaid/account"
	"github.com/souk402/souk/internal/prepaid/balances"
)

const maxTaskIDBytes = 256

var errNoToken = account.Invalid("token is required.")

// refuse explains why a caller cannot settle or release a token.
func refuse(t token, caller, verb string) error {
	switch {
	case t.ID == uuid.Nil:
		return account.NotFound("Token not found.")
	case t.Caller != caller:
		return httpapi.Forbidden("Only the token's caller may " + verb + " it.")
	default:
		return &httpapi.Error{
			Status: http.StatusBadRequest, Code: CodeTokenStatus,
			Reason: fmt.Sprintf("Cannot %s a token that is %s.", verb, t.Status),
		}
	}
}

func (r Registry) settle(c *gin.Context, caller account.Caller) (any, error) {
	var request a2a.SettleRequest
	if _, err := account.Read(c, &request); err != nil {
		return nil, err
	}
	if request.Token == "" {
		return nil, errNoToken
	}
	if len(request.TaskID) > maxTaskIDBytes || strings.ContainsRune(request.TaskID, 0) {
		return nil, account.Invalid("task_id must be text of at most %d bytes.", maxTaskIDBytes)
	}

	ctx, id := c.Request.Context(), idOf(request.Token)
	end, answered := a2a.Settled, a2a.Settling
	if request.Success != nil && !*request.Success {
		end, answered = a2a.Released, a2a.Released
	}
	// The transfer commits with the token, so a crash cannot leave one half settled. The
	// caller is still told "settling", as the extension prescribes, and then reads the result from my-tokens.
	moved, err := r.finish(ctx, id, caller.Account, end, request.TaskID)
	if balances.Overdrawn(err) {
		moved, err = r.finish(ctx, id, caller.Account, a2a.Failed, request.TaskID)
	}
	if err != nil {
		return nil, err
	}
	var transaction *string
	if moved.ID == uuid.Nil {
		if moved, err = scanToken(r.Pool.QueryRow(ctx, selectToken, id)); err != nil {
			return nil, err
		}
		if moved.Caller != caller.Account || moved.Status != a2a.Settled {
			return nil, refuse(moved, caller.Account, "settle")
		}
		answered, transaction = a2a.Settled, new(string(balances.A2A)+":"+id.String())
	}
	return a2a.Settlement{Terms: r.terms(moved), Status: answered, Transaction: transaction, Caller: r.Book.DID(moved.Caller)}, nil
}

func (r Registry) release(c *gin.Context, caller account.Caller) (any, error) {
	var request a2a.SettleRequest
	body, err := account.Read(c, &request)
	if err != nil {
		return nil, err
	}
	if request.Token == "" {
		return nil, errNoToken
	}
	return r.releaseOnce(c, caller, body, idOf(request.Token))
}

func (r Registry) releaseByID(c *gin.Context, caller account.Caller) (any, error) {
	id, _ := uuid.Parse(c.Param("token_id")) // A malformed id names no token.
	return r.releaseOnce(c, caller, nil, id)
}

func (r Registry) releaseOnce(c *gin.Context, caller account.Caller, body []byte, id uuid.UUID) (any, error) {
	return r.once(c, caller, body, func(_ *account.Claim, batch *pgx.Batch) (any, error) {
		queueRelease(batch, id, caller.Account)
		return map[string]any{"token_id": id, "status": a2a.Released}, nil
	})
}

// finish gives the caller's open token its final status, and pays it if that is settled.
// A payee's account opens with its first payment. It returns no token if it changed none.
func (r Registry) finish(ctx context.Context, id uuid.UUID, caller string, end a2a.Status, taskID string) (token, error) {
	return scanToken(r.Pool.QueryRow(ctx, `
		WITH finished AS (
			UPDATE prepaid_tokens SET stage = $3::prepaid_token_stage, task_id = nullif($4, ''), settled_at = CASE WHEN $3::prepaid_token_stage = 'settled' THEN now() END
			WHERE id = $1 AND caller = $2 AND `+isLive+`
			RETURNING `+tokenColumns+`
		), opened AS (
			INSERT INTO prepaid_accounts (address) SELECT payee FROM finished WHERE status = 'settled' ON CONFLICT DO NOTHING
		), paid AS (
			INSERT INTO prepaid_entries (kind, reference, debit, credit, amount)
			SELECT 'a2a', id, caller, payee, amount FROM finished WHERE status = 'settled'
		) SELECT * FROM finished`, id[:], caller, string(end), taskID))
}

func queueRelease(batch *pgx.Batch, id uuid.UUID, caller string) {
	var released bool
	batch.Queue(`
		UPDATE prepaid_tokens SET stage = 'released'
		WHERE id = $1 AND caller = $2 AND NOT verified AND `+isLive, id, caller,
	).Exec(func(tag pgconn.CommandTag) error {
		released = tag.RowsAffected() == 1
		return nil
	})
	batch.Queue(selectToken, id).QueryRow(func(row pgx.Row) error {
		found, err := scanToken(row)
		if err != nil || released {
			return err
		}
		return refuse(found, caller, "release")
	})
}
