package prepaid

import (
	"bytes"
	"maps"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/souk402/souk/internal/prepaid/a2a"
	"github.com/souk402/souk/internal/prepaid/balances"
	"github.com/souk402/souk/internal/prepaid/prepaidapi"
	"github.com/souk402/souk/internal/prepaid/prepaidclient"
	"github.com/souk402/souk/internal/prepaid/registry"
)

const (
	authorizePath = a2a.RegistryPath + "/authorize"
	myTokensPath  = a2a.RegistryPath + "/my-tokens"
	keyHeader     = "Idempotency-Key"
)

func (w *world) authorize(payer, payee *user, amount string) string {
	w.t.Helper()
	return w.post(authorizePath, payer.Bearer, object{"target_agent_did": payee.did, "amount": amount}).want(200).text("token")
}

func (w *world) verify(token, did string) answer {
	return w.post(a2a.RegistryPath+"/verify", "", object{"token": token, "target_agent_did": did})
}

func (w *world) settle(payer *user, token string, success bool) answer {
	return w.post(a2a.RegistryPath+"/settle", payer.Bearer, object{"token": token, "success": success})
}

func (w *world) release(payer *user, token string) answer {
	return w.post(a2a.RegistryPath+"/release", payer.Bearer, object{"token": token})
}

func (w *world) expireTokens() {
	w.exec(`UPDATE prepaid_tokens SET expires_at = now() - interval '1 second'`)
}

func TestTokenIsIssuedVerifiedAndPaid(t *testing.T) {
	w := newWorld(t)
	payer, payee, stranger := w.newUser(dollar), w.newUser(0), w.newUser(0)
	w.get(a2a.RegistryCardPath, "").want(200, `"supports_payment_protocol":["a2a-payment-v1"]`, `"settlement_currency":"USDC"`)

	issued := w.post(authorizePath, payer.Bearer, object{"target_agent_did": payee.did, "amount": "0.50"}).
		want(200, `"amount":"0.5"`, `"currency":"USDC"`, `"contract_id":null`, `"issuer":"`+w.url+`"`, `"issuer_header":"X-Payment-Issuer"`)
	token, id := issued.text("token"), issued.text("token_id")
	if life := time.Until(must(time.Parse(time.RFC3339, issued.text("expires_at")))); !a2a.IsToken(token) || life > 15*time.Minute || life < 10*time.Minute {
		t.Errorf("got %s", issued.body)
	}
	w.wantBalance(payer, dollar)

	w.verify(token, stranger.did).want(200, `"valid":false`, "Token not issued for this agent")
	w.verify(token, "\x00").want(200, `"valid":false`, "Token not issued for this agent")
	w.get(myTokensPath, payer.Bearer).want(200, `"status":"authorized"`, `"settled_at":null`)
	w.verify(token, payee.did).want(200, `"valid":true`, `"status":"consumed"`, `"caller_did":"`+payer.did, `"token_id":"`+id, `"amount":"0.5"`)
	w.post(a2a.RegistryPath+"/verify", "", object{"token": token}).want(200, `"valid":true`)
	w.verify(id, payee.did).want(200, `"valid":false`, "Token not found")

	w.settle(payee, token, true).want(403)
	w.settle(payer, "apt_"+strings.Repeat("0", 64), true).want(404)
	w.post(a2a.RegistryPath+"/settle", payer.Bearer, object{"token": token, "task_id": "task-1"}).want(200, `"status":"settling"`, `"settlement_tx_id":null`)
	w.settle(payer, token, true).want(200, `"status":"settled"`, `"settlement_tx_id":"a2a:`+id)
	w.settle(payer, token, false).want(200, `"status":"settled"`)
	w.settle(stranger, token, true).want(403)
	w.verify(token, payee.did).want(200, `"valid":false`, "Token status: settled")
	w.get(myTokensPath+"?status=settled", payer.Bearer).want(200, id, `"settled_at":"`)
	w.get(myTokensPath+"?status=authorized", payer.Bearer).want(200, "[]")
	w.get(myTokensPath, payee.Bearer).want(200, "[]")
	w.wantBalance(payer, dollar/2)
	w.wantBalance(payee, dollar/2)

	w.expireTokens()
	w.verify(token, payee.did).want(200, "Token expired", `"status":"expired"`, `"settled_at":"`)
	w.settle(payer, token, true).want(200, `"status":"settled"`)

	w.exec(`UPDATE prepaid_tokens SET created_at = now() - interval '31 days'`)
	fresh := w.authorize(payer, payee, "0.1")
	w.check(registry.Prune(t.Context(), w.db))
	w.settle(payer, token, true).want(404)
	w.verify(fresh, payee.did).want(200, `"valid":true`)
}

func TestPayeeThatNeverSignedInCollectsLater(t *testing.T) {
	w := newWorld(t)
	key := w.NewAccount(0)
	payee := &user{address: key.Address(), did: w.accounts.Book.DID(key.Address())}
	payers := []*user{w.newUser(dollar), w.newUser(dollar), w.newUser(dollar)}

	w.settle(payers[0], w.authorize(payers[0], payee, "0.1"), false).want(200, `"status":"released"`)
	if w.count(`SELECT count(*) FROM prepaid_accounts WHERE address = $1`, payee.address) != 0 {
		t.Error("a token that paid nothing opened an account")
	}

	var settling sync.WaitGroup
	for _, payer := range payers {
		token := w.authorize(payer, payee, "0.1")
		w.verify(token, payee.did).want(200, `"valid":true`)
		settling.Go(func() { w.settle(payer, token, true) })
	}
	settling.Wait()
	wallet := must(prepaidclient.SignIn(t.Context(), w.url, w.buyer(key)))
	w.get(prepaidapi.Path+"/account", wallet.Bearer).want(200, `"available":"0.3"`)
	w.check(balances.Audit(t.Context(), w.db))
}

func TestTokensThatEndUnpaid(t *testing.T) {
	w := newWorld(t)
	payer, payee := w.newUser(dollar), w.newUser(0)

	unused := w.authorize(payer, payee, "1")
	w.release(payee, unused).want(403)
	w.release(payer, "apt_unknown").want(404)
	w.release(payer, unused).want(200, `"status":"released"`)
	w.release(payer, unused).want(400)
	w.settle(payer, unused, true).want(400, "released")
	w.verify(unused, payee.did).want(200, "Token status: released")

	verified := w.authorize(payer, payee, "1")
	byID := a2a.RegistryPath + "/release-by-id/" + w.verify(verified, payee.did).text("token_id")
	w.release(payer, verified).want(400, "consumed")
	w.post(byID, payer.Bearer, nil).want(400, "consumed")
	w.post(a2a.RegistryPath+"/release-by-id/nonsense", payer.Bearer, nil).want(404)
	w.settle(payer, verified, false).want(200, `"status":"released"`)

	idle, used := w.authorize(payer, payee, "1"), w.authorize(payer, payee, "1")
	w.verify(used, payee.did)
	w.expireTokens()
	for _, token := range []string{idle, used} {
		w.verify(token, payee.did).want(200, `"valid":false`, "Token expired")
		w.settle(payer, token, true).want(400, "expired")
		w.release(payer, token).want(400, "expired")
	}
	if expired := w.get(myTokensPath+"?status=expired", payer.Bearer).at().([]any); len(expired) != 2 {
		t.Errorf("got %v", expired)
	}
	w.wantBalance(payer, dollar)

	// Authorizing reserves nothing, so the second of these finds the money gone.
	first, second := w.authorize(payer, payee, "0.7"), w.authorize(payer, payee, "0.7")
	w.settle(payer, first, true).want(200)
	w.settle(payer, second, true).want(200, `"status":"settling"`)
	w.get(myTokensPath+"?limit=1", payer.Bearer).want(200, `"status":"failed"`)
	w.settle(payer, second, true).want(400, "failed")
	w.wantBalance(payer, 30*cent)
}

func TestAuthorizeRefusals(t *testing.T) {
	w := newWorld(t)
	payer, payee := w.newUser(dollar), w.newUser(0)
	for _, tt := range []struct {
		change object
		status int
		detail string
	}{
		{object{"amount": "0"}, 400, "greater than zero"},
		{object{"amount": "-1"}, 400, "not a decimal"},
		{object{"amount": "1e-2"}, 400, "not a decimal"},
		{object{"amount": "0.00000001"}, 400, "decimals"},
		{object{"amount": "99999999999999999999"}, 400, "too large"},
		{object{"amount": 0.5}, 422, "/amount"},
		{object{"amount": nil}, 422, "required"},
		{object{"amount": "1.5"}, 402, "1 USDC is available and 1.5 USDC is required"},
		{object{"ttl_seconds": 59}, 422, "ttl_seconds"},
		{object{"ttl_seconds": 3601}, 422, "ttl_seconds"},
		{object{"contract_id": 7}, 422, "no contracts"},
		{object{"target_agent_did": "did:a:b"}, 400, "not a DID"},
		{object{"target_agent_did": "did:theprotocol:elsewhere"}, 403, registry.CodePayeeUnknown},
		{object{"target_agent_did": "did:pkh:stellar:pubnet:" + payee.address}, 403, registry.CodePayeeUnknown},
		{object{"target_agent_did": w.accounts.Book.DID(w.USDC())}, 403, registry.CodePayeeUnknown},
		{object{"target_agent_did": w.accounts.Book.DID(strings.ToLower(payee.address))}, 403, registry.CodePayeeUnknown},
		{object{"target_agent_did": payee.did[:len(payee.did)-1]}, 403, registry.CodePayeeUnknown},
		{object{"target_agent_did": w.accounts.Book.DID("treasury")}, 403, registry.CodePayeeUnknown},
		{object{"target_agent_did": payer.did}, 403, "itself"},
	} {
		request := object{"target_agent_did": payee.did, "amount": "0.5"}
		maps.Copy(request, tt.change)
		w.post(authorizePath, payer.Bearer, request).want(tt.status, tt.detail, `"detail":`).wantHeaders("Content-Type", "application/problem+json")
	}
	w.post(authorizePath, "", "{}").want(401).wantHeaders("Content-Type", "application/problem+json")
	w.post(authorizePath, payer.Bearer, "{").want(400)
	w.post(a2a.RegistryPath+"/verify", "", "{}").want(422)
	w.get(myTokensPath+"?limit=201", payer.Bearer).want(422)
	w.get(myTokensPath+"?status=paid", payer.Bearer).want(422)
	w.get(myTokensPath, payer.Bearer).want(200, "[]")

	flood := together(110, func() answer {
		return w.post(authorizePath, payer.Bearer, object{"target_agent_did": payee.did, "amount": "1"})
	})
	if issued, refused := tally(flood, 200, "apt_"), tally(flood, 429, "unused tokens"); issued != 100 || refused != 10 {
		t.Errorf("%d issued and %d refused, want 100 and 10", issued, refused)
	}
	w.exec(`UPDATE prepaid_tokens SET verified = true`)
	w.authorize(payer, payee, "1")
	w.exec(`INSERT INTO prepaid_tokens (id, caller, payee, amount, verified, expires_at)
		SELECT gen_random_uuid(), caller, payee, 1, true, expires_at FROM prepaid_tokens, generate_series(1, 9)`)
	w.post(authorizePath, payer.Bearer, object{"target_agent_did": payee.did, "amount": "1"}).want(429, "unsettled")
	w.expireTokens()
	w.authorize(payer, payee, "1")
}

func TestRegistryIdempotency(t *testing.T) {
	w := newWorld(t)
	payer, payee, other := w.newUser(dollar), w.newUser(0), w.newUser(dollar)
	request := object{"target_agent_did": payee.did, "amount": "0.5"}
	ask := func() answer { return w.post(authorizePath, payer.Bearer, request, keyHeader, "one") }

	copies := together(8, ask)
	first := ask().want(200)
	if tally(copies, 200, string(first.body))+tally(copies, 422, "in progress") != len(copies) || w.count(`SELECT count(*) FROM prepaid_tokens`) != 1 {
		t.Errorf("copies got different tokens")
	}
	token := first.text("token")
	if w.count(`SELECT count(*) FROM prepaid_replies r, prepaid_tokens t WHERE position($1::bytea IN r.reply) > 0 OR t::text LIKE '%' || $2 || '%'`, []byte(token), token[4:]) != 0 {
		t.Error("the token is stored in the clear")
	}
	w.post(authorizePath, payer.Bearer, object{"target_agent_did": payee.did, "amount": "0.6"}, keyHeader, "one").want(422, "different request")
	if theirs := w.post(authorizePath, other.Bearer, request, keyHeader, "one").want(200); theirs.text("token") == token {
		t.Error("another account was given the token")
	}

	byID := a2a.RegistryPath + "/release-by-id/" + first.text("token_id")
	for range 2 {
		w.send(http.MethodPost, byID, payer.Bearer, nil, keyHeader, "two").want(200, `"status":"released"`)
	}
	w.send(http.MethodPost, byID, payer.Bearer, nil, keyHeader, "three").want(400)

	w.exec(`UPDATE prepaid_replies SET expires_at = now() - interval '1 second'`)
	if again := ask().want(200); bytes.Equal(again.body, first.body) {
		t.Error("a key was honoured after its day")
	}
}

func TestOneOfManySettlementsWins(t *testing.T) {
	w := newWorld(t)
	payer, payee := w.newUser(dollar), w.newUser(0)
	token := w.authorize(payer, payee, "0.1")
	answers := together(12, func() answer { return w.settle(payer, token, true) })
	if won, lost := tally(answers, 200, `"settling"`), tally(answers, 200, `"settled"`); won != 1 || lost != 11 {
		t.Errorf("%d won and %d were told it is settled", won, lost)
	}
	w.wantBalance(payee, 10*cent)
}
