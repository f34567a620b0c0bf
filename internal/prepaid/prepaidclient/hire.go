package prepaidclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"

	"github.com/souk402/souk/internal/prepaid/a2a"
	"github.com/souk402/souk/internal/prepaid/jsonrpc"
	"github.com/souk402/souk/internal/signin"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/httpclient"
)

const (
	// settleTime is reserved for paying, so that a token never expires on finished work.
	settleTime    = time.Minute
	maxTimeout    = time.Hour - settleTime
	settlePath    = a2a.RegistryPath + "/settle"
	maxErrorBytes = 64 << 10
)

// An Order is a message for an A2A agent.
type Order struct {
	AgentURL string // where its card is: a base URL, or that of the card itself
	Text     string
	Payee    string        // the agent's DID, if its card does not state it
	Timeout  time.Duration // how long the work may take
}

// A Hire is the result of an order.
type Hire struct {
	Text    string         `json:"text"`
	Result  jsontext.Value `json:"result,omitzero"`
	Paid    bool           `json:"paid"`
	Price   string         `json:"price,omitempty"`
	Payee   string         `json:"payee,omitempty"`
	TokenID string         `json:"tokenId,omitempty"`
}

// ErrNoPayee means that neither the card nor the order says whom to pay.
var ErrNoPayee = errors.New("the agent's card does not state its DID")

// ReadCard fetches the agent card at a base URL, or at its own if that ends in .json.
func ReadCard(ctx context.Context, client *http.Client, agentURL string) (card a2a.Card, err error) {
	path := a2a.AgentCardPath
	if strings.HasSuffix(agentURL, ".json") {
		path = ""
	}
	if err = (httpclient.API{URL: agentURL, HTTP: client}).Do(ctx, http.MethodGet, path, nil, &card); err != nil {
		return nil, fmt.Errorf("cannot read the agent's card: %w", err)
	}
	if len(card.Endpoints()) == 0 {
		return nil, errors.New("the agent's card offers no JSON-RPC endpoint")
	}
	return card, nil
}

// Hire sends a message to an agent, and pays the price on its card if the agent delivers.
func (w *Wallet) Hire(ctx context.Context, order Order) (hire Hire, err error) {
	if err := signin.CheckURL(order.AgentURL); err != nil {
		return hire, fmt.Errorf("cannot use the agent's URL: %w", err)
	}
	card, err := ReadCard(ctx, w.HTTP, order.AgentURL)
	if err != nil {
		return hire, err
	}
	agent := agent{Endpoint: card.Endpoints()[0], http: *w.HTTP, header: http.Header{}}
	agent.header.Set("A2A-Version", agent.Version)
	agent.http.Timeout = 0 // The order's timeout is the limit.
	if err := signin.CheckURL(agent.URL); err != nil {
		return hire, fmt.Errorf("cannot use the endpoint on the agent's card: %w", err)
	}
	price, err := card.Price()
	if err != nil {
		return hire, err
	}
	timeout := min(order.Timeout, maxTimeout)
	if price == (a2a.Price{}) {
		_, err = agent.work(ctx, order.Text, timeout, &hire)
		return hire, err
	}

	token, err := w.authorize(ctx, price, cmp.Or(order.Payee, card.DID()), timeout+settleTime)
	if err != nil {
		return hire, err
	}
	hire.Price, hire.Payee, hire.TokenID = price.Rate+" "+price.Currency, token.Target, token.TokenID
	agent.header.Set(a2a.HeaderToken, token.Token)
	agent.header.Set(a2a.HeaderIssuer, strings.TrimSuffix(token.Issuer, "/"))
	agent.header.Set(agent.ExtensionsHeader(), a2a.ExtensionURI) // The SDKs refuse a call that does not name a required extension.
	taskID, workErr := agent.work(ctx, order.Text, timeout, &hire)

	// Work that was delivered is paid for even if the user interrupts now.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), settleTime)
	defer cancel()
	request := a2a.SettleRequest{Token: token.Token, TaskID: fmt.Sprintf("%.64s", taskID), Success: new(workErr == nil)}
	if workErr != nil {
		_ = w.Do(ctx, http.MethodPost, settlePath, request, nil) // If this fails, the token just expires.
		return hire, fmt.Errorf("%w; nothing was paid", workErr)
	}
	status, err := w.settle(ctx, token.TokenID, request)
	switch {
	case err != nil:
		return hire, fmt.Errorf("the agent delivered, but paying token %s is not confirmed: %w", token.TokenID, err)
	case status != a2a.Settled:
		return hire, fmt.Errorf("the agent delivered, but token %s ended as %.20s; was the balance spent meanwhile?", token.TokenID, status)
	}
	hire.Paid = true
	return hire, nil
}

func (w *Wallet) authorize(ctx context.Context, price a2a.Price, payee string, lifetime time.Duration) (token a2a.Authorization, err error) {
	rate, _ := a2a.ParseRate(price.Rate)
	switch limit, ok := a2a.ParseRate(w.buyer.Max); {
	case !strings.EqualFold(price.Currency, w.Book.Asset.Symbol):
		return token, fmt.Errorf("the agent's price is in %.20q, and no exchange rate to %s is known", price.Currency, w.Book.Asset.Symbol)
	case !price.PerCall():
		return token, fmt.Errorf("the agent charges %.40q, not for each request", price.Model)
	case !ok || rate.Cmp(limit) > 0:
		return token, fmt.Errorf("%w: it is %s %s, and the limit %s", buyer.ErrPrice, price.Rate, price.Currency, w.buyer.Max)
	case payee == "":
		return token, ErrNoPayee
	}
	request := a2a.AuthorizeRequest{Target: payee, Amount: price.Rate, TTLSeconds: new(int(lifetime.Seconds()))}
	err = w.Do(ctx, http.MethodPost, a2a.RegistryPath+"/authorize", request, &token)
	return token, err
}

// settle pays a token, and returns its status once the transfer has ended.
func (w *Wallet) settle(ctx context.Context, tokenID string, request a2a.SettleRequest) (a2a.Status, error) {
	var answer a2a.Settlement
	send := func() error {
		return retryRequest(ctx, func() error { return w.Do(ctx, http.MethodPost, settlePath, request, &answer) })
	}
	if err := send(); err != nil || answer.Status != a2a.Settling {
		return answer.Status, err
	}
	err := poll(ctx, func() (bool, error) {
		var tokens []a2a.TokenSummary
		err := w.Do(ctx, http.MethodGet, a2a.RegistryPath+"/my-tokens?limit=200", nil, &tokens)
		if i := slices.IndexFunc(tokens, func(t a2a.TokenSummary) bool { return t.TokenID == tokenID }); err == nil && i >= 0 {
			answer.Status = tokens[i].Status
		} else {
			err = send() // Newer tokens may fill the list, but settling again also tells the outcome.
		}
		return answer.Status != a2a.Settling, err
	})
	return answer.Status, err
}

// retryRequest repeats a request that is safe to repeat, until ctx ends or it gets an answer that waiting will not change.
func retryRequest(ctx context.Context, request func() error) (err error) {
	_ = poll(ctx, func() (bool, error) {
		err = request()
		if refusal, ok := errors.AsType[*httpclient.APIError](err); ok {
			return refusal.Status != http.StatusConflict && refusal.Status != http.StatusTooManyRequests && refusal.Status < http.StatusInternalServerError, nil
		}
		_, unreachable := errors.AsType[*url.Error](err)
		return !unreachable, nil
	})
	return err
}

type agent struct {
	a2a.Endpoint
	http   http.Client
	header http.Header // sent with every call
}

// work sends the message and follows its task to the end. It returns the task's id, if there is one.
func (a agent) work(ctx context.Context, text string, timeout time.Duration, hire *Hire) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	send, get := "SendMessage", "GetTask"
	message := map[string]any{"messageId": uuid.NewString(), "role": "ROLE_USER", "parts": []any{map[string]string{"text": text}}}
	if a.Legacy() {
		send, get = "message/send", "tasks/get"
		message["kind"], message["role"], message["parts"] = "message", "user", []any{map[string]string{"kind": "text", "text": text}}
	}

	var outcome a2a.Outcome
	ask := func(method string, params map[string]any) error {
		response, err := a.call(ctx, method, params)
		if err == nil {
			outcome = a2a.OutcomeOf(response)
			hire.Text, hire.Result = outcome.Text, response.Result
		}
		return err
	}
	ended := func() bool { return outcome.Progress != a2a.Working || outcome.TaskID == "" }
	err := ask(send, map[string]any{"message": message})
	if err == nil && !ended() {
		err = poll(ctx, func() (bool, error) {
			err := retryRequest(ctx, func() error { return ask(get, map[string]any{"id": outcome.TaskID}) })
			return ended(), err
		})
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		err = fmt.Errorf("the agent did not finish in %s", timeout)
	case err == nil && outcome.Progress != a2a.Delivered:
		err = fmt.Errorf("the agent did not deliver (%.300s)", cmp.Or(outcome.Text, "it gave no reason"))
	}
	return outcome.TaskID, err
}

func (a agent) call(ctx context.Context, method string, params map[string]any) (none jsonrpc.Response, err error) {
	if a.Tenant != "" {
		params["tenant"] = a.Tenant
	}
	resp, err := jsonrpc.Post(ctx, &a.http, a.URL, a.header, method, params)
	if err != nil {
		return none, err
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		answer, _ := io.ReadAll(io.LimitReader(resp.Body, maxErrorBytes))
		return none, fmt.Errorf("the agent refused the call (%w)", httpclient.ReadError(resp.StatusCode, resp.Header, answer))
	}
	return jsonrpc.Read(resp.Header.Get("Content-Type"), resp.Body)
}
