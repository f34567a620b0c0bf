// Package prepaidclient uses a prepaid balance from outside: it signs in, deposits, withdraws,
// and is the caller in the A2A payment extension.
package prepaidclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/internal/prepaid/prepaidapi"
	"github.com/souk402/souk/internal/signin"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/httpclient"
	"github.com/souk402/souk/sdk/stellar"
)

// creditTimeout is how long a deposit is waited for once it has landed.
const creditTimeout = time.Minute

// A Wallet is an owner's session with the service that holds its balance.
type Wallet struct {
	httpclient.API
	// Book is what the balance is kept in, by the buyer's own list of assets.
	Book  prepaidapi.Book
	buyer *buyer.Buyer
}

// SignIn proves control of the buyer's account. The service's asset must be one of the buyer's.
func SignIn(ctx context.Context, serviceURL string, b *buyer.Buyer) (*Wallet, error) {
	if err := signin.CheckURL(serviceURL); err != nil {
		return nil, fmt.Errorf("cannot use the service's URL: %w", err)
	}
	signer, ok := b.Signer.(buyer.KeySigner) // Signing in takes a transaction's signature, which no other signer gives.
	if !ok {
		return nil, fmt.Errorf("%w to sign in with", buyer.ErrNoKey)
	}
	w := &Wallet{API: httpclient.API{URL: strings.TrimSuffix(serviceURL, "/"), HTTP: b.Client()}, buyer: b}
	var terms prepaidapi.Terms
	err := w.Do(ctx, http.MethodGet, prepaidapi.Path, nil, &terms)
	if refusal, ok := errors.AsType[*httpclient.APIError](err); ok && refusal.Status == http.StatusNotFound {
		return nil, fmt.Errorf("%s does not keep prepaid balances; its operator turns them on with PREPAID_ENABLED", w.URL)
	}
	if unreachable, ok := errors.AsType[*url.Error](err); ok {
		return nil, fmt.Errorf("cannot reach the service at %s (set --url): %w", w.URL, unreachable.Err)
	}
	if err != nil {
		return nil, err
	}
	if w.Book, err = bookOf(terms, b.Chains); err != nil {
		return nil, err
	}

	w.API, err = signin.SignIn(ctx, w.API, signin.Request{Key: signer.Key, Path: prepaidapi.Path + "/auth", SigningKey: terms.SigningKey})
	return w, err
}

func bookOf(terms prepaidapi.Terms, chains []buyer.Chain) (prepaidapi.Book, error) {
	i := slices.IndexFunc(chains, func(c buyer.Chain) bool { return c.Network.ID == terms.Network })
	if i < 0 {
		return prepaidapi.Book{}, fmt.Errorf("%w: balances are kept on %.40q", buyer.ErrNetwork, terms.Network)
	}
	asset, ok := stellar.FindAsset(chains[i].Assets, terms.Asset)
	if !ok {
		return prepaidapi.Book{}, fmt.Errorf("%w: balances are kept in %.60q", buyer.ErrAsset, terms.Asset)
	}
	return prepaidapi.Book{Network: chains[i].Network, Asset: asset}, nil
}

// Summary returns the account's balance.
func (w *Wallet) Summary(ctx context.Context) (summary prepaidapi.Summary, err error) {
	err = w.Do(ctx, http.MethodGet, prepaidapi.Path+"/account", nil, &summary)
	return summary, err
}

// NewKey makes an API key of the kind "consumer" or "provider".
func (w *Wallet) NewKey(ctx context.Context, kind string) (key prepaidapi.Key, err error) {
	err = w.Do(ctx, http.MethodPost, prepaidapi.Path+"/keys", map[string]string{"kind": kind}, &key)
	return key, err
}

// Deposit pays an amount, such as "5", to the treasury and waits until it is credited.
func (w *Wallet) Deposit(ctx context.Context, amount string) (deposit prepaidapi.Deposit, err error) {
	if _, err := w.Book.ParseAmount(amount); err != nil {
		return deposit, fmt.Errorf("the amount %w", err)
	}
	payer := *w.buyer
	payer.Max = amount
	purchase, err := payer.Pay(ctx, buyer.Request{Method: http.MethodPost, URL: w.URL + prepaidapi.Path + "/deposits?amount=" + amount})
	switch {
	case purchase != nil && purchase.Paid():
	case purchase != nil && purchase.Payment == nil && !purchase.Response.OK():
		return deposit, httpclient.ReadError(purchase.Response.Status, purchase.Response.Header, purchase.Response.Body)
	case err != nil:
		return deposit, err
	default:
		return deposit, errors.New(purchase.Summary())
	}

	ctx, cancel := context.WithTimeout(ctx, creditTimeout)
	defer cancel()
	err = poll(ctx, func() (bool, error) {
		var credited []prepaidapi.Deposit
		err := w.Do(ctx, http.MethodGet, prepaidapi.Path+"/deposits", nil, &credited)
		if i := slices.IndexFunc(credited, func(d prepaidapi.Deposit) bool { return d.Transaction == purchase.Outcome.Hash }); i >= 0 {
			deposit = credited[i]
		}
		return deposit.Transaction != "", err
	})
	if err != nil {
		return deposit, fmt.Errorf("%s, but the service has not shown it as credited yet: %w", purchase.Summary(), err)
	}
	return deposit, nil
}

// Withdraw asks for an amount to be paid to the account's address, and waits until it is paid or refunded.
func (w *Wallet) Withdraw(ctx context.Context, amount string) (withdrawal prepaidapi.Withdrawal, err error) {
	if err := w.Do(ctx, http.MethodPost, prepaidapi.Path+"/withdrawals", map[string]string{"amount": amount}, &withdrawal); err != nil {
		refusal, answered := errors.AsType[*httpclient.APIError](err)
		if answered && (refusal.Status < http.StatusInternalServerError || refusal.Status == http.StatusServiceUnavailable) {
			return withdrawal, err
		}
		return withdrawal, fmt.Errorf("%w; the withdrawal may have started, so check the balance before asking again", err)
	}
	err = poll(ctx, func() (bool, error) {
		var recent []prepaidapi.Withdrawal
		err := w.Do(ctx, http.MethodGet, prepaidapi.Path+"/withdrawals", nil, &recent)
		if i := slices.IndexFunc(recent, func(r prepaidapi.Withdrawal) bool { return r.ID == withdrawal.ID }); i >= 0 {
			withdrawal = recent[i]
		}
		return withdrawal.Status != prepaidapi.Pending, err
	})
	switch {
	case err != nil:
		return withdrawal, fmt.Errorf("withdrawal %s is still pending, and will be paid or refunded: %w", withdrawal.ID, err)
	case withdrawal.Status == prepaidapi.Refunded:
		return withdrawal, fmt.Errorf("the withdrawal did not land (%s), and was refunded", cmp.Or(withdrawal.Refusal, "it expired"))
	}
	return withdrawal, nil
}

func poll(ctx context.Context, done func() (bool, error)) error {
	return retry.Poll(ctx, 10*time.Millisecond, 500*time.Millisecond, done)
}
