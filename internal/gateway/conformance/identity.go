package conformance

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/stellar"
)

// errUnset means that the registry was reached, and has no such value.
var errUnset = errors.New("the registry has none")

// checkIdentity follows the chain of trust from the registry to the manifest.
// The contract's interface is that of trionlabs/stellar-8004's identity registry:
//
//	agent_exists(agent_id: u32) -> bool
//	agent_uri(agent_id: u32) -> Result<String, IdentityError>
//	get_agent_wallet(agent_id: u32) -> Option<Address>
func (r *run) checkIdentity(ctx context.Context) error {
	id := r.manifest.Provider.AgentID
	switch {
	case id == nil:
		r.skip("I2", "the manifest has no provider.agentId")
		return nil
	case r.Registry == stellar.Address{}:
		r.skip("I2", "no registry is set; name its contract in IDENTITY_REGISTRY")
		return nil
	}
	exists, err := r.callRegistry(ctx, "agent_exists", *id)
	if err != nil || exists.B == nil {
		return fmt.Errorf("cannot ask %s as a Stellar 8004 identity registry: %w", r.Registry, cmp.Or(err, errors.ErrUnsupported))
	}
	if !r.must("I2", *exists.B, "the registry has no agent %d", *id) {
		return nil
	}

	uri, err := r.callRegistry(ctx, "agent_uri", *id)
	if err != nil && !errors.Is(err, errUnset) {
		return fmt.Errorf("cannot ask the identity registry: %w", err)
	}
	if r.must("I1", uri.Str != nil, "agent %d has no registration file", *id) {
		r.checkRegistration(ctx, string(*uri.Str))
	}

	value, err := r.callRegistry(ctx, "get_agent_wallet", *id)
	if err != nil {
		return fmt.Errorf("cannot ask the identity registry: %w", err)
	}
	wallet, _ := stellar.AddressIn(value)
	payTo := r.manifest.Payment.Accepts[0].PayTo
	r.must("I3", wallet.String() == payTo, "the agent's wallet is %s, but the manifest pays %s", cmp.Or(wallet.String(), "not set"), payTo)
	return nil
}

func (r *run) callRegistry(ctx context.Context, function string, agent uint32) (value xdr.ScVal, err error) {
	_, rpc, err := r.network()
	if err != nil {
		return value, err
	}
	call := xdr.InvokeContractArgs{ContractAddress: r.Registry.ScAddress(), FunctionName: xdr.ScSymbol(function), Args: []xdr.ScVal{stellar.U32Val(agent)}}
	simulation, err := rpc.Simulate(ctx, stellar.CallEnvelope(call), protocol.AuthModeRecord)
	refusal, _, _ := strings.Cut(simulation.Error, "\n")
	switch {
	case err != nil:
		return value, err
	case strings.Contains(refusal, "Error(Contract,"):
		return value, errUnset
	case refusal != "" || len(simulation.Results) != 1 || simulation.Results[0].ReturnValueXDR == nil:
		return value, fmt.Errorf("%s gave no value: %s", function, refusal)
	}
	return value, xdr.SafeUnmarshalBase64(*simulation.Results[0].ReturnValueXDR, &value)
}

type endpoint struct {
	Name     string `json:"name"`
	Endpoint string `json:"endpoint"`
	Version  any    `json:"version"`
}

func (r *run) checkRegistration(ctx context.Context, uri string) {
	if path, ok := strings.CutPrefix(uri, "ipfs://"); ok {
		if r.IPFSGateway == "" {
			r.skip("I1", "the registration file is on IPFS; name a gateway in IPFS_GATEWAY")
			return
		}
		uri = strings.TrimSuffix(r.IPFSGateway, "/") + "/ipfs/" + path
	}
	var registration struct {
		Services []endpoint `json:"services"`
		X402     any        `json:"x402"`
	}
	text, err := r.readRegistration(ctx, uri)
	if err == nil {
		err = json.Unmarshal(text, &registration)
	}
	if r.must("I1", err == nil, "the registration file cannot be read: %v", err) {
		has := func(name, url string, version any) bool {
			return slices.ContainsFunc(registration.Services, func(e endpoint) bool {
				return e.Name == name && e.Endpoint == url && (version == nil || e.Version == version)
			})
		}
		r.must("I1", has("stellar-agent-services", r.report.Manifest, "1"),
			`the registration's services lack {"name": "stellar-agent-services", "endpoint": %q, "version": "1"}`, r.report.Manifest)
		r.should("I1", has("web", r.manifest.BaseURL, nil) && registration.X402 == true,
			`the registration should also set "x402": true and list {"name": "web", "endpoint": %q}`, r.manifest.BaseURL)
	}
}

func (r *run) readRegistration(ctx context.Context, uri string) ([]byte, error) {
	if mediaType, data, ok := strings.Cut(uri, ","); ok && strings.HasPrefix(mediaType, "data:") {
		if strings.HasSuffix(mediaType, ";base64") {
			return base64.StdEncoding.DecodeString(data)
		}
		text, err := url.PathUnescape(data)
		return []byte(text), err
	}
	resp, err := r.get(ctx, uri)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("HTTP %d", resp.StatusCode)
	}
	return io.ReadAll(resp.Body)
}
