package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/souk402/souk/internal/gateway/conformance"
	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/internal/platform/schemacheck"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/platform/terminal"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// manifestFlags are those of souk check that concern a provider manifest.
type manifestFlags struct {
	Manifest         bool            `help:"Take the URL for a provider manifest, even if it does not end in .json."`
	Pay              bool            `help:"Also pay a provider for one job, and test that it can be recovered."`
	Service          string          `help:"The service to pay for. By default the cheapest with an example."`
	IdentityRegistry stellar.Address `env:"IDENTITY_REGISTRY" placeholder:"C…" help:"The Stellar 8004 identity contract on the manifest's network."`
	IPFSGateway      string          `name:"ipfs-gateway" env:"IPFS_GATEWAY" help:"Where to read a registration file that has an ipfs:// URI."`

	payerFlags `embed:""`
}

// providerTimeout is how long the verifier waits for a busy provider.
const providerTimeout = time.Minute

// checkManifest reports false if the URL is to be checked as a resource instead.
func (f manifestFlags) checkManifest(ctx context.Context, manifestURL string, asJSON bool) (bool, error) {
	path, _, _ := strings.Cut(manifestURL, "?")
	certain := f.Manifest || f.Pay || strings.HasSuffix(path, jobapi.ManifestPath)
	if !certain && !strings.HasSuffix(path, ".json") {
		return false, nil
	}
	b, err := f.buyer()
	if err != nil {
		return true, err
	}
	report, err := f.verifyProvider(ctx, b, manifestURL)
	if !certain && errors.Is(err, jobapi.ErrNoManifest) {
		return false, nil
	}
	if report == nil {
		return true, advise(err)
	}
	if !asJSON {
		printConformance(report)
	} else if err := printJSON(report); err != nil {
		return true, err
	}
	if failed := report.Failed(); failed != nil {
		return true, fmt.Errorf("the provider breaks %s", strings.Join(failed, ", "))
	}
	return true, nil
}

func (f manifestFlags) verifyProvider(ctx context.Context, b *buyer.Buyer, manifestURL string) (*conformance.Report, error) {
	if f.IdentityRegistry != (stellar.Address{}) && !f.IdentityRegistry.IsContract() {
		return nil, setting.Errorf("IDENTITY_REGISTRY", "it is not a contract's address, which starts with C")
	}
	schemas := schemacheck.New()
	defer schemas.Close()
	return conformance.Verify(ctx, conformance.Config{
		Buyer: b, Manifests: jobapi.Reader{Schemas: schemas, Development: f.Dev},
		RPC: func(network stellar.Network) (*stellarrpc.Client, error) {
			chain, err := f.Chain(network)
			return chain.RPC, err
		},
		Registry: f.IdentityRegistry, IPFSGateway: f.IPFSGateway,
		Guarded: outbound.NewClient(outbound.Config{Policy: outbound.Policy{AllowLoopback: f.Dev}}),
		Pay:     f.Pay, Service: f.Service, Timeout: providerTimeout, Progress: tell,
	}, manifestURL)
}

func printConformance(report *conformance.Report) {
	var checks []conformance.Check
	passed, others := map[conformance.Check][]string{}, map[conformance.Check][]conformance.Finding{}
	for _, finding := range report.Findings {
		if !slices.Contains(checks, finding.Check) {
			checks = append(checks, finding.Check)
		}
		if finding.Result == conformance.Pass {
			passed[finding.Check] = append(passed[finding.Check], finding.Rule)
		} else {
			others[finding.Check] = append(others[finding.Check], finding)
		}
	}
	for _, check := range checks {
		if rules := passed[check]; rules != nil {
			fmt.Printf("%-10s %-8s %s\n", check, conformance.Pass, strings.Join(rules, " "))
		}
		for _, finding := range others[check] {
			fmt.Printf("%-10s %-8s %s: %s\n", check, finding.Result, finding.Rule, terminal.Text(finding.Message))
		}
	}
	fmt.Println("\n" + report.Summary())
	if report.Payment != "" {
		fmt.Println("Payment: " + report.Payment + ".")
	} else if report.Failed() == nil {
		fmt.Println("Nothing was paid. Levels 2 and 3 need --pay.")
	}
}
