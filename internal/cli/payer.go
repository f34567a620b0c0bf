package cli

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/app"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/wallet"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/stellar"
)

// defaultMax limits a payment from a key that is not the wallet's.
const defaultMax = "0.1"

// dataFlags say where a buyer's files are.
type dataFlags struct {
	DataDir string `env:"DATA_DIR" help:"Where the wallet and unfinished payments are kept. By default, in your user's data folder."`
}

func (f dataFlags) wallet() (_ *wallet.Wallet, dataDir string, err error) {
	if dataDir, err = (app.Storage{DataDir: f.DataDir}).Dir(); err == nil {
		dataDir, err = filepath.Abs(dataDir)
	}
	return wallet.At(dataDir), dataDir, err
}

// chainFlags add the networks that a buyer reaches.
type chainFlags struct {
	dataFlags  `embed:""`
	app.Chains `embed:""`
}

func (f chainFlags) chains(pubnet bool) (chains []buyer.Chain, _ error) {
	selected, err := f.Select(true, pubnet)
	for _, chain := range selected {
		chains = append(chains, buyer.Chain{Network: chain.Network, RPC: chain.RPC, Assets: chain.Assets})
	}
	return chains, err
}

// configuredChains returns testnet and, if it has an RPC, pubnet. The wallet says whether it may be paid on.
func (f chainFlags) configuredChains() ([]buyer.Chain, error) { return f.chains(f.PubnetRPCURL != "") }

// findKey returns the key that is set, or else the wallet's.
func findKey(secret setting.Secret, w *wallet.Wallet) (*keypair.Full, error) {
	if secret != "" {
		return secret.Keypair("SOUK_PAYER_SECRET")
	}
	return w.Key()
}

// payerFlags say who pays, in what, and how much at most.
type payerFlags struct {
	PayerSecret setting.Secret `env:"SOUK_PAYER_SECRET" help:"The payer's secret key. On the command line, only as @FILE. By default, the wallet's."`
	Max         string         `help:"The most to pay, in the asset's units. By default 0.1, or with the wallet's key its limit for each call."`
	Pubnet      bool           `help:"Also pay on pubnet, with real money."`
	Dev         bool           `help:"Development mode: accept a provider manifest served over http on loopback."`

	chainFlags `embed:""`
}

// buyer returns a buyer that has no signer if there is no key. One that pays with the wallet's key obeys its limits.
func (f payerFlags) buyer() (b *buyer.Buyer, err error) {
	b = &buyer.Buyer{Max: cmp.Or(f.Max, defaultMax)}
	if b.Chains, err = f.chains(f.Pubnet); err != nil {
		return nil, err
	}
	for _, chain := range b.Chains {
		for _, asset := range chain.Assets {
			if _, err := stellar.ParseUnits(b.Max, asset.Decimals); err != nil {
				return nil, setting.Errorf("--max", "%w", err)
			}
		}
	}
	w, _, noFolder := f.wallet()
	if noFolder != nil && f.PayerSecret == "" {
		return b, nil
	}
	key, err := findKey(f.PayerSecret, w)
	if errors.Is(err, wallet.ErrNoKey) {
		return b, nil
	} else if err != nil {
		return nil, err
	}
	b.Signer = buyer.KeySigner{Key: key}
	if own, err := w.Key(); noFolder == nil && err == nil && own.Address() == key.Address() {
		b.Max, b.Budget = f.Max, w
	}
	return b, nil
}

// advise adds to a buyer's error the setting that would allow the payment.
func advise(err error) error {
	const listingAdvice = "nothing was paid. `souk check --recheck URL` has the Bazaar look again"
	for refusal, advice := range map[error]string{
		buyer.ErrNetwork:     "pass --pubnet to pay with real money",
		buyer.ErrAsset:       "add its contract to TESTNET_ASSETS or PUBNET_ASSETS if you trust it",
		buyer.ErrPrice:       "raise --max to pay it",
		buyer.ErrUnlisted:    listingAdvice,
		buyer.ErrListedPrice: listingAdvice,
		buyer.ErrChain:       "check TESTNET_RPC_URL or PUBNET_RPC_URL",
		buyer.ErrNoChannel:   "it takes no other payment, so open one with `souk wallet channel open URL --deposit N`",
		buyer.ErrDelay:       "raise --max-delay if you can wait that long",
		buyer.ErrTransfer:    "`souk wallet show` says whether your wallet can pay, and `souk check URL` whether the seller can be paid",
		buyer.ErrNoKey:       "run `souk wallet new`, or set SOUK_PAYER_SECRET or SOUK_PAYER_SECRET_FILE",
	} {
		if errors.Is(err, refusal) {
			return fmt.Errorf("%w; %s", err, advice)
		}
	}
	return err
}
