package pages

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/internal/platform/terminal"
	"github.com/souk402/souk/sdk/stellar"
)

// Dev is what commands need in order to work as pasted under `souk dev`. It is zero anywhere else.
type Dev struct {
	// Program is the shell command that runs souk.
	Program string
	// RPCURL is the sandbox's, and PayerFile holds the key of a funded buyer.
	RPCURL, PayerFile string
}

// A payCommand buys a listing with its seller's example. Its Text is empty if no option is in an accepted asset.
type payCommand struct {
	Text string
	// Variables are those that the visitor must set. The shell runs nothing without them.
	Variables []variable
	NeedsKey  bool
	// InputFlag is set if the example is not in the command, and is the flag that replaces it.
	InputFlag string
}

type variable struct{ Name, Meaning string }

func (s *site) auditCommand(service string, listing discovery.ListingFacts) string {
	return strings.Join(append(s.program(), "audit", "--url", terminal.Quote(service), listing.ID.String()), " ")
}

func (s *site) program() (words []string) {
	if s.Dev.RPCURL != "" {
		words = append(words, "TESTNET_RPC_URL="+terminal.Quote(s.Dev.RPCURL))
	}
	return append(words, cmp.Or(s.Dev.Program, "souk"))
}

func (s *site) payCommand(service string, item discovery.Item, c contract) payCommand {
	listing, option := item.Souk.Listings[0], s.cheapest(item.Accepts)
	asset, known := s.Assets.Find(option.Network, option.Asset)
	amount, err := stellar.ParseAmount(option.Amount)
	network, networkErr := stellar.ParseNetwork(option.Network)
	if !known || err != nil || networkErr != nil {
		return payCommand{}
	}
	command := payCommand{NeedsKey: s.Dev.PayerFile == ""}
	var lines []string
	if !command.NeedsKey {
		lines = append(lines, "SOUK_PAYER_SECRET_FILE="+terminal.Quote(s.Dev.PayerFile))
	}
	if asset.Contract != network.USDC {
		lines = append(lines, fmt.Sprintf("%s_ASSETS=%s:%s:%d", strings.ToUpper(network.Name()), asset.Contract, asset.Symbol, asset.Decimals))
	}
	flags := "--url " + terminal.Quote(service) + " --max " + stellar.FormatUnits(amount, asset.Decimals)
	if network == stellar.Pubnet {
		flags += " --pubnet"
	}
	// Only a provider on loopback can have a manifest that is not served over HTTPS.
	if listing.Standard != nil && strings.HasPrefix(listing.Standard.Manifest, "http://") {
		flags += " --dev"
	}
	lines = append(lines, strings.Join(append(s.program(), "pay", listing.ID.String()), " "), flags)
	var arguments []argument
	arguments, command.InputFlag = inputArguments(item, c)
	for _, a := range arguments {
		lines = append(lines, a.String())
		if a.variable.Name != "" {
			command.Variables = append(command.Variables, a.variable)
		}
	}
	command.Text = strings.Join(lines, " \\\n  ")
	return command
}
