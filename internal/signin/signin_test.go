package signin

import (
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json"
	"github.com/golang-jwt/jwt/v5"
	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/txnbuild"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/rpcqueue"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/httpclient"
	"github.com/souk402/souk/sdk/stellar"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A site serves the sign-in for pubnet and testnet, though only testnet has a node, and a route for each thing that a token may allow.
type site struct {
	*sandboxtest.Sandbox
	*Service
	api httpclient.API
}

func newSite(t *testing.T) *site {
	t.Parallel()
	s := &site{Sandbox: sandboxtest.Start(t)}
	rpc := must(rpcqueue.NewClient(s.Passphrase(), s.URL))
	s.Service = must(New(Config{
		Chains: []Chain{{stellar.Testnet, rpc}, {stellar.Pubnet, must(rpcqueue.NewClient(stellar.Pubnet.Passphrase, s.URL))}},
		Scopes: []Scope{Read, Manage}, ChallengeKey: [32]byte{1}, TokenKey: [32]byte{2},
	}))
	router := httpapi.NewRouter()
	s.Routes(router, Path, func(*gin.Context) {})
	s.Announce(router)
	router.Use(func(c *gin.Context) {
		if c.GetHeader("Authorization") == "Bearer souk_key" {
			access.SetCaller(c, access.Caller{Subject: "key:1", Network: stellar.Testnet.ID})
		}
	})
	router.GET("/seller/:scope", httpapi.Handle(http.StatusOK, func(c *gin.Context) (Identity, error) { return s.Seller(c, Scope(c.Param("scope"))) }))
	router.GET("/account/:scope", httpapi.Handle(http.StatusOK, func(c *gin.Context) (Identity, error) { return s.Account(c, Scope(c.Param("scope"))) }))
	server := httptest.NewServer(router)
	t.Cleanup(server.Close)
	s.api = httpclient.API{URL: server.URL}
	return s
}

func statusOf(err error) int {
	if refusal, ok := errors.AsType[*httpclient.APIError](err); ok {
		return refusal.Status
	} else if err != nil {
		return 0
	}
	return http.StatusOK
}

func TestEachCredentialAllowsOnlyItsScope(t *testing.T) {
	s := newSite(t)
	owner := s.NewAccount(0)
	signIn := func(scope Scope) string {
		return must(SignIn(t.Context(), s.api, Request{Key: owner, Scope: scope})).Bearer
	}
	manager := Identity{Network: stellar.Testnet.ID, Account: owner.Address(), Scope: Manage, ExpiresAt: time.Now().Add(time.Hour)}
	expired, prepaid, keyLink := manager, manager, Identity{Network: stellar.Testnet.ID, Key: "key:1", Scope: Read, ExpiresAt: manager.ExpiresAt}
	expired.ExpiresAt, prepaid.Scope = time.Now().Add(-time.Second), "prepaid"
	for name, tt := range map[string]struct {
		bearer string
		want   [3]int
	}{
		"the default scope":       {signIn(""), [3]int{200, 403, 403}},
		"read":                    {signIn(Read), [3]int{200, 403, 403}},
		"manage":                  {signIn(Manage), [3]int{200, 200, 200}},
		"an API key":              {"souk_key", [3]int{200, 200, 403}},
		"an API key's link":       {must(s.Issue(keyLink, time.Now())).Token, [3]int{200, 403, 403}},
		"another scope":           {must(s.Issue(prepaid, time.Now())).Token, [3]int{403, 403, 403}},
		"expired":                 {must(s.Issue(expired, time.Now())).Token, [3]int{401, 401, 401}},
		"another service's token": {must(must(New(Config{TokenKey: [32]byte{3}})).Issue(manager, time.Now())).Token, [3]int{401, 401, 401}},
		"none":                    {"", [3]int{401, 401, 401}},
	} {
		for i, path := range []string{"/seller/read", "/seller/manage", "/account/manage"} {
			if err := (httpclient.API{URL: s.api.URL, Bearer: tt.bearer}).Do(t.Context(), http.MethodGet, path, nil, nil); statusOf(err) != tt.want[i] {
				t.Errorf("%s at %s: got %v, want %d", name, path, err, tt.want[i])
			}
		}
	}
}

// The client here is the stock library, and follows SEP-10's text.
func TestAStockWalletSignsIn(t *testing.T) {
	s := newSite(t)
	owner, domain := s.NewAccount(0), strings.TrimPrefix(s.api.URL, "http://")
	toml := string(must(s.api.Send(t.Context(), http.MethodGet, tomlPath, nil, nil)).Body)
	if !strings.Contains(toml, `WEB_AUTH_ENDPOINT = "`+s.api.URL+`/auth"`) || !strings.Contains(toml, `SIGNING_KEY = "`+s.SigningKey()) {
		t.Fatalf("stellar.toml is %s", toml)
	}
	var challenge Challenge
	if err := s.api.Do(t.Context(), http.MethodGet, Path+"?client_domain=wallet.example&home_domain="+domain+"&account="+owner.Address(), nil, &challenge); err != nil {
		t.Fatal(err)
	}
	tx, _, _, _, err := txnbuild.ReadChallengeTx(challenge.Transaction, s.SigningKey(), challenge.Passphrase, domain, []string{domain})
	if err != nil {
		t.Fatal(err)
	}
	response := must(http.PostForm(s.api.URL+Path, url.Values{"transaction": {must(must(tx.Sign(challenge.Passphrase, owner)).Base64())}})) //nolint:bodyclose // The linter cannot see through must.
	defer response.Body.Close()
	var session Session
	if body := must(io.ReadAll(response.Body)); json.Unmarshal(body, &session) != nil || session.Token == "" {
		t.Fatalf("a form was answered %s", body)
	}
	var held jwt.RegisteredClaims
	if _, _, err := jwt.NewParser().ParseUnverified(session.Token, &held); err != nil ||
		held.Subject != owner.Address() || held.Issuer == "" || held.ExpiresAt.Sub(held.IssuedAt.Time) != tokenLifetime {
		t.Errorf("the token's claims are %+v (%v)", held, err)
	}
	for method, status := range map[string]int{http.MethodOptions: 204, http.MethodGet: 400, http.MethodPost: 400} {
		if got := must(s.api.Send(t.Context(), method, Path, nil, nil)); got.Status != status || got.Header.Get("Access-Control-Allow-Origin") != "*" {
			t.Errorf("%s: %d with %v", method, got.Status, got.Header)
		}
	}
	for _, query := range []string{"&memo=1", "&home_domain=other.example", "&scope=prepaid", "&network=stellar:other"} {
		if err := s.api.Do(t.Context(), http.MethodGet, Path+"?account="+owner.Address()+query, nil, nil); statusOf(err) != 400 {
			t.Errorf("%s: %v", query, err)
		}
	}
}

func TestAProofHoldsForOneNetworkAndAShortTime(t *testing.T) {
	s := newSite(t)
	owner, signer := s.NewAccount(0), keypair.MustRandom()
	s.SetSigners(owner.Address(), 1, map[string]byte{owner.Address(): 0, signer.Address(): 1})
	api := must(SignIn(t.Context(), s.api, Request{Key: signer, Account: owner.Address()}))
	if got, _ := s.Holder(api.Bearer); got.Network != stellar.Testnet.ID || got.Account != owner.Address() {
		t.Errorf("a signer signed in as %+v", got)
	}
	if _, err := SignIn(t.Context(), s.api, Request{Key: signer, Account: owner.Address(), Network: stellar.Pubnet.ID}); statusOf(err) != 503 {
		t.Errorf("testnet's signers spoke for pubnet: %v", err)
	}

	domain := must(Domain(s.api.URL))
	stale := must(s.newChallenge(owner.Address(), domain, Read, s.Passphrase(), time.Now().Add(-challengeLifetime-time.Minute)))
	tx, _ := must(txnbuild.TransactionFromXDR(stale.Transaction)).Transaction()
	if err := s.api.Do(t.Context(), http.MethodPost, Path, Challenge{Transaction: must(must(tx.Sign(s.Passphrase(), signer)).Base64())}, nil); statusOf(err) != 401 {
		t.Errorf("an old challenge: %v", err)
	}
	greedy := must(s.newChallenge(owner.Address(), domain, Manage, s.Passphrase(), time.Now()))
	if _, err := (Request{Key: signer, Account: owner.Address(), Scope: Read, SigningKey: s.SigningKey()}).sign(greedy, s.api.URL); err == nil {
		t.Error("the client signed for more than it asked")
	}
}

func TestOnlyALoopbackHostNamesTheService(t *testing.T) {
	for _, tt := range []struct{ publicURL, host, want string }{
		{"", "localhost:8080", "localhost:8080"},
		{"", "other.example", ""},
		{"https://Souk.example", "other.example", "souk.example"},
	} {
		if _, got, _ := must(New(Config{PublicURL: tt.publicURL})).address(&http.Request{Host: tt.host}); got != tt.want {
			t.Errorf("%+v: got %q", tt, got)
		}
	}
}

// FuzzChallenge checks that nothing signs in without the account's signature.
func FuzzChallenge(f *testing.F) {
	const domain = "souk.example"
	network := sandboxtest.Start(f)
	s := must(New(Config{Chains: []Chain{{stellar.Testnet, must(rpcqueue.NewClient(network.Passphrase(), network.URL))}}, ChallengeKey: [32]byte{1}}))
	unsigned := must(s.newChallenge(network.NewAccount(0).Address(), domain, Read, network.Passphrase(), time.Now())).Transaction
	tx, _ := must(txnbuild.TransactionFromXDR(unsigned)).Transaction()
	f.Add(must(base64.StdEncoding.DecodeString(unsigned)))
	f.Add(must(must(tx.Sign(network.Passphrase(), keypair.MustRandom())).MarshalBinary()))
	f.Fuzz(func(t *testing.T, envelope []byte) {
		if identity, _, err := s.verify(t.Context(), base64.StdEncoding.EncodeToString(envelope), domain); err == nil {
			t.Errorf("signed in as %+v", identity)
		}
	})
}
