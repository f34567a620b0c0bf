package mcpbilling

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/prepaid/account"
	"github.com/souk402/souk/internal/prepaid/balances"
)

const (
	// defaultMaxCost keeps a provider from emptying its regular callers' balances by raising a price.
	defaultMaxCost = 100 * cent
	// callTime covers both attempts and the ledger's writes, and ends before the hold does.
	callTime = 40 * time.Second
)

// A proxyCall is the body of a request to the proxy.
type proxyCall struct {
	toolChoice
	Input   jsontext.Value `json:"input"`
	MaxCost *Cents         `json:"max_cost_cents,omitzero"`
}

// An Envelope is the proxy's answer.
type Envelope struct {
	Result jsontext.Value `json:"result"`
	Meta   Meta           `json:"meta"`
}

// Meta says what a call cost.
type Meta struct {
	Tool             string  `json:"tool"`
	Provider         string  `json:"provider"`
	Cost             Cents   `json:"cost_cents"`
	CostText         string  `json:"cost"`
	LatencyMS        int64   `json:"latency_ms"`
	Remaining        Cents   `json:"remaining_balance_cents"`
	Receipt          Receipt `json:"receipt"`
	ReceiptPersisted bool    `json:"receipt_persisted"` // always: it commits with the debit
}

func (m Meta) setHeaders(c *gin.Context) {
	c.Header("X-Bazaar-Cost", m.Cost.String())
	c.Header("X-Bazaar-Provider", m.Provider)
	c.Header("X-Bazaar-Latency", strconv.FormatInt(m.LatencyMS, 10))
	c.Header("X-Bazaar-Tool", m.Tool)
	c.Header("X-Bazaar-Receipt", m.Receipt.ID) // gin leaves out an empty header
}

func (b *Billing) proxy(c *gin.Context, caller account.Caller) (any, error) {
	var call proxyCall
	body, err := account.Read(c, &call)
	if err != nil {
		return nil, err
	}
	if call.Input.Kind() != '{' {
		return nil, account.Invalid("input is required, and must be an object of the tool's arguments.")
	}
	// A consumer who hangs up still pays for the work, and can collect it with an Idempotency-Key.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.Request.Context()), callTime)
	defer cancel()
	ctx = withBudget(ctx, b.upstream.large, caller.Account)

	var answer Envelope
	reply, replayed, err := b.Once(c.Request, caller.Account, body, func(claim *account.Claim) (reply []byte, err error) {
		reply, answer.Meta, err = b.sell(ctx, c, claim, caller.Account, call)
		return reply, err
	})
	if replayed {
		if err := budgetOf(ctx).fill(ctx, len(reply)); err != nil {
			return nil, err
		}
		c.Header(headerReplay, "true")
		err = json.Unmarshal(reply, &answer)
	}
	if err == nil {
		answer.Meta.setHeaders(c)
		// Written here, so that the answer counts against the memory budget until it has been sent.
		c.Data(http.StatusOK, "application/json", reply)
	}
	return nil, err
}

const headerReplay = "X-Bazaar-Idempotent-Replay"

// sell holds the price, calls the tool, and then either pays for the result or gives the hold back.
func (b *Billing) sell(ctx context.Context, c *gin.Context, claim *account.Claim, consumer string, call proxyCall) (_ []byte, meta Meta, err error) {
	tool, err := b.findOffer(ctx, call.toolChoice)
	if err != nil {
		return nil, meta, err
	}
	price, id := tool.priceFor(consumer), newReceiptID()
	if err := cmp.Or(checkLimit(price, call.MaxCost), claim.Reserve(0)); err != nil {
		return nil, meta, err
	}
	request, err := b.requestTo(tool, consumer, call.Input)
	if err != nil {
		return nil, meta, err
	}

	// A hold that ends in an error may still have been committed.
	defer func() {
		if err != nil {
			jobs.Finish(ctx, "prepaid_release", func(ctx context.Context) error { return balances.Release(ctx, b.Pool, id) })
		}
	}()
	available, err := balances.Hold(ctx, b.Pool, id, consumer, b.units(price))
	if err != nil {
		return nil, meta, b.explainDebit(c, err, consumer, price)
	}
	remaining := available - b.units(price)
	if remaining < 0 {
		return nil, meta, b.insufficientFunds(available, price)
	}

	started := time.Now()
	result, retried, err := b.upstream.call(ctx, request)
	meta = Meta{Tool: tool.Name, Provider: tool.Provider, LatencyMS: time.Since(started).Milliseconds()}
	if retried {
		c.Header("X-Bazaar-Retried", "true")
	}
	if err != nil {
		meta.setHeaders(c)
		return nil, meta, providerError(err, meta)
	}

	meta.Cost, meta.CostText, meta.Remaining, meta.ReceiptPersisted = price, price.Dollars(), b.cents(remaining), true
	var payment pgx.Batch
	meta.Receipt = b.queueCharge(&payment, charge{id: id, tool: tool.Tool, consumer: consumer, price: price, status: statusSuccess, durationMS: meta.LatencyMS})
	reply, err := json.Marshal(Envelope{Result: result, Meta: meta})
	if err == nil {
		err = b.explainDebit(c, claim.Commit(ctx, &payment, reply), consumer, price)
	}
	return reply, meta, err
}

func checkLimit(price Cents, limit *Cents) error {
	most := *cmp.Or(limit, new(defaultMaxCost))
	if price <= most {
		return nil
	}
	return detailed{&httpapi.Error{
		Status: http.StatusPaymentRequired, Code: CodePriceAboveLimit,
		Reason: fmt.Sprintf("The tool costs %s cents, above the limit of %s. Raise max_cost_cents to pay it.", price, most),
	}, gin.H{"cost_cents": price}}
}

func (b *Billing) requestTo(tool offer, consumer string, input jsontext.Value) (request, error) {
	var token []byte
	var err error
	if tool.sealedToken != nil {
		token, err = b.Keys.Open(tool.ProviderID, tool.sealedToken)
	}
	to := peer{parties{tool.ProviderID, consumer}, tool.endpoint, string(token)}
	return request{peer: to, bare: tool.protocol == ProtocolJSONRPC, tool: tool.upstreamName, input: input}, err
}

// providerError returns what the consumer is told of a failed call. Transport errors are not quoted: they hold the endpoint, which is not public.
func providerError(err error, meta Meta) error {
	if errors.Is(err, errTooManyLarge) {
		return errTooManyLarge
	}
	refusal := &httpapi.Error{Status: http.StatusBadGateway, Code: CodeProviderError, Reason: "The provider could not be reached."}
	members := gin.H{"tool": meta.Tool, "provider": meta.Provider, "latency_ms": meta.LatencyMS, "cost_cents": 0}
	if fault, ok := errors.AsType[*upstreamError](err); ok {
		refusal.Reason = fault.reason
		if fault.detail != nil {
			members["upstream"] = fault.detail
		}
	} else if errors.Is(err, context.DeadlineExceeded) {
		refusal.Status, refusal.Code, refusal.Reason = http.StatusGatewayTimeout, CodeTimeout, "The provider did not answer in time."
	}
	refusal.Reason += " Nothing was charged."
	return detailed{refusal, members}
}
