// Package registry issues, verifies and settles A2A payment tokens against the ledger.
package registry

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/internal/httpapi"
	"github.com/souk402/souk/internal/prepaid/a2a"
	"github.com/souk402/souk/internal/prepaid/account"
	"github.com/souk402/souk/internal/prepaid/ledger"
)

// Codes of the registry's own refusals.
const (
	CodePayeeUnknown = "a2a_payee_unknown"
	CodeTokenStatus  = "a2a_token_status"
)

const (
	minTTL, defaultTTL, maxTTL = 60, 900, 3600 // seconds
	maxUnusedTokens            = 100
	// maxLiveTokens includes those that were verified. Each authorization counts them.
	maxLiveTokens = 1000
)

// A Registry serves the extension's routes.
type Registry struct {
	*account.Accounts
}

// Routes adds the registry's routes and its card.
func (r Registry) Routes(router gin.IRouter) {
	const agent = account.Owner | account.Agent
	route := r.Guard(a2a.Fail)
	router.GET(a2a.RegistryCardPath, route(account.Anyone, r.card))
	router.POST(a2a.RegistryPath+"/authorize", route(agent, r.authorize))
	router.POST(a2a.RegistryPath+"/verify", func(c *gin.Context) {
		if err := r.verify(c); err != nil {
			a2a.Fail(c, err)
		}
	})
	router.POST(a2a.RegistryPath+"/settle", route(agent, r.settle))
	router.POST(a2a.RegistryPath+"/release", route(agent, r.release))
	router.POST(a2a.RegistryPath+"/release-by-id/:token_id", route(agent, r.releaseByID))
	router.GET(a2a.RegistryPath+"/my-tokens", route(agent, r.myTokens))
}

// card states what the payment extension reads from a registry card. It claims no
// card version, since the rest of that format describes a federation.
func (r Registry) card(c *gin.Context, _ account.Caller) error {
	httpapi.JSON(c, http.StatusOK, gin.H{
		"identity":     gin.H{"registry_name": "souk", "public_url": r.PublicURL, "tier": "standalone"},
		"capabilities": gin.H{"supports_payment_protocol": []string{"a2a-payment-v1"}, "federation_enabled": false},
		"fees": gin.H{
			"settlement_currency": r.Book.Asset.Symbol,
			"intra_registry":      gin.H{"base_rate_percent": 0, "max_rate_percent": 0},
		},
	})
	return nil
}

var errPayeeUnknown = &httpapi.Error{
	Status: http.StatusForbidden, Code: CodePayeeUnknown,
	Reason: "The payee has no account on this registry, which pays no other. Nothing was authorized.",
}

// vet turns a request into the token that it asks for, as far as it can be judged unaided.
func (r Registry) vet(request a2a.AuthorizeRequest, caller string, now time.Time) (token, error) {
	ttl := defaultTTL
	if request.TTLSeconds != nil {
		ttl = *request.TTLSeconds
	}
	amount, err := r.Book.ParseAmount(request.Amount)
	payee, local := strings.CutPrefix(request.Target, r.Book.DID(""))
	switch {
	case request.Target == "" || request.Amount == "":
		return token{}, account.Invalid("target_agent_did and amount are required.")
	case ttl < minTTL || ttl > maxTTL:
		return token{}, account.Invalid("ttl_seconds must be from %d to %d.", minTTL, maxTTL)
	case request.ContractID != nil:
		return token{}, account.Invalid("This registry has no contracts. Leave contract_id out.")
	case err != nil:
		return token{}, httpapi.BadRequest(fmt.Sprintf("The amount %v.", err))
	case !a2a.IsDID(request.Target):
		return token{}, httpapi.BadRequest("target_agent_did is not a DID.")
	case !local || payee == ledger.Treasury:
		return token{}, errPayeeUnknown
	case payee == caller:
		return token{}, account.Forbidden("An account cannot pay itself.")
	}
	expires := now.Add(time.Duration(ttl) * time.Second).UTC().Truncate(time.Microsecond)
	return token{Caller: caller, Payee: payee, Amount: amount, ExpiresAt: expires}, nil
}

func (r Registry) authorize(c *gin.Context, caller account.Caller) error {
	var request a2a.AuthorizeRequest
	body, err := account.Read(c, &request)
	if err != nil {
		return err
	}
	return r.once(c, caller, body, func(claim *account.Claim, batch *pgx.Batch) (any, error) {
		issued, err := r.vet(request, caller.Account, time.Now())
		if err := cmp.Or(err, claim.Reserve(0)); err != nil {
			return nil, err
		}
		var random [32]byte
		rand.Read(random[:])
		secret := "apt_" + hex.EncodeToString(random[:])
		issued.ID = idOf(secret)
		r.queueIssue(batch, issued)
		return a2a.Authorization{
			Token: secret, Terms: r.terms(issued), ExpiresAt: issued.ExpiresAt, Issuer: r.PublicURL, IssuerHeader: a2a.HeaderIssuer,
		}, nil
	})
}

// once answers with what prepare returns, provided that what it queued succeeds,
// or else with the answer that the request's Idempotency-Key got before.
func (r Registry) once(c *gin.Context, caller account.Caller, body []byte, prepare func(*account.Claim, *pgx.Batch) (any, error)) error {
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
		return reply, claim.CommitUnlessRefused(c.Request.Context(), &batch, reply)
	})
	if conflict, ok := account.KeyConflict(err); ok {
		conflict.Status = http.StatusUnprocessableEntity
		return &conflict
	}
	if err == nil {
		c.Data(http.StatusOK, "application/json", reply)
	}
	return err
}

func (r Registry) terms(t token) a2a.Terms {
	return a2a.Terms{TokenID: t.ID.String(), Target: r.Book.DID(t.Payee), Amount: r.Book.Decimal(t.Amount), Currency: r.Book.Asset.Symbol}
}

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
	found, err := r.consume(c.Request.Context(), idOf(request.Token), request.Target)
	if err != nil {
		return err
	}
	// Counted by caller and payee, or a popular service would be held to one address's limit.
	client := found.Caller + ">" + found.Payee
	if found.ID == uuid.Nil {
		client = r.Limiter.Address(c.Request)
	}
	if err := r.Limiter.Limit(client); err != nil {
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
	case found.Status == a2a.Authorized:
		return account.ErrFrozen // Nothing else keeps a good token from being consumed.
	default:
		answer.Valid, answer.Terms, answer.Caller, answer.ExpiresAt = true, r.terms(found), r.Book.DID(found.Caller), found.ExpiresAt
	}
	httpapi.JSON(c, http.StatusOK, answer)
	return nil
}

func (r Registry) myTokens(c *gin.Context, caller account.Caller) error {
	limit, err := account.Limit(c)
	if err != nil {
		return err
	}
	tokens, err := r.list(c.Request.Context(), caller.Account, a2a.Status(c.Query("status")), limit)
	if err != nil {
		return err
	}
	summaries := make([]a2a.TokenSummary, len(tokens))
	for i, t := range tokens {
		summaries[i] = a2a.TokenSummary{Terms: r.terms(t), Status: t.Status, CreatedAt: t.CreatedAt, ExpiresAt: t.ExpiresAt, SettledAt: t.SettledAt}
	}
	httpapi.JSON(c, http.StatusOK, summaries)
	return nil
}
