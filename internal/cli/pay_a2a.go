package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/platform/terminal"
	"github.com/souk402/souk/internal/prepaid/prepaidclient"
	"github.com/souk402/souk/sdk/buyer"
)

type a2aPayFlags struct {
	A2A   string `name:"a2a" placeholder:"TEXT" help:"Send this message to the A2A agent at the URL, and pay from your prepaid balance at --url."`
	Payee string `placeholder:"DID" help:"With --a2a: whom to pay. By default, whoever the agent's card names."`
}

func (c *Pay) hireAgent(ctx context.Context, b *buyer.Buyer, request buyer.Request) error {
	if c.Method != "" || request.Tool != nil || len(request.Header) > 0 {
		return setting.Errorf("--a2a", "it takes no body, --method, --tool or --header")
	}
	wallet, err := prepaidclient.SignIn(ctx, c.URL, b)
	if err != nil {
		return err
	}
	hire, err := wallet.Hire(ctx, prepaidclient.Order{AgentURL: request.URL, Text: c.A2A, Payee: c.Payee, Patience: c.Wait})
	switch {
	case errors.Is(err, prepaidclient.ErrNoPayee):
		return fmt.Errorf("%w; name it with --payee", err)
	case err != nil && hire.Result == nil:
		return err
	case c.JSON:
		return cmp.Or(printJSON(hire), err)
	case hire.Paid:
		fmt.Fprintln(os.Stderr, terminal.Text(fmt.Sprintf("Paid %s to %s from the prepaid balance, with token %s.", hire.Price, hire.Payee, hire.TokenID)))
	}
	return cmp.Or(printBody([]byte(cmp.Or(hire.Text, string(hire.Result))+"\n")), err)
}
