package bazaar

import (
	"context"
	"errors"
	"slices"

	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/bazaar/timeline"
)

// A Report is the result of a dry run. It is Confirmed only if a payment would settle here and list the resource.
type Report struct {
	Check
	// Offers is what the resource sells, one for each network.
	Offers []Content `json:"offers,omitempty"`
	// Listings are those that the catalog already has for the URL.
	Listings []Status `json:"listings,omitempty"`
	// LastRefusal is set if the resource has no listing, though it was paid for lately.
	LastRefusal *Refusal `json:"lastRefusal,omitzero"`
}

// OtherWarnings leaves out the warning that is also the report's problem.
func (r Report) OtherWarnings() []Problem {
	return slices.DeleteFunc(slices.Clone(r.Warnings), func(warning Problem) bool { return warning == r.Problem })
}

// A Status is a summary of a listing for its seller.
type Status struct {
	ID       uuid.UUID `json:"id"`
	Network  string    `json:"network"`
	Resource string    `json:"resource"`
	Method   string    `json:"method,omitzero"`
	ToolName string    `json:"toolName,omitzero"`
	Owner    string    `json:"owner"`
	State    State     `json:"state"`
	Version  int       `json:"version"`
	Check    *Check    `json:"check,omitzero"`
	// Recheck is set by a dry run, if a check now would change the listing.
	Recheck *Forecast `json:"recheck,omitzero"`
}

// Status returns the summary of the listing.
func (l Listing) Status() Status {
	return Status{
		ID: l.ID, Network: l.Network, Resource: l.Content.Resource, Method: l.Content.Method, ToolName: l.Content.ToolName,
		Owner: l.Owner, State: l.State, Version: l.Version, Check: l.Check,
	}
}

// An Effect is what a check would do to a listing.
type Effect string

// The effects of a check.
const (
	WouldPublish  Effect = "publish"
	WouldUpdate   Effect = "update"
	WouldTransfer Effect = "transfer"
	WouldWithdraw Effect = "withdraw"
)

// A Forecast says how the resource now differs from its listing, and what the next check will do about it.
type Forecast struct {
	Effect Effect `json:"effect"`
	Reason string `json:"reason"`
	// Changes are the differences in price, payee and payment options.
	Changes []timeline.Change `json:"changes,omitempty"`
}

// Forecast says what a check of the listing would do with a dry run's result. It returns nil if it would change nothing.
func (c *Catalog) Forecast(ctx context.Context, l Listing, result ProbeResult) (*Forecast, error) {
	if l.Check == nil || l.Check.Code == CodeBlocked || result.unreachable() {
		return nil, nil
	}
	results := []ProbeResult{result}
	payees, err := loadPayees(ctx, c.pool, l.ID, results)
	if err != nil {
		return nil, err
	}
	e := entry{resource: l.Content.Resource, kind: l.Content.Kind, snapshot: snapshot{owner: l.Owner, state: l.State, trust: l.Trust}}
	return forecast(l, e.choose([]Probe{{}}, results, payees))
}

func forecast(l Listing, v verdict) (*Forecast, error) {
	found := l.Content
	if v.owner != "" {
		found = v.Offer.ContentFor(v.owner)
	} else if v.Offer != nil {
		found = v.Offer.Content
	}
	changes, sameDescription, err := compare(l, found)
	switch {
	case err != nil:
		return nil, err
	case v.owner == "" && l.State == Quarantined:
		return nil, nil
	case v.owner == "" && v.Offer == nil:
		return &Forecast{Effect: WouldWithdraw, Reason: "A recheck will withdraw the listing, unless that is fixed first."}, nil
	case v.owner == "":
		return &Forecast{WouldWithdraw, v.Check.Reason + " A recheck will withdraw the listing. " + v.Check.Fix, changes}, nil
	case v.owner != l.Owner:
		return &Forecast{WouldTransfer, "A recheck will move the listing to " + v.owner + ", which has been paid for it.", changes}, nil
	case l.State != Published:
		return &Forecast{WouldPublish, "The resource is in order, so a recheck will publish the listing if the hourly quotas allow.", changes}, nil
	case len(changes) > 0:
		return &Forecast{WouldUpdate, "The resource's terms differ from the listing's. A recheck will update the listing.", changes}, nil
	case !sameDescription:
		return &Forecast{WouldUpdate, "The resource's description differs from the listing's. A recheck will update the listing.", nil}, nil
	}
	return nil, nil
}

// compare returns the changes to the payment options, and whether the rest of the content is the same.
func compare(l Listing, found Content) (changes []timeline.Change, sameDescription bool, err error) {
	if l.ContentWithheld {
		return nil, false, nil
	}
	options := func(c Content) (v logformat.Version, err error) {
		v.Content, err = logformat.Canonical(Content{Accepts: c.Accepts, OtherOptions: c.OtherOptions})
		return v, err
	}
	from, fromErr := options(l.Content)
	to, toErr := options(found)
	sameDescription, err = l.Content.SameDescription(found)
	return timeline.Diff(from, to), sameDescription, errors.Join(fromErr, toErr, err)
}
