package demo

import (
	"context"
	"fmt"
	"strings"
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

func isPublished(v version) bool { return v.State == "published" }

// AwaitListing waits until discovery shows the resource, and prints its history so far.
func (m *Market) AwaitListing(ctx context.Context, resource string) (*Listing, error) {
	return m.awaitListing(ctx, resource, isPublished)
}

func (m *Market) awaitListing(ctx context.Context, resource string, expected func(version) bool) (*Listing, error) {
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
	return listing, m.await(ctx, listing, expected)
}

// await waits until a listing's latest version is as expected, and prints the new ones on a line.
func (m *Market) await(ctx context.Context, listing *Listing, expected func(version) bool) error {
	var news []string
	err := poll(ctx, "the listing of "+listing.Resource+" to change", func() (bool, error) {
		var page struct {
			Versions []version `json:"versions"`
		}
		path := fmt.Sprintf("/discovery/resources/%s/versions?after=%d", listing.ID, listing.latest.Version)
		err := apiclient.Service(m.URL).Get(ctx, path, &page)
		for _, v := range page.Versions {
			news = append(news, fmt.Sprintf("v%d %s (%s)", v.Version, v.State, v.Cause))
			listing.latest = v
		}
		return expected(listing.latest), err
	})
	fmt.Fprintf(m.Out, "      %s\n", strings.Join(news, ", "))
	return err
}

func poll(ctx context.Context, what string, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := retry.Poll(ctx, pollInterval, pollInterval, done); err != nil {
		return fmt.Errorf("wait for %s: %w", what, err)
	}
	return nil
}
