package cli

import (
	"context"
	"fmt"
	"net/http"
	"os"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/internal/platform/terminal"
	"github.com/souk402/souk/internal/signin"
	"github.com/souk402/souk/sdk/stellar"
)

// APIKey holds the subcommands of souk apikey.
type APIKey struct {
	accountFlags `embed:""`

	Create apiKeyCreateCmd `cmd:"" help:"Make your account's API key and print it, once."`
	Revoke apiKeyRevokeCmd `cmd:"" help:"Revoke your account's API key."`
}

func (k *APIKey) call(ctx context.Context, method string, answer any) error {
	api, err := k.signIn(ctx, signin.Manage)
	if err != nil {
		return err
	}
	return k.service().Explain(api.Do(ctx, method, access.KeysPath, nil, answer))
}

type apiKeyCreateCmd struct{}

func (apiKeyCreateCmd) Run(ctx context.Context, k *APIKey) error {
	var key access.OwnKey
	if err := k.call(ctx, http.MethodPost, &key); err != nil {
		return err
	}
	if !k.JSON {
		defer fmt.Fprintf(os.Stderr, "This key is for %s, may use %s XLM of fees an hour, and is not shown again. Send it as: Authorization: Bearer KEY\n",
			terminal.Text(key.Network), stellar.FormatXLM(key.HourlyFeeBudget))
	}
	return k.printResult(key, "%s", key.Secret)
}

type apiKeyRevokeCmd struct{}

func (apiKeyRevokeCmd) Run(ctx context.Context, k *APIKey) error {
	var answer map[string]string
	if err := k.call(ctx, http.MethodDelete, &answer); err != nil {
		return err
	}
	return k.printResult(answer, revokedNotice)
}
