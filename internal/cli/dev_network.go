package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/app"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/sdk/stellar"
)

// useSandbox runs a network until ctx ends, on which every account starts with some USDC.
func (d *devRun) useSandbox(ctx context.Context, ledgerTime time.Duration) error {
	d.sandbox = sandbox.New(sandbox.Config{LedgerTime: ledgerTime})
	rpc, err := d.sandbox.Listen(ctx, "127.0.0.1:0", "")
	if err != nil {
		return err
	}
	go func() {
		defer rpc.Close()
		d.sandbox.Run(ctx)
	}()
	d.rpcURL, d.assets = rpc.URL, "USDC"
	d.Open = func(_ context.Context, account string) error {
		d.sandbox.Mint(d.sandbox.USDC(), account, 1000*sandbox.Unit)
		return nil
	}
	fmt.Printf("Its Stellar network is a sandbox at %s.\n", rpc.URL)
	return nil
}

// useTestnet trades in XLM, the one asset that Friendbot hands out.
func (d *devRun) useTestnet(rpcURL setting.Secret) error {
	testnet, err := app.Chains{TestnetRPCURL: rpcURL}.Chain(stellar.Testnet)
	if err != nil {
		return err
	}
	id, err := xdr.MustNewNativeAsset().ContractID(testnet.Passphrase)
	if err != nil {
		return err
	}
	d.rpcURL, d.Open = string(rpcURL), testnet.RPC.Fund
	d.assets = fmt.Sprintf("%s:XLM:%d", stellar.ContractAddress(id).String(), stellar.ClassicDecimals)
	fmt.Println("Its Stellar network is testnet, so this takes a minute or two.")
	return nil
}
