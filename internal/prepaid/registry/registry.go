// Package registry issues, verifies and settles A2A payment tokens against the ledger.
package registry

import (
	"errors"
	"net/http"

	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/prepaid/a2a"
	"github.com/souk402/souk/internal/prepaid/account"
)

// Codes of the registry's own refusals.
const (
	CodePayeeUnknown = "a2a_payee_unknown"
	CodeTokenStatus  = "a2a_token_status"
)

// A Registry serves the extension's routes.
type Registry struct {
	*account.Accounts
}

// Routes adds the registry's routes and its card.
func (r Registry) Routes(router gin.IRouter) {
	const agent = account.Owner | account.Agent
	route := r.Guard(httpapi.FailWithProblem)
	router.GET(a2a.RegistryCardPath, route(account.Anyone, r.card))
	router.POST(a2a.RegistryPath+"/authorize", route(agent, r.authorize))
	router.POST(a2a.RegistryPath+"/verify", func(c *gin.Context) {
		if err := r.verify(c); err != nil {
			httpapi.FailWithProblem(c, err)
		}
	})
	router.POST(a2a.RegistryPath+"/settle", route(agent, r.settle))
	router.POST(a2a.RegistryPath+"/release", route(agent, r.release))
	router.POST(a2a.RegistryPath+"/release-by-id/:token_id", route(agent, r.releaseByID))
	router.GET(a2a.RegistryPath+"/my-tokens", route(agent, r.myTokens))
}

// card states what the payment extension reads from a registry card. It claims no
// card version, since the rest of that format describes a federation.
func (r Registry) card(_ *gin.Context, _ account.Caller) (any, error) {
	return gin.H{
		"identity":     gin.H{"registry_name": "souk", "public_url": r.PublicURL, "tier": "standalone"},
		"capabilities": gin.H{"supports_payment_protocol": []string{"a2a-payment-v1"}, "federation_enabled": false},
		"fees": gin.H{
			"settlement_currency": r.Book.Asset.Symbol,
			"intra_registry":      gin.H{"base_rate_percent": 0, "max_rate_percent": 0},
		},
	}, nil
}

// once commits the statements that prepare queues, and returns prepare's answer.
// If the request's Idempotency-Key already has an answer, it returns that instead.
func (r Registry) once(c *gin.Context, caller account.Caller, body []byte, prepare func(*account.Claim, *pgx.Batch) (any, error)) (any, error) {
	reply, _, err := r.Once(c.Request, caller.Account, body, func(claim *account.Claim) ([]byte, error) {
		var batch pgx.Batch
		answer, err := prepare(claim, &batch)
		if err != nil {
			return nil, err
		}
		reply, err := json.Marshal(answer)
		if err != nil {
			return nil, err
		}
		return reply, claim.Commit(c.Request.Context(), &batch, reply)
	})
	if refusal, ok := errors.AsType[*httpapi.Error](err); ok && refusal.Status == http.StatusConflict {
		conflict := *refusal // the key belongs to another request
		conflict.Status = http.StatusUnprocessableEntity
		return nil, &conflict
	}
	return reply, err
}

func (r Registry) terms(t token) a2a.Terms {
	return a2a.Terms{TokenID: t.ID.String(), Target: r.Book.DID(t.Payee), Amount: r.Book.Decimal(t.Amount), Currency: r.Book.Asset.Symbol}
}
