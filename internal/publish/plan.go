package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/big"
	"net/http"
	"slices"
	"strings"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/wallet"
	"github.com/souk402/souk/origincheck"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// A Plan says which routes are to be paid: those that are Unlisted.
type Plan struct {
	Routes []*Route
	// Notes say which quotas apply.
	Notes []string

	owners []*ownerRoutes
}

// ownerRoutes share their quotas, since they pay one owner on one network. Most APIs have one such group.
type ownerRoutes struct {
	routes []*Route
	// expectVerification is set if the host claims the owner, and the Bazaar has yet to see that.
	expectVerification bool
}

// Plan calls each unchecked route without paying, and asks the Bazaar what a payment would do.
func (p *Publisher) Plan(ctx context.Context, routes []*Route) (*Plan, error) {
	if err := p.checkAll(ctx, routes); err != nil {
		return nil, err
	}
	plan, byOwner := &Plan{Routes: routes}, map[string]*ownerRoutes{}
	// Safe methods go first, so that the first payment, which tries out the whole setup, changes nothing.
	inOrder := In(routes, Unlisted, Pending, Published)
	slices.SortStableFunc(inOrder, func(a, b *Route) int { return cmp.Compare(a.risk(), b.risk()) })
	for _, r := range inOrder {
		key := r.offer.Requirements.Network + r.owners[0]
		if byOwner[key] == nil {
			byOwner[key] = new(ownerRoutes)
			plan.owners = append(plan.owners, byOwner[key])
		}
		byOwner[key].routes = append(byOwner[key].routes, r)
	}
	for _, group := range plan.owners {
		if unlisted := In(group.routes, Unlisted); len(unlisted) > 0 {
			if err := p.checkFromBazaar(ctx, unlisted[0]); err != nil {
				return nil, err
			}
			plan.Notes = append(plan.Notes, p.applyQuotas(ctx, group, unlisted))
		}
	}
	return plan, nil
}

// risk puts DELETE last, since it may remove what another route's example needs.
func (r *Route) risk() int {
	switch {
	case r.safe():
		return 0
	case r.Method != http.MethodDelete:
		return 1
	}
	return 2
}

// checkFromBazaar finds what this machine cannot: that the Bazaar is kept from reaching the API.
func (p *Publisher) checkFromBazaar(ctx context.Context, r *Route) error {
	var report bazaar.Report
	if err := p.Post(ctx, "/discovery/check", origincheck.Request{URL: r.request.URL, Method: r.Method}, &report); err != nil {
		return err
	}
	// The Bazaar's dry run takes no body, so a server that answered may only have missed that.
	if report.Result == bazaar.Confirmed || report.Status != 0 && len(r.request.Body) > 0 {
		return nil
	}
	return fmt.Errorf("%s passes from this machine, but not from the Bazaar, so nothing was paid: %s %s", r, report.Error(), report.Fix)
}

// applyQuotas defers the routes for which the quotas have no room, and says which quotas apply.
func (p *Publisher) applyQuotas(ctx context.Context, group *ownerRoutes, unlisted []*Route) (note string) {
	r := unlisted[0]
	location, _ := rules.Locate(r.Resource) // The dry run has made it canonical.
	quota, owner := r.preflight.Quota, r.owners[0]
	room := quota.Left
	if quota.DomainVerified {
		note = fmt.Sprintf("%s is verified on %s, and has room for %d more listings this hour.", owner, rules.RegistrableDomain(location.Host), room)
	} else if claimed, problem := p.ReadClaim(ctx, location, stellar.MustAddress(owner)); !claimed {
		note = fmt.Sprintf("The stellar.toml of %s does not list %s under ACCOUNTS, so the ordinary quotas apply. They have room for %d more listings this hour; a verified domain would have %d. %s",
			location.Host, owner, room, quota.LeftIfVerified, problem)
	} else if room > 0 || len(In(group.routes, Pending, Published)) > 0 {
		room, group.expectVerification = quota.LeftIfVerified, true
		note = fmt.Sprintf("The stellar.toml of %s lists %s. Once the Bazaar has verified that through one listing, there is room for %d listings this hour.", location.Host, owner, room)
	} else {
		note = "The quotas have no room for the first listing, through which the Bazaar would verify the domain."
	}
	deferBeyond(room, unlisted)
	return strings.TrimSpace(note)
}

// deferBeyond leaves as many new listings to be paid as there is room for. A listing that exists already needs no room.
func deferBeyond(room int, unlisted []*Route) {
	for _, r := range unlisted {
		if r.preflight.Listing != nil {
			continue
		}
		if room--; room < 0 {
			r.set(Deferred, "The hourly quotas have no room for it. Run this again in an hour.")
		}
	}
}

// A cost is a sum in one asset.
type cost struct {
	chain buyer.Chain
	asset stellar.Asset
	sum   *big.Int
}

func (p *Publisher) costs(routes []*Route) (costs []cost) {
	for _, chain := range p.Buyer.Chains {
		for _, asset := range chain.Assets {
			sum := new(big.Int)
			for _, r := range routes {
				terms := r.offer.Requirements
				if amount, err := stellar.ParseAmount(terms.Amount); err == nil && terms.Network == chain.Network.ID && terms.Asset == asset.Contract {
					sum.Add(sum, amount)
				}
			}
			if sum.Sign() > 0 {
				costs = append(costs, cost{chain, asset, sum})
			}
		}
	}
	return costs
}

// Total returns the most that one payment for each of the routes costs, such as "0.3 USDC on testnet".
func (p *Publisher) Total(routes []*Route) string {
	var sums []string
	for _, c := range p.costs(routes) {
		sums = append(sums, c.asset.Format(c.sum)+" on "+c.chain.Network.Name())
	}
	return cmp.Or(strings.Join(sums, " and "), "nothing")
}

// CheckFunds returns an error unless the payer's balance and its wallet's daily limit cover the whole plan.
func (p *Publisher) CheckFunds(ctx context.Context, plan *Plan) error {
	unsigned := slices.DeleteFunc(In(plan.Routes, Unlisted), func(r *Route) bool { return r.request.Resume != nil })
	for _, c := range p.costs(unsigned) {
		format, payer := c.asset.Format, p.Buyer.Signer.Address()
		if w, limited := p.Buyer.Budget.(*wallet.Wallet); limited {
			_ = w.Reconcile(ctx, c.chain) // What cannot be read stays pending, and so counts as spent.
			today, err := w.Allowance(c.chain.Network, c.asset)
			if err != nil {
				return err
			}
			if today.Left.Cmp(c.sum) < 0 {
				return fmt.Errorf("the routes cost %s, and %s is left of the wallet's limit for the day; raise it with `souk wallet limit --per-day %s`",
					format(c.sum), format(today.Left), stellar.FormatUnits(new(big.Int).Add(today.Spent, c.sum), c.asset.Decimals))
			}
		}
		balance, err := c.chain.RPC.Balance(ctx, stellar.MustAddress(c.asset.Contract), stellar.MustAddress(payer))
		if errors.Is(err, stellarrpc.ErrNoBalance) {
			balance = new(big.Int)
		} else if err != nil {
			return fmt.Errorf("%w: %w", buyer.ErrChain, err)
		}
		if balance.Cmp(c.sum) < 0 {
			return fmt.Errorf("the routes cost %s, and the payer %s holds %s; `souk wallet fund` says how to add more", format(c.sum), payer, format(balance))
		}
	}
	return nil
}
