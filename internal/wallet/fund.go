package wallet

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"net/http"
	"net/url"

	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/txnbuild"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/httpclient"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// trustlineFee is a bid in stroops. The network charges less unless it is busy.
const trustlineFee = 10_000

// ErrNeedsXLM means that a pubnet account does not exist, or cannot afford a trustline.
var ErrNeedsXLM = errors.New("the account needs XLM")

// Fund does what a program can to make an account able to pay in USDC, and returns its balance. It has Friendbot create
// the account on a test network, adds the trustline, and draws from the network's faucet if there is one. A second run only draws again.
func Fund(ctx context.Context, key *keypair.Full, chain buyer.Chain) (*big.Int, error) {
	address, usdc := stellar.MustAddress(key.Address()), stellar.MustAddress(chain.Network.USDC)
	entries, _, err := chain.RPC.Entries(ctx, stellarrpc.AccountKey(address))
	switch {
	case err != nil:
		return nil, err
	case entries[0] == nil && chain.Network == stellar.Pubnet:
		return nil, ErrNeedsXLM
	case entries[0] == nil:
		if err := chain.RPC.Fund(ctx, key.Address()); err != nil {
			return nil, err
		}
	}
	ledger, err := trustUSDC(ctx, key, chain)
	if err != nil {
		return nil, err
	}
	if chain.Network == stellar.Testnet {
		drawFromFaucet(ctx, chain.RPC, key.Address())
	}
	return chain.RPC.AtLeast(ledger).Balance(ctx, usdc, address)
}

// trustUSDC adds a trustline if there is none, and returns a ledger that has it.
func trustUSDC(ctx context.Context, key *keypair.Full, chain buyer.Chain) (uint32, error) {
	address, asset := stellar.MustAddress(key.Address()), txnbuild.CreditAsset{Code: "USDC", Issuer: chain.Network.USDCIssuer}
	line := stellarrpc.TrustlineKey(address, xdr.MustNewCreditAsset(asset.Code, asset.Issuer))
	entries, ledger, err := chain.RPC.Entries(ctx, stellarrpc.AccountKey(address), line)
	if err != nil || entries[1] != nil {
		return ledger, err
	}
	if entries[0] == nil {
		return 0, errors.New("the RPC does not show the account yet; try again")
	}
	tx, err := txnbuild.NewTransaction(txnbuild.TransactionParams{
		SourceAccount: &txnbuild.SimpleAccount{AccountID: key.Address(), Sequence: *entries[0].Sequence()}, IncrementSequenceNum: true,
		Operations: []txnbuild.Operation{&txnbuild.ChangeTrust{Line: asset.MustToChangeTrustAsset()}},
		BaseFee:    trustlineFee, Preconditions: txnbuild.Preconditions{TimeBounds: txnbuild.NewInfiniteTimeout()},
	})
	if err == nil {
		tx, err = tx.Sign(chain.Network.Passphrase, key)
	}
	if err != nil {
		return 0, fmt.Errorf("build the trustline's transaction: %w", err)
	}
	envelope, err := tx.Base64()
	if err != nil {
		return 0, err
	}
	ledger, err = chain.RPC.Submit(ctx, envelope)
	// The issuer exists, so if the operation fails, only the reserve can be short.
	if failed, ok := errors.AsType[*stellarrpc.FailedError](err); ok &&
		(failed.Code == xdr.TransactionResultCodeTxInsufficientBalance || failed.Code == xdr.TransactionResultCodeTxFailed) {
		return 0, ErrNeedsXLM
	} else if err != nil {
		return 0, fmt.Errorf("add the trustline: %w", err)
	}
	return ledger, nil
}

// drawFromFaucet asks for USDC at /faucet beside a Friendbot on this machine, which is where a sandbox
// has one. Other networks have none, so a failure is no error: the balance shows what came of it.
func drawFromFaucet(ctx context.Context, rpc *stellarrpc.Client, address string) {
	network, _ := rpc.Network(ctx)
	if friendbot, err := url.Parse(network.FriendbotURL); err == nil && httpclient.IsLoopback(friendbot) {
		_ = httpclient.API{URL: friendbot.Scheme + "://" + friendbot.Host}.Do(ctx, http.MethodGet, "/faucet?addr="+address, nil, nil)
	}
}
