package wallet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/big"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
)

// window is how long a payment counts against the daily limit. A payment can land minutes after it
// is signed, so with a window of just 24 hours some day on the ledger could hold more than the limit.
const window = 24*time.Hour + 10*time.Minute

// The names of the limits.
const (
	LimitPerCall = "per-call"
	LimitPerDay  = "per-day"
	LimitAllowed = "allowed"
	LimitPubnet  = "pubnet"
)

// A LimitError is a payment that the wallet refused before anything was signed.
type LimitError struct {
	Limit  string
	Reason string // holds no text of a seller's
	Remedy string // the command with which the owner can lift the limit
}

func (e *LimitError) Error() string {
	return fmt.Sprintf("%s; the wallet's owner can change that with `%s`", e.Reason, e.Remedy)
}

var errPubnet = &LimitError{LimitPubnet, "the payment is on pubnet, and the wallet may not spend real money", "souk wallet limit --pubnet"}

// Check implements [buyer.Budget].
func (w *Wallet) Check(spend buyer.Spend) error {
	limits, err := w.Limits()
	if err != nil {
		return err
	}
	return limits.check(spend)
}

// check returns a *LimitError if a payment passes a limit that does not depend on earlier payments.
func (l Limits) check(spend buyer.Spend) error {
	perCall, err := stellar.ParseUnits(l.PerCall, spend.Asset.Decimals)
	if err != nil {
		return fmt.Errorf("the wallet's limit for each call is not valid: %w", err)
	}
	resource, err := url.Parse(spend.Request.URL)
	switch {
	case err != nil:
		return err
	case spend.Chain.Network == stellar.Pubnet && !l.Pubnet:
		return errPubnet
	case !l.allows(resource, spend.Payee()):
		return &LimitError{LimitAllowed, "neither the seller's host nor its payee is on the wallet's list of those allowed", "souk wallet allow " + spend.Payee().String()}
	case spend.Amount.Cmp(perCall) > 0 && !spend.Deposit: // A deposit is for many calls, and each of those is checked.
		return &LimitError{
			LimitPerCall, fmt.Sprintf("the price is %s, and the wallet's limit for each call is %s", spend.Price(), spend.Asset.Format(perCall)),
			"souk wallet limit --per-call " + stellar.FormatUnits(spend.Amount, spend.Asset.Decimals),
		}
	}
	return nil
}

// Reserve implements [buyer.Budget]. It reads the chain only if the day is full, to free what has expired unspent, and the unused part of ceilings.
func (w *Wallet) Reserve(ctx context.Context, spend buyer.Spend) error {
	err := w.reserve(spend)
	if limit, ok := errors.AsType[*LimitError](err); !ok || limit.Limit != LimitPerDay {
		return err
	}
	// What cannot be read stays pending, and so goes on counting.
	_ = w.reconcile(ctx, spend.Chain, func(p Payment) bool { return p.ExpirationLedger <= spend.Since || p.Ceiling != "" })
	return w.reserve(spend)
}

func (w *Wallet) reserve(spend buyer.Spend) error {
	return w.locked(func() error {
		limits, err := w.Limits()
		if err != nil {
			return err
		}
		if err := limits.check(spend); err != nil {
			return err
		}
		today, err := w.allowance(limits, spend.Chain.Network, spend.Asset, spend.Since)
		if err != nil {
			return err
		}
		if format := spend.Asset.Format; spend.Amount.Cmp(today.Left) > 0 {
			what := "price"
			if spend.Deposit {
				what = "payment channel's deposit"
			}
			reason := fmt.Sprintf("the %s is %s, and %s is left of the wallet's limit of %s for any 24 hours", what, spend.Price(), format(today.Left), format(today.Limit))
			return &LimitError{LimitPerDay, reason, "souk wallet limit --per-day N"}
		}
		return w.write(paymentOf(spend, w.now()))
	})
}

// Resource returns a URL without its query and password, which may be secrets.
func Resource(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return ""
	}
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path, RawPath: u.RawPath}).String()
}

func paymentOf(spend buyer.Spend, now time.Time) Payment {
	p := Payment{
		Time: now.UTC(), Status: Pending, Method: spend.Request.Method,
		Resource: Resource(spend.Request.URL),
		Price:    spend.Asset.Format(spend.Amount), Amount: spend.Amount.String(), Asset: spend.Transfer.Asset,
		Network: spend.Chain.Network, Payer: spend.From, PayTo: spend.Payee(),
		Nonce: spend.Nonce, SignedLedger: spend.Since, ExpirationLedger: spend.Expiration,
	}
	if spend.UpTo {
		p.Ceiling, p.Decimals = p.Price, spend.Asset.Decimals
	}
	if spend.Deposit {
		p.Channel, p.Contract, p.Decimals = spend.Channel.ID, spend.Channel.Contract, spend.Asset.Decimals
	}
	if tool := spend.Request.Tool; tool != nil {
		p.Tool = strings.ToValidUTF8(tool.Name, "\uFFFD")
	}
	return p
}

// An Allowance is the daily limit of one asset, in base units.
type Allowance struct{ Limit, Spent, Left *big.Int }

// Allowance returns how much of an asset the wallet has spent in the past day, and may yet spend.
func (w *Wallet) Allowance(network stellar.Network, asset stellar.Asset) (today Allowance, err error) {
	err = w.locked(func() error {
		limits, err := w.Limits()
		if err == nil {
			today, err = w.allowance(limits, network, asset, 0)
		}
		return err
	})
	return today, err
}

// allowance takes the network's latest ledger, or 0 if that is not known. The caller holds the lock.
func (w *Wallet) allowance(limits Limits, network stellar.Network, asset stellar.Asset, ledger uint32) (Allowance, error) {
	limit, err := stellar.ParseUnits(limits.PerDay, asset.Decimals)
	if err != nil {
		return Allowance{}, fmt.Errorf("the wallet's limit for each day is not valid: %w", err)
	}
	if err := w.catchUp(); err != nil {
		return Allowance{}, err
	}
	spent, from, start := new(big.Int), purse{network.ID, stellar.MustAddress(asset.Contract)}, w.now().Add(-window)
	for _, d := range w.days {
		spent.Add(spent, d.spent(from, start, ledger))
	}
	left := new(big.Int).Sub(limit, spent)
	if left.Sign() < 0 {
		left.SetInt64(0) // The owner has lowered the limit.
	}
	return Allowance{limit, spent, left}, nil
}

// Record implements [buyer.Budget].
func (w *Wallet) Record(a landing.Authorization, outcome landing.Outcome) {
	if outcome.Status == landing.Pending {
		return
	}
	err := w.locked(func() error {
		if err := w.catchUp(); err != nil {
			return err
		}
		for _, d := range w.days {
			if p := d.pending[a.Nonce]; p != nil {
				return w.write(p.resolved(outcome))
			}
		}
		return nil
	})
	if err != nil {
		slog.Warn("a payment stays pending in the wallet's record", "error", err)
	}
}

// Reconcile asks the chain what became of the recent payments that are still pending, such as those of a process that was killed.
func (w *Wallet) Reconcile(ctx context.Context, chain buyer.Chain) error {
	return w.reconcile(ctx, chain, func(Payment) bool { return true })
}

func (w *Wallet) reconcile(ctx context.Context, chain buyer.Chain, wanted func(Payment) bool) error {
	var pending []*Payment
	err := w.locked(func() error {
		err := w.catchUp()
		for _, d := range w.days {
			pending = slices.AppendSeq(pending, maps.Values(d.pending))
		}
		return err
	})
	if err != nil {
		return err
	}
	finder := landing.NewFinder(chain.RPC, chain.Network)
	var lookups errgroup.Group
	lookups.SetLimit(8)
	for _, p := range pending {
		if p.Network != chain.Network || !wanted(*p) {
			continue
		}
		lookups.Go(func() error {
			outcome, err := finder.Find(ctx, p.authorization())
			w.Record(p.authorization(), outcome)
			return err
		})
	}
	return lookups.Wait()
}

// PrepaidMax returns the most that one call to a URL may take from a prepaid balance, given the buyer's own limit, which may be empty.
// The daily limit does not apply, since the money counted against it when it was deposited.
func (w *Wallet) PrepaidMax(resource, own string, pubnet bool) (string, error) {
	limits, err := w.Limits()
	if err != nil {
		return "", err
	}
	if pubnet && !limits.Pubnet {
		return "", errPubnet
	}
	if u, err := url.Parse(resource); err != nil || !limits.allows(u, stellar.Address{}) {
		return "", &LimitError{LimitAllowed, "the agent's host is not on the wallet's list of those allowed", "souk wallet allow HOST"}
	}
	perCall, err := stellar.ParseUnits(limits.PerCall, stellar.ClassicDecimals)
	if err != nil {
		return "", fmt.Errorf("the wallet's limit for each call is not valid: %w", err)
	}
	most, err := stellar.ParseUnits(cmp.Or(own, limits.PerCall), stellar.ClassicDecimals)
	if err != nil {
		return "", fmt.Errorf("the limit on the price is not valid: %w", err)
	}
	if most.Cmp(perCall) < 0 {
		return own, nil
	}
	return limits.PerCall, nil
}
