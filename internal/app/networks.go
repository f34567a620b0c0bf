package app

import (
	"context"
	"log/slog"
	"slices"

	"github.com/souk402/souk/internal/platform/rpcqueue"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// Chains says how to reach each network, for the service and for clients alike.
type Chains struct {
	TestnetRPCURL setting.Secret `name:"testnet-rpc-url" env:"TESTNET_RPC_URL" default:"${testnet_rpc}" help:"Stellar RPC URLs, comma-separated, in order of preference. http is accepted on a private network. Add #NAME=VALUE to send a header."`
	TestnetAssets string         `env:"TESTNET_ASSETS" default:"USDC" help:"Accepted assets, comma-separated: USDC, or CONTRACT:SYMBOL:DECIMALS[:MIN:MAX] with bounds in base units."`
	PubnetRPCURL  setting.Secret `name:"pubnet-rpc-url" env:"PUBNET_RPC_URL" help:"Stellar RPC URLs for pubnet, in the same form."`
	PubnetAssets  string         `env:"PUBNET_ASSETS" default:"USDC" help:"Accepted assets on pubnet, in the same form."`
}

// A Chain is a network as configured.
type Chain struct {
	stellar.Network
	RPC    *stellarrpc.Client
	Assets []stellar.Asset
}

// Chain returns a network with its RPC client and assets. It does no I/O.
func (s Chains) Chain(network stellar.Network) (Chain, error) {
	urls, list := s.TestnetRPCURL, s.TestnetAssets
	if network == stellar.Pubnet {
		urls, list = s.PubnetRPCURL, s.PubnetAssets
	}
	assets, err := network.ParseAssets(list)
	if err != nil {
		return Chain{}, setting.Errorf(setting.Name(network.Name(), "ASSETS"), "%w", err)
	}
	if urls == "" {
		return Chain{}, setting.Errorf(setting.Name(network.Name(), "RPC_URL"), "set it to a Stellar RPC's URL")
	}
	rpc, err := rpcqueue.NewClient(network.Passphrase, setting.List(string(urls))...)
	if err != nil {
		return Chain{}, setting.Errorf(setting.Name(network.Name(), "RPC_URL"), "%w", err)
	}
	return Chain{Network: network, RPC: rpc, Assets: assets}, nil
}

// ServedNetworks adds which networks the service is on.
type ServedNetworks struct {
	Networks []stellar.Network `env:"NETWORKS" default:"stellar:testnet" help:"Networks to serve, comma-separated: stellar:testnet, stellar:pubnet."`

	Chains `embed:""`
}

// Served returns the networks that NETWORKS names, testnet first.
func (s ServedNetworks) Served() ([]Chain, error) {
	if len(s.Networks) == 0 {
		return nil, setting.Errorf("NETWORKS", "name at least one network")
	}
	return s.Select(slices.Contains(s.Networks, stellar.Testnet), slices.Contains(s.Networks, stellar.Pubnet))
}

// Select returns the chosen networks, testnet first.
func (s Chains) Select(testnet, pubnet bool) (chains []Chain, _ error) {
	for _, network := range []stellar.Network{stellar.Testnet, stellar.Pubnet} {
		if network == stellar.Testnet && testnet || network == stellar.Pubnet && pubnet {
			chain, err := s.Chain(network)
			if err != nil {
				return nil, err
			}
			chains = append(chains, chain)
		}
	}
	return chains, nil
}

// assets returns the accepted assets by network id.
func (s *Service) assets() map[string][]stellar.Asset {
	assets := map[string][]stellar.Asset{}
	for _, chain := range s.chains {
		assets[chain.ID] = chain.Assets
	}
	return assets
}

// warnIfUnreachable only warns, because a replica must be able to start during an RPC's outage.
func (c Chain) warnIfUnreachable(ctx context.Context) {
	if _, err := c.RPC.Health(ctx); err != nil && ctx.Err() == nil {
		slog.WarnContext(ctx, "the RPC does not answer, and no payment can be made until it does", "setting", setting.Name(c.Name(), "RPC_URL"), "error", err)
	}
}
