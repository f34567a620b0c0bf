// Package account is what the prepaid routes share: whose balance a request may use, how much
// that account may ask for, and that a repeated request takes effect once.
//
// An account is a Stellar address. Its owner signs in by SEP-10 and gets an agent JWT, with which
// it can make API keys for programs that should be able to spend but not to manage the account.
package account

import (
	"cmp"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/ratelimit"
	"github.com/souk402/souk/internal/prepaid/balances"
	"github.com/souk402/souk/internal/prepaid/prepaidapi"
	"github.com/souk402/souk/internal/signin"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// Config is what Accounts needs.
type Config struct {
	Pool      *pgxpool.Pool
	Book      prepaidapi.Book
	RPC       *stellarrpc.Client
	Keys      Keyring
	Limiter   *access.Gate
	PublicURL string // with no trailing slash
	// Blocked accounts sell no tools, and are paid by no new token.
	Blocked *access.Blocklist
	// DailyStorageMB is how much an account's calls may add to the database in a day.
	DailyStorageMB int64
}

// Accounts authenticates requests and serves the account routes.
type Accounts struct {
	Config
	storage *ratelimit.Limiter // of bytes, by account
	signIn  *signin.Service
}

// New returns the accounts of one service.
func New(cfg Config) (*Accounts, error) {
	signIn, err := newSignIn(cfg)
	return &Accounts{Config: cfg, storage: ratelimit.New(), signIn: signIn}, err
}

// Routes adds the account routes.
func (a *Accounts) Routes(r gin.IRouter) {
	route := a.Guard(httpapi.Fail)
	r.GET(prepaidapi.Path, route(Anyone, a.terms))
	a.signIn.Routes(r, prepaidapi.Path+"/auth", func(c *gin.Context) {
		if err := a.Limiter.LimitAddress(c.Request); err != nil {
			httpapi.Fail(c, err)
		}
	})
	r.POST(prepaidapi.Path+"/agent-token", route(Consumer, a.exchangeKey))
	r.GET(prepaidapi.Path+"/account", route(Owner|Agent|Consumer|Provider, a.summary))
	r.GET(prepaidapi.Path+"/entries", route(Owner|Agent|Consumer|Provider, a.statement))
	r.POST(prepaidapi.Path+"/keys", route(Owner, a.createKey))
	r.GET(prepaidapi.Path+"/keys", route(Owner, a.listKeys))
	r.DELETE(prepaidapi.Path+"/keys/:id", route(Owner, a.revokeKey))
}

// A Credential is a kind of proof that a caller may use an account, or a set of such kinds.
type Credential int

// The credentials.
const (
	Owner    Credential = 1 << iota // an agent JWT from signing in
	Agent                           // an agent JWT from a consumer key
	Consumer                        // an API key that spends
	Provider                        // an API key that sells
	Optional                        // in a set: a caller with none of the others is admitted too

	Anyone Credential = 0
)

// A Caller is an authenticated account.
type Caller struct {
	Account    string
	Credential Credential
}

// A Handler returns a reply to encode as JSON, a []byte that is JSON already, or nil if there is
// nothing more to send. The status is 200 unless the handler sets another.
type Handler func(c *gin.Context, caller Caller) (reply any, err error)

// Guard returns a function that wraps a handler: it admits only the given credentials, and reports errors with fail.
// A request counts against its account's rate limit, or its address's if it has no account.
func (a *Accounts) Guard(fail func(*gin.Context, error)) func(Credential, Handler) gin.HandlerFunc {
	return func(admitted Credential, handle Handler) gin.HandlerFunc {
		return func(c *gin.Context) {
			c.Header("Cache-Control", "no-store")
			caller, err := a.admit(c, admitted)
			var reply any
			if err == nil {
				reply, err = handle(c, caller)
			}
			switch encoded, isEncoded := reply.([]byte); {
			case balances.Frozen(err):
				fail(c, ErrFrozen)
			case err != nil:
				fail(c, err)
			case isEncoded:
				c.Data(c.Writer.Status(), "application/json", encoded)
			case reply != nil:
				httpapi.JSON(c, c.Writer.Status(), reply)
			}
		}
	}
}

func (a *Accounts) admit(c *gin.Context, admitted Credential) (caller Caller, err error) {
	if admitted != Anyone {
		if caller, err = a.identify(c.Request); err != nil {
			return caller, err
		}
	}
	if caller.Account == "" {
		err = a.Limiter.LimitAddress(c.Request)
	} else {
		err = a.Limiter.Limit("prepaid:" + caller.Account)
	}
	if err != nil {
		return caller, err
	}
	if admitted != Anyone && admitted&(caller.Credential|Optional) == 0 {
		c.Header("WWW-Authenticate", "Bearer")
		return caller, httpapi.Unauthorized("Send Authorization: Bearer with " + admitted.String() + ".")
	}
	return caller, nil
}

// identify returns no caller, and no error, for a credential that is unknown or has expired.
func (a *Accounts) identify(r *http.Request) (Caller, error) {
	secret := cmp.Or(httpapi.BearerToken(r), r.Header.Get("X-Api-Key"))
	if strings.HasPrefix(secret, keyPrefix) {
		return a.keyHolder(r.Context(), secret)
	}
	return a.tokenHolder(secret), nil
}

func (c Credential) String() string {
	var names []string
	if c&Agent != 0 {
		names = append(names, "an unexpired agent JWT")
	} else if c&Owner != 0 {
		names = append(names, "an unexpired agent JWT from signing in at "+prepaidapi.Path+"/auth")
	}
	if c&Consumer != 0 {
		names = append(names, "a consumer key")
	}
	if c&Provider != 0 {
		names = append(names, "a provider key")
	}
	return strings.Join(names, " or ")
}

func (a *Accounts) terms(_ *gin.Context, _ Caller) (any, error) {
	return prepaidapi.Terms{
		Network: a.Book.Network.ID, Asset: a.Book.Asset.Contract, Currency: a.Book.Asset.Symbol,
		Treasury: a.Book.Treasury.String(), SigningKey: a.signIn.SigningKey(),
	}, nil
}

func (a *Accounts) summary(c *gin.Context, caller Caller) (any, error) {
	balance, err := balances.BalanceOf(c.Request.Context(), a.Pool, caller.Account)
	return prepaidapi.Summary{
		Account: caller.Account, DID: a.Book.DID(caller.Account), Currency: a.Book.Asset.Symbol,
		Available: a.Book.Decimal(balance.Available), Held: a.Book.Decimal(balance.Held),
	}, err
}

// A Line is an entry as one of its accounts sees it. A debit has a negative amount.
type Line struct {
	ID           int64         `json:"id"`
	Kind         balances.Kind `json:"kind"`
	Reference    string        `json:"reference"`
	Counterparty string        `json:"counterparty"`
	Amount       string        `json:"amount"`
	CreatedAt    time.Time     `json:"created_at"`
}

func (a *Accounts) statement(c *gin.Context, caller Caller) (any, error) {
	limit, err := Limit(c)
	if err != nil {
		return nil, err
	}
	before, err := strconv.ParseInt(c.DefaultQuery("before", strconv.FormatInt(math.MaxInt64, 10)), 10, 64)
	if err != nil {
		return nil, Invalid("before must be an entry's id.")
	}
	entries, err := balances.Statement(c.Request.Context(), a.Pool, caller.Account, before, limit)
	if err != nil {
		return nil, err
	}
	lines := make([]Line, len(entries))
	for i, entry := range entries {
		other, amount := entry.Debit, entry.Amount
		if other == caller.Account {
			other, amount = entry.Credit, -amount
		}
		lines[i] = Line{entry.ID, entry.Kind, entry.Reference, other, a.Book.Decimal(amount), entry.At.UTC()}
	}
	return lines, nil
}
