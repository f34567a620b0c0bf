package origincheck

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/rules"
)

// DryRun is [Prober.DryRun] plus what the catalog knows: the example of the URL's listing, blocks, how its
// listings differ from the answer, and the last refusal. A request that must wait gets an *httpapi.Error.
func (c *Checker) DryRun(ctx context.Context, request Request) (bazaar.Report, error) {
	listings, err := c.listingsOf(ctx, request.URL)
	if err != nil {
		return bazaar.Report{}, err
	}
	asked := func(l bazaar.Listing) bool { return l.Content.Operation() == request.operation() }
	if i := slices.IndexFunc(listings, asked); i >= 0 {
		request.Example = listings[i].Example
	}
	request.servesTools = slices.ContainsFunc(listings, func(l bazaar.Listing) bool { return l.Content.Kind == bazaar.MCP })
	report, results, err := c.dryRun(ctx, request, c.catalog.Blocked)
	if err != nil {
		return bazaar.Report{}, c.apiError(err)
	}

	for _, listing := range listings {
		status := listing.Status()
		if result, ok := results[listing.Network]; ok && asked(listing) && request.appliesTo(listing, result) {
			if status.Recheck, err = c.catalog.Forecast(ctx, listing, result); err != nil {
				return bazaar.Report{}, err
			}
		}
		report.Listings = append(report.Listings, status)
	}
	if slices.ContainsFunc(listings, asked) {
		return report, nil
	}
	return report, c.explainMissingListing(ctx, &report, request, results)
}

// listingsOf finds none for a URL that could never be listed, which the dry run explains.
func (c *Checker) listingsOf(ctx context.Context, url string) ([]bazaar.Listing, error) {
	listings, err := bazaar.Find(ctx, c.pool, strings.TrimSpace(url))
	if _, unlistable := errors.AsType[*bazaar.Problem](err); unlistable {
		return nil, nil
	}
	return listings, err
}

// appliesTo reports whether a check of the listing would get the dry run's result. It may
// not, if the dry run failed at another path of the template, or with the caller's own query.
func (r Request) appliesTo(l bazaar.Listing, result bazaar.ProbeResult) bool {
	if result.Offer != nil && result.Offer.Content.Resource == l.Content.Resource {
		return true
	}
	return l.Check != nil && l.Check.URL == result.Check.URL && (result.Offer != nil || r.example().Equal(l.Example))
}

// explainMissingListing explains a resource with no listing at its URL: it may be a tool that is listed under another, or have been refused.
func (c *Checker) explainMissingListing(ctx context.Context, report *bazaar.Report, request Request, results map[string]bazaar.ProbeResult) error {
	location, unlistable := rules.Locate(strings.TrimSpace(request.URL))
	if unlistable != nil {
		return nil //nolint:nilerr // The report says so already.
	}
	urls := []string{location.String()}
	for _, network := range c.config.Networks {
		offer := results[network.ID].Offer
		if offer == nil {
			continue
		}
		urls = append(urls, offer.Content.Resource)
		declared, unlistable := rules.Locate(offer.DeclaredURL)
		if unlistable != nil || declared.String() == urls[0] {
			continue
		}
		urls = append(urls, declared.String())
		elsewhere, err := c.listingsOf(ctx, declared.String())
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(elsewhere, func(l bazaar.Listing) bool {
			return l.Network == network.ID && l.Content.Operation() == offer.Content.Operation() && slices.Contains(offer.Owners(), l.Owner)
		}); i >= 0 {
			report.Listings = append(report.Listings, elsewhere[i].Status())
			return nil
		}
	}
	var err error
	report.LastRefusal, err = bazaar.LastRefusal(ctx, c.pool, request.operation(), urls...)
	return err
}
