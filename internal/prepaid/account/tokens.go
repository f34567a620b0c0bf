package account

import (
	"context"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/internal/prepaid/balances"
	"github.com/souk402/souk/internal/signin"
)

// The scopes of an agent JWT.
const (
	ownerScope signin.Scope = "prepaid"
	agentScope signin.Scope = "prepaid-agent"
)

// agentLifetime is short because such a token outlives the revocation of its key.
const agentLifetime = 15 * time.Minute

func newSignIn(cfg Config) (*signin.Service, error) {
	return signin.New(signin.Config{
		PublicURL: cfg.PublicURL, Chains: []signin.Chain{{Network: cfg.Book.Network, RPC: cfg.RPC}}, Scopes: []signin.Scope{ownerScope},
		ChallengeKey: cfg.Keys.Key("challenges"), TokenKey: cfg.Keys.Key("agent tokens"),
		OnSignIn: func(ctx context.Context, owner signin.Identity) error {
			var batch pgx.Batch
			balances.Open(&batch, owner.Account)
			return cfg.Pool.SendBatch(ctx, &batch).Close()
		},
	})
}

func (a *Accounts) exchangeKey(_ *gin.Context, caller Caller) (any, error) {
	now := time.Now()
	return a.signIn.Issue(signin.Identity{Network: a.Book.Network.ID, Account: caller.Account, Scope: agentScope, ExpiresAt: now.Add(agentLifetime)}, now)
}

func (a *Accounts) tokenHolder(token string) Caller {
	switch holder, _ := a.signIn.Holder(token); holder.Scope {
	case ownerScope:
		return Caller{holder.Account, Owner}
	case agentScope:
		return Caller{holder.Account, Agent}
	}
	return Caller{}
}
