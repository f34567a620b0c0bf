package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/google/uuid"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/gateway/jobclient"
	"github.com/souk402/souk/internal/platform/schemacheck"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/prepaid/prepaidclient"
	"github.com/souk402/souk/internal/wallet"
	"github.com/souk402/souk/sdk/buyer"
)

// Pay holds the flags of souk pay.
type Pay struct {
	Resource string        `arg:"" name:"listing-or-url" help:"What to buy: the id or page of a listing in the Bazaar at --url, a URL, or a path at --url."`
	Manifest string        `help:"The provider's manifest, if it is not at its default URL."`
	Wait     time.Duration `default:"2m" help:"How long to keep trying a provider that is busy or out of reach."`

	requestFlags `embed:""`
	a2aPayFlags  `embed:""`
	payerFlags   `embed:""`
	clientFlags  `embed:""`
}

// Run runs the command.
func (c *Pay) Run(ctx context.Context) error {
	b, err := c.buyer()
	if err != nil {
		return err
	}
	if w, ok := b.Budget.(*wallet.Wallet); ok {
		b.Channels = w.Channels(b.Signer.(buyer.KeySigner))
	}
	if c.A2A != "" && uuid.Validate(c.Resource) == nil {
		return errForURL
	}
	request, err := c.request(ctx, c.Resource, c.clientFlags, b)
	if err != nil {
		return err
	}
	// A reader that leaves early must not end the command before it has said what was paid.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return advise(c.pay(ctx, b, request))
}

func (c *Pay) pay(ctx context.Context, b *buyer.Buyer, request buyer.Request) error {
	if c.A2A != "" {
		return c.hireAgent(ctx, b, request)
	}
	// A job's URL is bought with POST, even if no body was given.
	methodChosen := c.Method != "" || b.Listed != nil
	if request.Tool == nil && (!methodChosen || request.Method == http.MethodPost) {
		if err := c.buyJob(ctx, b, request); !errors.Is(err, jobclient.ErrNoService) || c.Manifest != "" {
			return err
		}
	}
	output := bodyOutput()
	if !c.JSON {
		request.Output = output
	}
	purchase, err := b.Pay(ctx, request)
	err = cmp.Or(err, output.Close())
	if purchase == nil {
		return err
	}
	if err == nil && purchase.Payment != nil && !purchase.Paid() && !purchase.Waived() {
		err = errors.New("the seller answered; " + purchase.Summary())
	}
	if w, ok := b.Budget.(*wallet.Wallet); ok && purchase.Paid() && purchase.Channel == nil {
		tellUnusedChannels(w, b, purchase.Offer.Requirements)
	}
	var body []byte
	if r := purchase.Response; r != nil && (r.Status != http.StatusPaymentRequired || r.Explanation() != nil) {
		body = r.Body
	}
	return cmp.Or(err, c.report(purchase, nil, body))
}

func (c *Pay) buyJob(ctx context.Context, b *buyer.Buyer, request buyer.Request) error {
	if _, ok := jobapi.DefaultManifestURL(request.URL); !ok {
		return jobclient.ErrNoService
	}
	_, dir, err := c.wallet()
	if err != nil {
		return err
	}
	schemas := schemacheck.New()
	defer schemas.Close()
	jobs := jobclient.Client{
		Buyer: b, Manifests: jobapi.Reader{Schemas: schemas, Development: c.Dev}, ManifestURL: c.Manifest,
		Header: request.Header, Journal: filepath.Join(dir, "jobs"), Timeout: c.Wait,
		Progress: tell,
	}
	if len(request.Body) == 0 {
		request.Body = []byte("{}")
	}
	return jobs.Buy(ctx, request.URL, request.Body, func(result jobclient.Result) error {
		output := result.Job.Output
		if len(output) > 0 {
			output = append(output.Clone(), '\n')
		}
		return c.report(&result.Purchase, result.Job, output)
	})
}

type a2aPayFlags struct {
	A2A   string `name:"a2a" placeholder:"TEXT" help:"Send this message to the A2A agent at the URL, and pay from your prepaid balance at --url."`
	Payee string `placeholder:"DID" help:"With --a2a: whom to pay. By default, whoever the agent's card names."`
}

func (c *Pay) hireAgent(ctx context.Context, b *buyer.Buyer, request buyer.Request) (err error) {
	if c.Method != "" || request.Tool != nil || len(request.Header) > 0 {
		return setting.Errorf("--a2a", "it takes no body, --method, --tool or --header")
	}
	if w, ok := b.Budget.(*wallet.Wallet); ok {
		if b.Max, err = w.PrepaidMax(request.URL, b.Max, c.Pubnet); err != nil {
			return err
		}
	}
	balance, err := prepaidclient.SignIn(ctx, c.URL, b)
	if err != nil {
		return err
	}
	hire, err := balance.Hire(ctx, prepaidclient.Order{AgentURL: request.URL, Text: c.A2A, Payee: c.Payee, Timeout: c.Wait})
	switch {
	case errors.Is(err, prepaidclient.ErrNoPayee):
		return fmt.Errorf("%w; name it with --payee", err)
	case err != nil && hire.Result == nil:
		return err
	case c.JSON:
		return cmp.Or(printJSON(hire), err)
	case hire.Paid:
		tell(fmt.Sprintf("Paid %s to %s from the prepaid balance, with token %s.", hire.Price, hire.Payee, hire.TokenID))
	}
	return cmp.Or(printBody([]byte(cmp.Or(hire.Text, string(hire.Result))+"\n")), err)
}
