package prepaid

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/txnbuild"

	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/prepaid/account"
	"github.com/souk402/souk/internal/prepaid/prepaidapi"
	"github.com/souk402/souk/internal/prepaid/prepaidclient"
	"github.com/souk402/souk/internal/prepaid/treasury"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/sdk/buyer"
)

func (w *world) signedChallenge(address string, signers ...*keypair.Full) object {
	challenge := w.get(prepaidapi.Path+"/auth?account="+address, "").want(200).text("transaction")
	tx, _ := must(txnbuild.TransactionFromXDR(challenge)).Transaction()
	return object{"transaction": must(must(tx.Sign(w.Passphrase(), signers...)).Base64())}
}

func TestSigningInTakesTheAccountsSigners(t *testing.T) {
	w := newWorld(t)
	owner, first, second := w.NewAccount(0), keypair.MustRandom(), keypair.MustRandom()
	signIn := func(address string, signers ...*keypair.Full) answer {
		return w.post(prepaidapi.Path+"/auth", "", w.signedChallenge(address, signers...))
	}

	signIn(owner.Address()).want(401)
	signIn(owner.Address(), first).want(401)
	signIn(first.Address(), first).want(401, "does not exist")
	proof := w.signedChallenge(owner.Address(), owner)
	token := w.post(prepaidapi.Path+"/auth", "", proof).want(200).text("token")
	w.get(prepaidapi.Path+"/account", token).want(200, `"did":"did:pkh:stellar:testnet:`+owner.Address(), `"available":"0"`)
	w.post(prepaidapi.Path+"/auth", "", proof).want(200, token)

	w.SetSigners(owner.Address(), 2, map[string]byte{owner.Address(): 0, first.Address(): 1, second.Address(): 1})
	signIn(owner.Address(), owner).want(401)
	signIn(owner.Address(), first).want(401, "threshold")
	signIn(owner.Address(), first, second).want(200)

	host := strings.TrimPrefix(w.url, "http://")
	foreign := must(txnbuild.BuildChallengeTx(first.Seed(), owner.Address(), host, host, w.Passphrase(), time.Minute, nil))
	w.post(prepaidapi.Path+"/auth", "", object{"transaction": must(must(foreign.Sign(w.Passphrase(), second)).Base64())}).want(401, "not a current challenge")
	w.post(prepaidapi.Path+"/auth", "", object{"transaction": "AAAA"}).want(401)
	w.get(prepaidapi.Path+"/auth?account="+w.USDC(), "").want(400)

	w.SetFaults(func(sandbox.Request) sandbox.Fault { return sandbox.Unavailable })
	signIn(owner.Address(), first, second).want(503, "service_unavailable")
}

func TestClientSignsOnlyTheChallengeOfTheServiceItAsked(t *testing.T) {
	w := newWorld(t)
	relay := httptest.NewServer(httputil.NewSingleHostReverseProxy(must(url.Parse(w.url))))
	defer relay.Close()
	b := w.buyer(w.NewAccount(0))
	if _, err := prepaidclient.SignIn(t.Context(), relay.URL, b); err == nil || !strings.Contains(err.Error(), "unsafe to sign") {
		t.Errorf("through a relay: %v", err)
	}
	b.Chains[0].Assets[0].Contract = w.XLM()
	if _, err := prepaidclient.SignIn(t.Context(), w.url, b); !errors.Is(err, buyer.ErrAsset) {
		t.Errorf("with another asset: %v", err)
	}
}

func TestEachCredentialDoesOnlyItsJob(t *testing.T) {
	w := newWorld(t)
	u, other := w.newUser(dollar), w.newUser(0)
	agent := w.post(prepaidapi.Path+"/agent-token", u.consumer, nil).want(200).text("token")
	jwtKey := w.accounts.Keys.Key("agent tokens")
	forge := func(method jwt.SigningMethod, key any, life time.Duration) string {
		return must(jwt.NewWithClaims(method, jwt.MapClaims{"sub": u.address, "iss": w.url, "scope": "prepaid", "exp": time.Now().Add(life).Unix()}).SignedString(key))
	}
	credentials := map[string]string{
		"owner": u.Bearer, "agent": agent, "consumer": u.consumer, "provider": u.provider,
		"none": "", "unknown": "spk_UNKNOWN",
		"expired":  forge(jwt.SigningMethodHS256, jwtKey[:], -time.Second),
		"foreign":  forge(jwt.SigningMethodHS256, []byte(receiptSecret), time.Hour),
		"unsigned": forge(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, time.Hour),
	}
	for route, admitted := range map[string]string{
		"GET /api/v1/prepaid/account":        "owner agent consumer provider",
		"POST /api/v1/prepaid/keys":          "owner",
		"POST /api/v1/prepaid/withdrawals":   "owner",
		"POST /api/v1/prepaid/agent-token":   "consumer",
		"POST /api/v1/a2a-payment/authorize": "owner agent",
		"POST /api/v1/a2a-payment/settle":    "owner agent",
		"POST /api/bazaar/proxy":             "consumer",
		"POST /api/v1/bazaar/meter":          "consumer provider",
		"PUT /api/v1/bazaar/provider":        "owner provider",
	} {
		method, path, _ := strings.Cut(route, " ")
		for name, bearer := range credentials {
			if got := w.send(method, path, bearer, "{}"); (got.status != 401) != strings.Contains(admitted, name) {
				t.Errorf("%s with the %s credential: %d %s", route, name, got.status, got.body)
			}
		}
	}

	var brief string
	waitfor.True(t, "a brief token to be taken", func() bool {
		brief = forge(jwt.SigningMethodHS256, jwtKey[:], 2*time.Second)
		return w.get(prepaidapi.Path+"/account", brief).status == 200
	})
	waitfor.True(t, "it to expire, though it is remembered", func() bool { return w.get(prepaidapi.Path+"/account", brief).status == 401 })

	key := must(u.NewKey(t.Context(), "consumer"))
	if listed := w.get(prepaidapi.Path+"/keys", u.Bearer).want(200, key.ID.String()); strings.Contains(string(listed.body), "spk_") {
		t.Errorf("the list shows a secret: %s", listed.body)
	}
	w.send(http.MethodDelete, prepaidapi.Path+"/keys/"+key.ID.String(), other.Bearer, nil).want(404)
	w.get(prepaidapi.Path+"/account", key.Secret).want(200, `"available":"1"`)
	w.send(http.MethodDelete, prepaidapi.Path+"/keys/"+key.ID.String(), u.Bearer, nil).want(204)
	w.get(prepaidapi.Path+"/account", key.Secret).want(401)
}

func TestStatementShowsOnlyTheAccountsOwnSide(t *testing.T) {
	w := newWorld(t)
	payer, payee := w.newUser(dollar), w.newUser(0)
	w.settle(payer, w.authorize(payer, payee, "0.25"), true).want(200)

	var lines []account.Line
	w.check(payer.Do(t.Context(), http.MethodGet, prepaidapi.Path+"/entries", nil, &lines))
	if len(lines) != 2 || lines[0].Amount != "-0.25" || lines[0].Counterparty != payee.address || lines[1].Amount != "1" {
		t.Fatalf("got %+v", lines)
	}
	w.get(fmt.Sprint(prepaidapi.Path, "/entries?before=", lines[0].ID), payer.Bearer).want(200, `[{"id":1,"kind":"deposit"`)
	w.get(fmt.Sprint(prepaidapi.Path, "/entries?before=", lines[0].ID), payee.Bearer).want(200, `[]`)
	w.get(prepaidapi.Path+"/entries?limit=0", payer.Bearer).want(422)
}

func TestRateLimitIsEachAccountsOwn(t *testing.T) {
	w := newWorld(t, func(w *world) { w.perMinute = 12 })
	busy, calm := w.newUser(0), w.newUser(0)
	call := func(u *user) answer {
		return w.post("/api/bazaar/proxy", u.consumer, `{"tool_name":"none","input":{}}`)
	}
	together(30, func() answer { return call(busy) })
	if limited := together(10, func() answer { return call(busy) }); tally(limited, 429, `"code":"RATE_LIMITED"`) == 0 || tally(limited, 429, `"retry_after_seconds":60`) == 0 {
		t.Errorf("never limited: %s", limited[0].body)
	}
	call(calm).want(404)
}

func TestBookCannotChangeUnderBalances(t *testing.T) {
	w := newWorld(t)
	book, other := w.accounts.Book, w.accounts.Book
	other.Asset.Contract = w.XLM()
	w.check(treasury.OpenBook(t.Context(), w.db, other))
	w.check(treasury.OpenBook(t.Context(), w.db, book))
	w.newUser(dollar)
	if err := treasury.OpenBook(t.Context(), w.db, other); !errors.Is(err, treasury.ErrOtherBook) {
		t.Errorf("got %v", err)
	}
	w.check(treasury.OpenBook(t.Context(), w.db, book))
}
