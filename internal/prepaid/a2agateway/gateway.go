// Package a2agateway charges for an A2A agent that knows nothing of payment. It is the
// service of the A2A payment extension, as a proxy in front of the agent's JSON-RPC endpoint.
package a2agateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/big"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/prepaid/a2a"
	"github.com/souk402/souk/internal/prepaid/jsonrpc"
	"github.com/souk402/souk/sdk/httpclient"
)

// Codes for a call that was not passed to the agent.
const (
	CodeTokenMissing    = "a2a_token_missing"
	CodeTokenInvalid    = "a2a_token_invalid"
	CodeTokenServed     = "a2a_token_served"
	CodeIssuerUntrusted = "a2a_issuer_untrusted"
	CodeUnderpaid       = "a2a_underpaid"
	CodeTooMuchUnpaid   = "a2a_too_much_unpaid"
)

const (
	callTime        = 10 * time.Second
	shutdownGrace   = 30 * time.Second
	idleConnections = 128
	// maxRequestBytes leaves room for a message with a file in it.
	maxRequestBytes = 4 << 20
)

// Config says what is sold, and for whom.
type Config struct {
	Upstream  *url.URL // the agent's JSON-RPC endpoint
	Card      a2a.Card // the agent's own
	PublicURL string
	DID       string
	// Price replaces the card's, if it has a rate.
	Price a2a.Price
	// Registries are the issuers whose tokens are taken. The first is the service's own.
	Registries []string
	// MaxUnpaid is how much work a caller may have taken and not paid for, in a day.
	MaxUnpaid int
	// Pool is on the gateways' own schema. On the service's, this gateway could become the leader of its job queue.
	Pool *pgxpool.Pool
}

// A Gateway sells one agent. Replicas that share a database share its record of served tokens.
type Gateway struct {
	Config
	rate *big.Rat
	http *http.Client
	jobs *jobs.Client
}

// New returns a gateway, or a [PriceError] if it could never be paid.
func New(ctx context.Context, cfg Config) (*Gateway, error) {
	cfg.Registries = slices.Clone(cfg.Registries)
	for i, registry := range cfg.Registries {
		cfg.Registries[i] = strings.TrimRight(registry, "/")
	}
	g := &Gateway{Config: cfg, http: httpclient.New(httpclient.Options{Timeout: callTime, IdleConnsPerHost: idleConnections})}
	if err := g.prepareCard(); err != nil {
		return nil, err
	}
	if err := g.checkCurrency(ctx); err != nil {
		return nil, err
	}
	return g, nil
}

// Serve answers with the card and the JSON-RPC endpoint until ctx ends.
func (g *Gateway) Serve(ctx context.Context, listener net.Listener) (err error) {
	defer g.http.CloseIdleConnections()
	if g.jobs, err = jobs.NewClient(g.Pool); err != nil {
		return err
	}
	r := httpapi.NewRouter()
	r.GET(a2a.AgentCardPath, httpapi.AllowAnyOrigin, func(c *gin.Context) { httpapi.JSON(c, http.StatusOK, g.Card) })
	r.POST("/", httpapi.LimitBody(maxRequestBytes), func(c *gin.Context) {
		if err := g.serve(c); err != nil {
			httpapi.FailWithProblem(c, err)
		}
	})
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return g.runChecks(ctx) })
	group.Go(func() error { jobs.Repeat(ctx, pruneInterval, "a2a_maintain", g.maintain); return nil })
	group.Go(func() error { return httpapi.Serve(ctx, listener, r, shutdownGrace) })
	return group.Wait()
}

// paidMethods are those of A2A 1.0 and 0.3 that start work. Only they and followUps
// are passed on: any other, such as listing tasks, would show one caller another's.
var paidMethods = []string{"SendMessage", "SendStreamingMessage", "message/send", "message/stream"}

// Error codes of JSON-RPC and A2A.
const (
	rpcMethodNotFound = -32601
	rpcTaskNotFound   = -32001
)

func (g *Gateway) serve(c *gin.Context) error {
	body, err := httpapi.ReadBody(c)
	if err != nil {
		return err
	}
	// Strict, or an agent that ignores case could read "Method" where we read "method".
	var request jsonrpc.Request
	if err := json.Unmarshal(body, &request, json.RejectUnknownMembers(true)); err != nil {
		return httpapi.BadJSON(err)
	}
	refuse := func(code int, message string) error {
		httpapi.JSON(c, http.StatusOK, gin.H{"jsonrpc": "2.0", "id": request.ID, "error": gin.H{"code": code, "message": message}})
		return nil
	}
	var paid served
	switch taskParam, token := followUps[request.Method], c.GetHeader(a2a.HeaderToken); {
	case slices.Contains(paidMethods, request.Method):
		paid, err = g.admit(c.Request, request.Params)
	case taskParam == "":
		return refuse(rpcMethodNotFound, "Method not found")
	case token == "":
		return unpaid(CodeTokenMissing, "Send the token that paid for the task as %s. It is not charged again.", a2a.HeaderToken)
	default:
		err = g.checkFollowUp(c.Request.Context(), token, findReferences(request.Params, taskParam).tasks)
	}
	if errors.Is(err, errNotOwner) {
		return refuse(rpcTaskNotFound, "Task not found for this payment token")
	} else if err != nil {
		return err
	}
	g.forward(c, body, paid)
	return nil
}

func unpaid(code, format string, args ...any) error {
	return &httpapi.Error{Status: http.StatusPaymentRequired, Code: code, Reason: fmt.Sprintf(format, args...)}
}

// admit takes a request's token for one piece of work.
func (g *Gateway) admit(r *http.Request, params jsontext.Value) (served, error) {
	ctx := r.Context()
	work := served{Token: r.Header.Get(a2a.HeaderToken), Issuer: cmp.Or(strings.TrimRight(r.Header.Get(a2a.HeaderIssuer), "/"), g.Registries[0])}
	switch {
	case work.Token == "":
		return work, unpaid(CodeTokenMissing, "Authorize %s %s for %s at %s, and send the token as %s.", g.Price.Rate, g.Price.Currency, g.DID, g.Registries[0], a2a.HeaderToken)
	case !slices.Contains(g.Registries, work.Issuer):
		return work, unpaid(CodeIssuerUntrusted, "This service takes tokens only from %s.", strings.Join(g.Registries, ", "))
	case !a2a.IsToken(work.Token):
		return work, unpaid(CodeTokenInvalid, "%s is not a payment token.", a2a.HeaderToken)
	}

	verdict, err := g.verify(ctx, work)
	if err != nil {
		jobs.Failed(ctx, "a2a_verify", err)
		return work, &httpapi.Error{Status: http.StatusServiceUnavailable, Code: httpapi.CodeUnavailable, Reason: "The token's issuer did not answer. Try again with the same token."}
	}
	switch amount, ok := a2a.ParseRate(verdict.Amount); {
	case !verdict.Valid || verdict.Target != g.DID || verdict.Caller == "":
		return work, unpaid(CodeTokenInvalid, "The issuer does not vouch for the token: %.200s.", cmp.Or(verdict.Error, "it is not for this agent"))
	case !ok || !strings.EqualFold(verdict.Currency, g.Price.Currency) || amount.Cmp(g.rate) < 0:
		return work, unpaid(CodeUnderpaid, "The price is %s %s, and the token is for %.50s %.20s.", g.Price.Rate, g.Price.Currency, verdict.Amount, verdict.Currency)
	}
	work.Caller, work.ExpiresAt = verdict.Caller, verdict.ExpiresAt
	if err := g.checkMessage(ctx, work, findReferences(params, "")); err != nil {
		return work, err
	}
	return work, g.take(ctx, work)
}

func (g *Gateway) verify(ctx context.Context, work served) (verdict a2a.Verification, err error) {
	registry := httpclient.API{URL: work.Issuer, HTTP: g.http}
	err = registry.Do(ctx, http.MethodPost, a2a.RegistryPath+"/verify", a2a.VerifyRequest{Token: work.Token, Target: &g.DID}, &verdict)
	return verdict, err
}
