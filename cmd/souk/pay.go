package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/internal/buyer"
	"github.com/souk402/souk/internal/provider"
	"github.com/souk402/souk/internal/provider/client"
	"github.com/souk402/souk/internal/schemacheck"
	"github.com/souk402/souk/internal/stellar"
	"github.com/souk402/souk/internal/terminal"
)

type payCmd struct {
	Resource string        `arg:"" name:"url" help:"What to buy. A bare path is taken from the service at --url."`
	Method   string        `short:"X" help:"HTTP method. By default GET, or POST with --data."`
	Data     string        `short:"d" help:"Request body, JSON unless a header says otherwise. @FILE reads a file, and @- standard input."`
	Headers  []string      `name:"header" short:"H" sep:"none" placeholder:"'NAME: VALUE'" help:"A request header. May be repeated."`
	Manifest string        `help:"The provider's manifest, if it is not at its default URL."`
	Wait     time.Duration `default:"2m" help:"How long to keep trying a provider that is busy or out of reach."`
	DataDir  string        `env:"DATA_DIR" help:"Where unfinished jobs are saved. By default, in your user's data folder."`

	a2aPayFlags `embed:""`
	payerFlags  `embed:""`
	clientFlags `embed:""`
}

// payerFlags say who pays, in what, and how much at most.
type payerFlags struct {
	PayerSecret secret `env:"SOUK_PAYER_SECRET" help:"The payer's secret key. On the command line, only as @FILE."`
	Max         string `default:"0.1" help:"The most to pay, in the asset's units."`
	Pubnet      bool   `help:"Also pay on pubnet, with real money."`
	Dev         bool   `help:"Development mode: accept a provider manifest served over http on loopback."`

	chainSettings `embed:""`
}

func (f payerFlags) buyer() (*buyer.Buyer, error) {
	b := &buyer.Buyer{Max: f.Max, HTTP: buyer.NewHTTPClient()}
	networks := []stellar.Network{stellar.Testnet}
	if f.Pubnet {
		networks = append(networks, stellar.Pubnet)
	}
	for _, network := range networks {
		chain, err := f.chain(network)
		if err != nil {
			return nil, err
		}
		for _, asset := range chain.assets {
			if _, err := stellar.ParseUnits(f.Max, asset.Decimals); err != nil {
				return nil, badSetting("--max", "%w", err)
			}
		}
		b.Chains = append(b.Chains, buyer.Chain{Network: network, RPC: chain.rpc, Assets: chain.assets})
	}
	if f.PayerSecret != "" {
		var err error
		if b.Key, err = f.PayerSecret.keypair("SOUK_PAYER_SECRET"); err != nil {
			return nil, err
		}
	}
	return b, nil
}

// advise adds to a buyer's refusal the setting that would lift it.
func advise(err error) error {
	for refusal, advice := range map[error]string{
		buyer.ErrNetwork: "pass --pubnet to pay with real money",
		buyer.ErrAsset:   "add its contract to TESTNET_ASSETS or PUBNET_ASSETS if you trust it",
		buyer.ErrPrice:   "raise --max to pay it",
		buyer.ErrChain:   "check TESTNET_RPC_URL or PUBNET_RPC_URL",
		buyer.ErrNoKey:   "set SOUK_PAYER_SECRET or SOUK_PAYER_SECRET_FILE",
	} {
		if errors.Is(err, refusal) {
			return fmt.Errorf("%w; %s", err, advice)
		}
	}
	return err
}

func (c *payCmd) Run(ctx context.Context) error {
	b, err := c.buyer()
	if err != nil {
		return err
	}
	request, err := c.request()
	if err != nil {
		return err
	}
	return advise(c.pay(ctx, b, request))
}

func (c *payCmd) pay(ctx context.Context, b *buyer.Buyer, request buyer.Request) error {
	if c.A2A != "" {
		return c.hireAgent(ctx, b, request.URL)
	}
	if c.Method == "" || request.Method == http.MethodPost {
		if err := c.buyJob(ctx, b, request); !errors.Is(err, client.ErrNoService) || c.Manifest != "" {
			return err
		}
	}
	purchase, err := b.Pay(ctx, request)
	if purchase == nil {
		return err
	}
	if err == nil && purchase.Payment != nil && !purchase.Paid() {
		err = errors.New("the seller answered; " + purchase.Standing())
	}
	var body []byte
	if purchase.Response != nil && purchase.Response.Status != http.StatusPaymentRequired {
		body = purchase.Response.Body
	}
	return cmp.Or(c.report(purchase, nil, body), err)
}

func (c *payCmd) buyJob(ctx context.Context, b *buyer.Buyer, request buyer.Request) error {
	if _, ok := provider.DefaultManifestURL(request.URL); !ok {
		return client.ErrNoService
	}
	dir, err := storageSettings{DataDir: c.DataDir}.dataDir()
	if err != nil {
		return err
	}
	schemas := schemacheck.New()
	defer schemas.Close()
	jobs := client.Client{
		Buyer: b, Manifests: provider.Reader{Schemas: schemas, Development: c.Dev}, ManifestURL: c.Manifest,
		Header: request.Header, Journal: filepath.Join(dir, "jobs"), Patience: c.Wait,
		Tell: tell,
	}
	if len(request.Body) == 0 {
		request.Body = []byte("{}")
	}
	return jobs.Buy(ctx, request.URL, request.Body, func(result client.Result) error {
		output := result.Job.Output
		if len(output) > 0 {
			output = append(output.Clone(), '\n')
		}
		return c.report(&result.Purchase, result.Job, output)
	})
}

func tell(line string) { fmt.Fprintln(os.Stderr, terminal.Text(line)) }

func (c *payCmd) request() (request buyer.Request, err error) {
	request = buyer.Request{Method: http.MethodGet, URL: c.Resource, Header: http.Header{}, Body: []byte(c.Data)}
	if strings.HasPrefix(c.Resource, "/") {
		request.URL = strings.TrimSuffix(c.URL, "/") + c.Resource
	}
	if u, err := url.Parse(request.URL); err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
		return request, fmt.Errorf("%q is not an http or https URL", request.URL)
	}
	if c.Data == "@-" {
		request.Body, err = io.ReadAll(os.Stdin)
	} else if path, ok := strings.CutPrefix(c.Data, "@"); ok {
		request.Body, err = os.ReadFile(path)
	}
	if err != nil {
		return request, badSetting("--data", "%w", err)
	}
	for _, header := range c.Headers {
		name, value, ok := strings.Cut(header, ":")
		if !ok {
			return request, badSetting("--header", "write it as 'Name: value'")
		}
		request.Header.Add(strings.TrimSpace(name), strings.TrimSpace(value))
	}
	if c.Data != "" {
		request.Method = http.MethodPost
		if request.Header.Get("Content-Type") == "" {
			request.Header.Set("Content-Type", "application/json")
			if request.Body, err = decodeText(request.Body); err != nil || !jsontext.Value(request.Body).IsValid() {
				return request, badSetting("--data", "it is not JSON; to send something else, name its Content-Type with --header")
			}
		}
	}
	request.Method = cmp.Or(strings.ToUpper(c.Method), request.Method)
	return request, nil
}
