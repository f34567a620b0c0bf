package signin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/BurntSushi/toml"
	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/txnbuild"

	"github.com/souk402/souk/sdk/httpclient"
)

// A Request says who signs in, and for what.
type Request struct {
	Key     *keypair.Full
	Account string // by default, the key's own
	Network string // by default, the service's first
	Scope   Scope  // likewise

	// These default to Path, and to the key in the service's stellar.toml.
	Path, SigningKey string
}

// CheckURL refuses a URL to which a token cannot safely be sent.
func CheckURL(text string) error {
	parsed, err := url.Parse(text)
	switch {
	case err != nil || parsed.Host == "" || parsed.User != nil || parsed.Fragment != "":
		return errors.New("it is not a plain URL such as https://example.com")
	case httpclient.IsSecure(parsed):
		return nil
	}
	return errors.New("it must be https, or http on loopback, since tokens travel to it")
}

// SignIn answers the service's challenge, and returns the API with the token as its bearer.
func SignIn(ctx context.Context, api httpclient.API, r Request) (_ httpclient.API, err error) {
	if err := CheckURL(api.URL); err != nil {
		return api, fmt.Errorf("cannot use the service's URL: %w", err)
	}
	r.Account, r.Path = cmp.Or(r.Account, r.Key.Address()), cmp.Or(r.Path, Path)
	var challenge Challenge
	query := url.Values{"account": {r.Account}, "network": {r.Network}, "scope": {string(r.Scope)}}
	if err := api.Do(ctx, http.MethodGet, r.Path+"?"+query.Encode(), nil, &challenge); err != nil {
		return api, err
	}
	if r.SigningKey == "" {
		if r.SigningKey, err = announcedKey(ctx, api); err != nil {
			return api, err
		}
	}
	if challenge.Transaction, err = r.sign(challenge, api.URL); err != nil {
		return api, fmt.Errorf("the service's challenge is unsafe to sign; is %s its public URL? (%w)", api.URL, err)
	}
	var session Session
	err = api.Do(ctx, http.MethodPost, r.Path, challenge, &session)
	api.Bearer = session.Token
	return api, err
}

func announcedKey(ctx context.Context, api httpclient.API) (string, error) {
	answer, err := api.Send(ctx, http.MethodGet, tomlPath, nil, nil)
	if err != nil {
		return "", err
	}
	var announced struct {
		SigningKey string `toml:"SIGNING_KEY"`
	}
	if toml.Unmarshal(answer.Body, &announced) != nil || announced.SigningKey == "" {
		return "", fmt.Errorf("%s%s has no SIGNING_KEY", api.URL, tomlPath)
	}
	return announced.SigningKey, nil
}

// sign signs a challenge only if it can never run and names this very service, so
// that one service cannot pass on another's to sign in there as us.
func (r Request) sign(challenge Challenge, serviceURL string) (string, error) {
	domain, err := Domain(serviceURL)
	if err != nil {
		return "", err
	}
	tx, account, _, _, err := txnbuild.ReadChallengeTx(challenge.Transaction, r.SigningKey, challenge.Passphrase, domain, []string{domain})
	if err != nil {
		return "", err
	}
	if account != r.Account || r.Scope != "" && scopeOf(tx) != r.Scope {
		return "", errors.New("it is for another account or scope")
	}
	if tx, err = tx.Sign(challenge.Passphrase, r.Key); err != nil {
		return "", err
	}
	return tx.Base64()
}
