package cli

import (
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

type logSettings struct {
	LogLevel  slog.Level `env:"LOG_LEVEL" default:"info" help:"debug, info, warn or error. debug logs every request."`
	LogFormat string     `env:"LOG_FORMAT" default:"text" enum:"text,json" help:"text or json."`
}

func (s logSettings) startLogging() {
	options := &slog.HandlerOptions{Level: s.LogLevel}
	var handler slog.Handler = slog.NewTextHandler(os.Stderr, options)
	if s.LogFormat == "json" {
		handler = slog.NewJSONHandler(os.Stderr, options)
	}
	slog.SetDefault(slog.New(httpapi.WithRequestIDs(handler)))
}

// chainSettings say how to reach each network, for the service and for clients alike.
type chainSettings struct {
	TestnetRPCURL secret `name:"testnet-rpc-url" env:"TESTNET_RPC_URL" default:"${testnet_rpc}" help:"Stellar RPC URLs, comma-separated, in order of preference. http is accepted on a private network. Add #NAME=VALUE to send a header."`
	TestnetAssets string `env:"TESTNET_ASSETS" default:"USDC" help:"Accepted assets, comma-separated: USDC, or CONTRACT:SYMBOL:DECIMALS[:MIN:MAX] with bounds in base units."`
	PubnetRPCURL  secret `name:"pubnet-rpc-url" env:"PUBNET_RPC_URL" help:"Stellar RPC URLs for pubnet, in the same form."`
	PubnetAssets  string `env:"PUBNET_ASSETS" default:"USDC" help:"Accepted assets on pubnet, in the same form."`
}

// A chain is a network as configured.
type chain struct {
	stellar.Network
	rpc    *stellarrpc.Client
	assets []stellar.Asset
}

// settingName returns a per-network setting's full name, such as TESTNET_RPC_URL.
func settingName(network stellar.Network, name string) string {
	return strings.ToUpper(network.Name()) + "_" + name
}

func (s chainSettings) chain(network stellar.Network) (chain, error) {
	urls, list := s.TestnetRPCURL, s.TestnetAssets
	if network == stellar.Pubnet {
		urls, list = s.PubnetRPCURL, s.PubnetAssets
	}
	assets, err := network.ParseAssets(list)
	if err != nil {
		return chain{}, badSetting(settingName(network, "ASSETS"), "%w", err)
	}
	if urls == "" {
		return chain{}, badSetting(settingName(network, "RPC_URL"), "set it to a Stellar RPC's URL")
	}
	rpc, err := stellarrpc.New(network.Passphrase, splitList(string(urls))...)
	if err != nil {
		return chain{}, badSetting(settingName(network, "RPC_URL"), "%w", err)
	}
	return chain{Network: network, rpc: rpc, assets: assets}, nil
}

// networkSettings add which networks the service is on.
type networkSettings struct {
	Networks []stellar.Network `env:"NETWORKS" default:"stellar:testnet" help:"Networks to serve, comma-separated: stellar:testnet, stellar:pubnet."`

	chainSettings `embed:""`
}

func (s networkSettings) chains() ([]chain, error) {
	var chains []chain
	for _, network := range []stellar.Network{stellar.Testnet, stellar.Pubnet} {
		if !slices.Contains(s.Networks, network) {
			continue
		}
		configured, err := s.chain(network)
		if err != nil {
			return nil, err
		}
		chains = append(chains, configured)
	}
	if chains == nil {
		return nil, badSetting("NETWORKS", "name at least one network")
	}
	return chains, nil
}
