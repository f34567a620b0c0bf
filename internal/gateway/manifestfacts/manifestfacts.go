// Package manifestfacts tells the catalog which listings follow Provider Standard v1.
package manifestfacts

import (
	"context"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/internal/platform/schemacheck"
	"github.com/souk402/souk/sdk/x402"
)

// Finder returns a function that looks on a listing's host for a manifest that agrees
// with the listing's payment options. It returns nil if there is no such manifest.
func Finder(guard outbound.Config, schemas *schemacheck.Checker) func(context.Context, string, []x402.Requirements) (*bazaar.Standard, error) {
	guard.MaxBodyBytes = 2 * jobapi.MaxManifestBytes // so that the reader, not the guard, finds one too large
	client := outbound.NewClient(guard)
	return func(ctx context.Context, resourceURL string, accepts []x402.Requirements) (*bazaar.Standard, error) {
		if len(accepts) == 0 {
			return nil, nil
		}
		reader := jobapi.Reader{Schemas: schemas, Lane: "manifests " + accepts[0].Network, Development: guard.AllowLoopback}
		service, manifestURL, err := reader.Describe(ctx, client, resourceURL, accepts)
		if service == nil {
			return nil, err
		}
		return &bazaar.Standard{
			Name: jobapi.Standard, Manifest: manifestURL, Service: service.Name,
			ChargeMode: string(service.ChargeMode()), ExpectedSeconds: service.ExpectedDurationSeconds,
		}, nil
	}
}
