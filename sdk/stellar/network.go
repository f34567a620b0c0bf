// Package stellar holds the chain's vocabulary: networks, addresses, assets,
// amounts, and the authorization that a payer signs. It does no I/O.
package stellar

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/stellar/go-stellar-sdk/network"
)

// A Network is one of the two Stellar networks that x402 names.
type Network struct {
	ID         string // CAIP-2, as on the wire
	Passphrase string
	USDC       string // contract of Circle's USDC
	USDCIssuer string
}

// The networks that Souk serves.
var (
	Testnet = Network{
		ID:         "stellar:testnet",
		Passphrase: network.TestNetworkPassphrase,
		USDC:       "CBIELTK6YBZJU5UP2WWQEUCYKLPU6AUNZ2BQ4WWFEIE3USCIHMXQDAMA",
		USDCIssuer: "GBBD47IF6LWK7P7MDEVSCWR7DPUWV3NY3DTQEVFL4NAT4AQH3ZLLFLA5",
	}
	Pubnet = Network{
		ID:         "stellar:pubnet",
		Passphrase: network.PublicNetworkPassphrase,
		USDC:       "CCW67TSZV3SSS2HXMBQ5JFGCKJNXKZM7UQUWUZPUTHXSTZLEO7SJMI75",
		USDCIssuer: "GA5ZSEJYB37JRC5AVCIA5MOP4RHTM335X2KGX3IHOJAPP5RE34K4KZVN",
	}
)

// ParseNetwork returns the network with exactly this CAIP-2 id.
func ParseNetwork(id string) (Network, error) {
	switch id {
	case Testnet.ID:
		return Testnet, nil
	case Pubnet.ID:
		return Pubnet, nil
	}
	return Network{}, fmt.Errorf("%q is not %s or %s", id, Testnet.ID, Pubnet.ID)
}

// UnmarshalText reads a network as people type it, with or without "stellar:".
func (n *Network) UnmarshalText(text []byte) (err error) {
	*n, err = ParseNetwork("stellar:" + strings.TrimPrefix(strings.TrimSpace(string(text)), "stellar:"))
	return err
}

// MarshalText writes the network's id.
func (n Network) MarshalText() ([]byte, error) { return []byte(n.ID), nil }

func (n Network) String() string { return n.ID }

// Name returns "testnet" or "pubnet".
func (n Network) Name() string { return strings.TrimPrefix(n.ID, "stellar:") }

// Hash returns the network id that every signature commits to.
func (n Network) Hash() [32]byte { return sha256.Sum256([]byte(n.Passphrase)) }
