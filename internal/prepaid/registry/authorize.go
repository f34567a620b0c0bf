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
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/prepaid/a2a"
	"github.com/souk402/souk/internal/prepaid/account"
	"github.com/souk402/souk/sdk/stellar"
)

const (
	minTTL, defaultTTL, maxTTL = 60, 900, 3600 // seconds
	maxUnusedTokens            = 100
	// maxLiveTokens includes those that were verified. Each authorization counts them.
	maxLiveTokens = 1000
)

var errPayeeUnknown = &httpapi.Error{
	Status: http.StatusForbidden, Code: CodePayeeUnknown,
	Reason: "This registry pays only the did:pkh of a G address on its own network. Nothing was authorized.",
}

// validate checks all of a request that needs no database, and returns the token that it asks for.
func (r Registry) validate(request a2a.AuthorizeRequest, caller string, now time.Time) (token, error) {
	ttl := *cmp.Or(request.TTLSeconds, new(defaultTTL))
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
	case !local || !canSignIn(payee):
		return token{}, errPayeeUnknown
	case r.Blocked.Has(payee):
		return token{}, httpapi.Forbidden("The operator has blocked the payee.")
	case payee == caller:
		return token{}, httpapi.Forbidden("An account cannot pay itself.")
	}
	expires := now.Add(time.Duration(ttl) * time.Second).UTC().Truncate(time.Microsecond)
	return token{Caller: caller, Payee: payee, Amount: amount, ExpiresAt: expires}, nil
}

// canSignIn reports whether anyone could ever collect what a payee is paid. It need not have signed in yet.
func canSignIn(payee string) bool {
	address, err := stellar.ParseAddress(payee)
	return err == nil && address.IsAccount() && address.String() == payee
}

func (r Registry) authorize(c *gin.Context, caller account.Caller) (any, error) {
	var request a2a.AuthorizeRequest
	body, err := account.Read(c, &request)
	if err != nil {
		return nil, err
	}
	return r.once(c, caller, body, func(claim *account.Claim, batch *pgx.Batch) (any, error) {
		issued, err := r.validate(request, caller.Account, time.Now())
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

func (r Registry) queueIssue(batch *pgx.Batch, t token) {
	// A lock for each caller makes the count of its unused tokens exact.
	batch.Queue(`SELECT pg_advisory_xact_lock(hashtextextended($1, 402))`, t.Caller)
	batch.Queue(`
		WITH facts AS (SELECT
			`+frozenNow+` AS frozen,
			(SELECT coalesce(sum(amount), 0)::bigint FROM prepaid_pockets WHERE account = $2) AS available,
			(SELECT count(*) FILTER (WHERE NOT verified) < $6 AND count(*) < $7 FROM prepaid_tokens WHERE caller = $2 AND `+isLive+`) AS has_room
		), issued AS (
			INSERT INTO prepaid_tokens (id, caller, payee, amount, expires_at)
			SELECT $1, $2, $3, $4::bigint, $5 FROM facts WHERE NOT frozen AND available >= $4 AND has_room
		) SELECT * FROM facts`, t.ID[:], t.Caller, t.Payee, t.Amount, t.ExpiresAt, maxUnusedTokens, maxLiveTokens,
	).QueryRow(func(row pgx.Row) error {
		var frozen, hasRoom bool
		var available int64
		switch err := row.Scan(&frozen, &available, &hasRoom); {
		case err != nil:
			return err
		case frozen:
			return account.ErrFrozen
		case available < t.Amount:
			return account.InsufficientFunds(r.Book, available, t.Amount)
		case !hasRoom:
			return account.OverLimit(0, "The caller holds %d unused tokens, or %d unsettled ones. Settle or release one first.", maxUnusedTokens, maxLiveTokens)
		}
		return nil
	})
}
