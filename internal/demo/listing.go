package demo

import (
	"context"
	"fmt"
	"time"

	"github.com/souk402/souk/internal/platform/apiclient"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/sdk/bazaar"
	"github.com/souk402/souk/sdk/x402"
)

const (
	timeout      = time.Minute
	pollInterval = 25 * time.Millisecond
)

// A Listing is one whose history is being printed.
type Listing struct {
	ID, Resource string
	latest       version
}

type version struct {
	Version int    `json:"version"`
	Cause   string `json:"cause"`
	State   string `json:"state"`
	Trust   string `json:"trust"`
	Owner   string `json:"owner"`
	Content struct {
		Accepts []x402.Requirements `json:"accepts"`
	} `json:"content"`
}

// AwaitReady waits until the service can settle payments.
func (m *Market) AwaitReady(ctx context.Context) error {
	return poll(ctx, "the service to be ready", func() (bool, error) {
		return apiclient.Service(m.URL).Get(ctx, "/ready", new(any)) == nil, nil
	})
}

// AwaitListing waits until discovery shows the resource, and prints its history so far.
func (m *Market) AwaitListing(ctx context.Context, resource string) (*Listing, error) {
	listing := &Listing{Resource: resource}
	err := poll(ctx, resource+" to be listed", func() (bool, error) {
		page, err := bazaar.Client{URL: m.URL}.List(ctx, bazaar.Query{Limit: 100})
		for _, item := range page.Items {
			if item.Resource == resource {
				listing.ID = item.Souk.Listings[0].ID
			}
		}
		return listing.ID != "", err
	})
	if err != nil {
		return nil, err
	}
	return listing, m.await(ctx, listing, func(v version) bool { return v.State == "published" })
}

// await prints a listing's new versions until the latest is as expected.
func (m *Market) await(ctx context.Context, listing *Listing, expected func(version) bool) error {
	return poll(ctx, "the listing of "+listing.Resource+" to change", func() (bool, error) {
		var page struct {
			Versions []version `json:"versions"`
		}
		path := fmt.Sprintf("/discovery/resources/%s/versions?after=%d", listing.ID, listing.latest.Version)
		err := apiclient.Service(m.URL).Get(ctx, path, &page)
		for _, v := range page.Versions {
			fmt.Fprintf(m.Out, "      version %d: %-11s (%s)\n", v.Version, v.State, v.Cause)
			listing.latest = v
		}
		return expected(listing.latest), err
	})
}

func poll(ctx context.Context, what string, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := retry.Poll(ctx, pollInterval, pollInterval, done); err != nil {
		return fmt.Errorf("wait for %s: %w", what, err)
	}
	return nil
}
