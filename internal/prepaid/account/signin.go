package account

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/golang-jwt/jwt/v5"
	"github.com/jackc/pgx/v5"
	"github.com/stellar/go-stellar-sdk/txnbuild"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/prepaid/balances"
	"github.com/souk402/souk/internal/prepaid/prepaidapi"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

const (
	challengeLifetime = 5 * time.Minute
	ownerLifetime     = time.Hour
	// agentLifetime is short because such a token outlives the revocation of its key.
	agentLifetime = 15 * time.Minute
)

func (a *Accounts) challenge(c *gin.Context, _ Caller) (any, error) {
	address, err := stellar.ParseAddress(c.Query("account"))
	if err != nil || !address.IsAccount() {
		return nil, httpapi.BadRequest("Set the account parameter to a G address.")
	}
	passphrase := a.Book.Network.Passphrase
	tx, err := txnbuild.BuildChallengeTx(a.challenger.Seed(), address.String(), a.domain, a.domain, passphrase, challengeLifetime, nil)
	if err != nil {
		return nil, err
	}
	encoded, err := tx.Base64()
	return prepaidapi.Challenge{Transaction: encoded, Passphrase: passphrase}, err
}

func unauthorized(format string, args ...any) error {
	return &httpapi.Error{Status: http.StatusUnauthorized, Code: httpapi.CodeUnauthorized, Reason: fmt.Sprintf(format, args...)}
}

func (a *Accounts) signIn(c *gin.Context, _ Caller) (any, error) {
	var signed prepaidapi.Challenge
	if err := httpapi.ReadJSON(c, &signed); err != nil {
		return nil, err
	}
	ctx, server, passphrase, domains := c.Request.Context(), a.challenger.Address(), a.Book.Network.Passphrase, []string{a.domain}
	tx, account, _, _, err := txnbuild.ReadChallengeTx(signed.Transaction, server, passphrase, a.domain, domains)
	if err != nil {
		return nil, unauthorized("This is not a current challenge of ours: %.200s.", err)
	}
	// The chain says who controls an account: its own key may have been retired.
	entries, _, err := a.RPC.Entries(ctx, stellarrpc.AccountKey(stellar.MustAddress(account)))
	if err != nil {
		return nil, ChainUnavailable(ctx, err)
	} else if entries[0] == nil {
		return nil, unauthorized("The account does not exist on %s. Fund it first.", a.Book.Network)
	}
	entry := entries[0].Data.Account
	threshold := txnbuild.Threshold(max(entry.ThresholdMedium(), 1))
	if _, err := txnbuild.VerifyChallengeTxThreshold(signed.Transaction, server, passphrase, a.domain, domains, threshold, entry.SignerSummary()); err != nil {
		return nil, unauthorized("The signatures do not reach the account's medium threshold: %.200s.", err)
	}

	var batch pgx.Batch
	balances.Open(&batch, account)
	if err := a.Pool.SendBatch(ctx, &batch).Close(); err != nil {
		return nil, err
	}
	// Dated from the challenge, so that sending it again yields the same token and no later one.
	return a.issueToken(Caller{account, Owner}, time.Unix(tx.Timebounds().MinTime, 0).Add(ownerLifetime))
}

// ChainUnavailable logs an RPC's failure and returns what the caller is told of it.
func ChainUnavailable(ctx context.Context, err error) error {
	jobs.Failed(ctx, "prepaid_rpc", err)
	return &httpapi.Error{
		Status: http.StatusServiceUnavailable, Code: httpapi.CodeUnavailable, Retryable: true,
		Reason: "The Stellar network cannot be read just now. Nothing was changed; try again.",
	}
}

func (a *Accounts) exchangeKey(_ *gin.Context, caller Caller) (any, error) {
	return a.issueToken(Caller{caller.Account, Agent}, time.Now().Add(agentLifetime).Truncate(time.Second))
}

type claims struct {
	jwt.RegisteredClaims
	Owner bool `json:"owner,omitempty"`
}

func (a *Accounts) issueToken(caller Caller, expires time.Time) (any, error) {
	registered := jwt.RegisteredClaims{Issuer: a.PublicURL, Subject: caller.Account, ExpiresAt: jwt.NewNumericDate(expires)}
	token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims{registered, caller.Credential == Owner}).SignedString(a.jwtKey)
	return prepaidapi.Session{Token: token, ExpiresAt: expires.UTC()}, err
}

func (a *Accounts) tokenHolder(token string) Caller {
	var held claims
	_, err := jwt.ParseWithClaims(token, &held, func(*jwt.Token) (any, error) { return a.jwtKey, nil },
		jwt.WithValidMethods([]string{jwt.SigningMethodHS256.Name}), jwt.WithIssuer(a.PublicURL), jwt.WithExpirationRequired())
	switch {
	case err != nil:
		return Caller{}
	case held.Owner:
		return Caller{held.Subject, Owner}
	default:
		return Caller{held.Subject, Agent}
	}
}
