// Souk is an x402 v2 facilitator for Stellar with a Bazaar.
package main

import (
	"github.com/alecthomas/kong"

	"github.com/souk402/souk/internal/cli"
)

type commands struct {
	Version kong.VersionFlag `help:"Print the version."`

	Dev     cli.Dev     `cmd:"" group:"Run" help:"Run everything on this machine, with sample sellers and a buyer."`
	Serve   cli.Serve   `cmd:"" group:"Run" help:"Run the service."`
	Sandbox cli.Sandbox `cmd:"" group:"Run" help:"Run a local Stellar RPC with a faucet, for your own tests."`
	Paywall cli.Paywall `cmd:"" group:"Run" help:"Sell an HTTP API at its own URLs, through a reverse proxy."`
	Gateway cli.Gateway `cmd:"" group:"Run" help:"Sell a JSON API as jobs that buyers can collect later."`

	Search   cli.Search   `cmd:"" group:"Use" help:"Search a Bazaar."`
	Pay      cli.Pay      `cmd:"" group:"Use" help:"Pay for a resource and print it."`
	Wallet   cli.Wallet   `cmd:"" group:"Use" help:"Make and fund a buyer's key, set its limits, and see what it bought."`
	MCP      cli.MCP      `cmd:"" group:"Use" name:"mcp" help:"Let an agent search, pay and call, as an MCP server on standard input and output."`
	Check    cli.Check    `cmd:"" group:"Use" help:"Say whether a resource or a provider manifest passes, and what to fix."`
	Publish  cli.Publish  `cmd:"" group:"Use" help:"Check a whole API, and pay for each route once so that it is listed."`
	Sales    cli.Sales    `cmd:"" group:"Use" help:"Show what you earned, from which route, and whom to refund."`
	Vouchers cli.Vouchers `cmd:"" group:"Use" help:"Export what payment channels owe you, or redeem it without the facilitator."`
	Audit    cli.Audit    `cmd:"" group:"Use" help:"Verify a listing's history and show what changed."`
	Describe cli.Describe `cmd:"" group:"Use" help:"Correct or update a tool that is listed under mcp:// and your account."`
	Withdraw cli.Withdraw `cmd:"" group:"Use" help:"Withdraw an unconfirmed MCP tool that is listed under your account."`
	Prepaid  cli.Prepaid  `cmd:"" group:"Use" help:"Use a prepaid balance, or reconcile the ledger behind it."`
	APIKey   cli.APIKey   `cmd:"" group:"Use" name:"apikey" help:"Make or revoke your own API key, where the operator allows it."`
	Webhooks cli.Webhooks `cmd:"" group:"Use" help:"Be called when you are paid, and when a listing is published or withdrawn."`

	Doctor    cli.Doctor    `cmd:"" group:"Operate" help:"Check the database, RPC, sponsor, channels and clock, and say what to do."`
	Keys      cli.Keys      `cmd:"" group:"Operate" help:"Create and revoke API keys, and list their payments and fees."`
	Channels  cli.Channels  `cmd:"" group:"Operate" help:"Show, grow and close channel accounts."`
	Contracts cli.Contracts `cmd:"" group:"Operate" help:"Show and deploy the contracts that payment schemes need."`
	Block     cli.Block     `cmd:"" group:"Operate" help:"Withdraw a listing, host or account, and stop sponsoring the account."`
	Log       cli.Log       `cmd:"" group:"Operate" help:"Manage the key that signs the history log."`
	Migrate   cli.Migrate   `cmd:"" group:"Operate" help:"Bring the database schema up to date."`
}

func main() {
	cli.Main(new(commands))
}
