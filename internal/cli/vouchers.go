package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/facilitator/batch"
	"github.com/souk402/souk/internal/app"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/signin"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// Vouchers holds the subcommands of souk vouchers.
type Vouchers struct {
	accountFlags `embed:""`

	Export vouchersExportCmd `cmd:"" help:"Print your unredeemed vouchers as JSON. Keep the file in case the facilitator goes away."`
	Redeem vouchersRedeemCmd `cmd:"" help:"Redeem your vouchers yourself, and pay the network fee."`
}

// read returns the vouchers in a file or, if none is named, those that the facilitator holds.
func (v *Vouchers) read(ctx context.Context, file string) (export channel.Export, err error) {
	var text []byte
	if file != "" {
		text, err = os.ReadFile(file)
	} else {
		text, err = v.fetch(ctx)
	}
	if err == nil {
		text, err = setting.DecodeText(text)
	}
	if err != nil {
		return export, err
	}
	if err = json.Unmarshal(text, &export); err != nil || export.Network.ID == "" {
		err = fmt.Errorf("%s does not hold vouchers as `souk vouchers export` prints them: %w", cmp.Or(file, "the answer"), cmp.Or(err, errors.New("it names no network")))
	}
	return export, err
}

func (v *Vouchers) fetch(ctx context.Context) ([]byte, error) {
	api, err := v.signIn(ctx, signin.Read)
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	err = download(ctx, api, batch.ExportPath, &text)
	return text.Bytes(), v.service().Explain(err)
}

type vouchersExportCmd struct{}

func (vouchersExportCmd) Run(ctx context.Context, v *Vouchers) error {
	export, err := v.read(ctx, "")
	if err != nil {
		return err
	}
	return printJSON(export)
}

type vouchersRedeemCmd struct {
	File   string          `arg:"" optional:"" help:"A file from souk vouchers export. With one, no facilitator is needed."`
	MaxFee facilitator.XLM `default:"1" help:"The most that one transaction may cost, in XLM."`

	app.Chains `embed:""`
}

func (c *vouchersRedeemCmd) Run(ctx context.Context, v *Vouchers) error {
	sender := stellarrpc.Sender{MaxFee: max(int64(c.MaxFee), 1)}
	export, err := v.read(ctx, c.File)
	if err == nil {
		sender.Key, err = v.ownerKey()
	}
	if err == nil {
		sender.Account, err = v.account()
	}
	if err != nil {
		return err
	}
	chains, err := c.Select(export.Network == stellar.Testnet, export.Network == stellar.Pubnet)
	if err != nil {
		return err
	}
	sender.Network, sender.RPC = export.Network, chains[0].RPC

	paid, err := export.Redeem(ctx, sender)
	if errors.Is(err, stellarrpc.ErrFeeTooHigh) {
		err = fmt.Errorf("%w; raise --max-fee to pay it", err)
	}
	if v.JSON {
		return errors.Join(err, printJSON(map[string]any{"redemptions": paid}))
	}
	for _, r := range paid {
		fmt.Printf("Redeemed %s in transaction %s.\n", amountIn(chains[0].Assets, r.Token, r.Amount), r.Transaction)
	}
	if paid == nil && err == nil {
		fmt.Println("There is nothing to redeem.")
	}
	return err
}

func amountIn(assets []stellar.Asset, token stellar.Address, amount channel.Amount) string {
	if asset, ok := stellar.FindAsset(assets, token.String()); ok {
		return asset.Format(amount.Int())
	}
	return fmt.Sprintf("%s base units of %s", amount, token)
}
