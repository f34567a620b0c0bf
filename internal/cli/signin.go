package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/signin"
	"github.com/souk402/souk/internal/wallet"
	"github.com/souk402/souk/sdk/httpclient"
	"github.com/souk402/souk/sdk/stellar"
)

// accountFlags are shared by the commands for which a seller signs in.
type accountFlags struct {
	OwnerSecret setting.Secret `env:"SOUK_OWNER_SECRET" help:"A secret key that signs for the seller's account, its payTo. It is never sent. By default, the wallet's."`
	Account     string         `help:"The account, if the key is one of its signers and not its own."`
	Network     string         `enum:",stellar:testnet,stellar:pubnet" default:"" help:"stellar:testnet or stellar:pubnet. By default pubnet, if the service is on it."`

	clientFlags `embed:""`
	dataFlags   `embed:""`
}

// signIn returns the service's API with a token for the account.
func (f accountFlags) signIn(ctx context.Context, scope signin.Scope) (api httpclient.API, err error) {
	request := signin.Request{Network: f.Network, Scope: scope}
	if request.Key, err = f.ownerKey(); err != nil {
		return api, err
	}
	account, err := f.account()
	if err != nil {
		return api, err
	}
	request.Account = account.String()
	api, err = signin.SignIn(ctx, httpclient.API{URL: strings.TrimRight(f.URL, "/")}, request)
	if refusal, ok := errors.AsType[*httpclient.APIError](err); ok && refusal.Status == http.StatusNotFound {
		return api, fmt.Errorf("%s has no sign-in for sellers; set --url to your facilitator", f.URL)
	}
	return api, f.service().Explain(err)
}

// account returns the zero address unless --account is given.
func (f accountFlags) account() (address stellar.Address, err error) {
	if f.Account == "" {
		return address, nil
	}
	if address, err = stellar.ParseAddress(f.Account); err != nil {
		return address, setting.Errorf("--account", "%w", err)
	}
	return address.Base(), nil
}

func (f accountFlags) ownerKey() (*keypair.Full, error) {
	if f.OwnerSecret != "" {
		return f.OwnerSecret.Keypair("SOUK_OWNER_SECRET")
	}
	w, _, noFolder := f.wallet()
	if noFolder == nil {
		if key, err := w.Key(); !errors.Is(err, wallet.ErrNoKey) {
			return key, err
		}
	}
	return nil, setting.Errorf("SOUK_OWNER_SECRET", "set it to the secret key of your payTo, which starts with S")
}

// sellerFlags are for the commands that also take an API key in place of signing in.
type sellerFlags struct {
	accountFlags `embed:""`

	FacilitatorAPIKey setting.Secret `name:"facilitator-api-key" env:"FACILITATOR_API_KEY" help:"Your API key at the facilitator. Without SOUK_OWNER_SECRET, it stands for the payments that were sent with it."`
}

// connect returns the service's API with a credential that has the scope.
func (f sellerFlags) connect(ctx context.Context, scope signin.Scope) (httpclient.API, error) {
	if f.OwnerSecret != "" || f.FacilitatorAPIKey == "" {
		return f.signIn(ctx, scope)
	}
	return httpclient.API{URL: strings.TrimRight(f.URL, "/"), Bearer: string(f.FacilitatorAPIKey)}, nil
}
