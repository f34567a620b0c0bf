// Souk is an x402 v2 facilitator for Stellar with a Bazaar.
//
// This package holds flags, settings and wiring, and no rules.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"reflect"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/souk402/souk/internal/platform/schemacheck"
	"github.com/souk402/souk/internal/platform/terminal"
)

const (
	// exitTryAgain is sysexits' EX_TEMPFAIL.
	exitTryAgain = 75
	// exitSettings is sysexits' EX_CONFIG: starting again will not help.
	exitSettings = 78
)

type commands struct {
	Version kong.VersionFlag `help:"Print the version."`

	Dev     devCmd     `cmd:"" group:"Run" help:"Run everything on this machine, with sample sellers and a buyer."`
	Serve   serveCmd   `cmd:"" group:"Run" help:"Run the service."`
	Sandbox sandboxCmd `cmd:"" group:"Run" help:"Run a local Stellar RPC with a faucet, for your own tests."`
	Gateway gatewayCmd `cmd:"" group:"Run" help:"Sell an existing HTTP API."`

	Search   searchCmd   `cmd:"" group:"Use" help:"Search a Bazaar."`
	Pay      payCmd      `cmd:"" group:"Use" help:"Pay for a resource and print it."`
	Check    checkCmd    `cmd:"" group:"Use" help:"Say whether a resource or a provider manifest passes, and what to fix."`
	Audit    auditCmd    `cmd:"" group:"Use" help:"Verify a listing's history and show what changed."`
	Describe describeCmd `cmd:"" group:"Use" help:"Correct or update a tool that is listed under mcp:// and your account."`
	Withdraw withdrawCmd `cmd:"" group:"Use" help:"Withdraw an unconfirmed MCP tool that is listed under your account."`
	Prepaid  prepaidCmd  `cmd:"" group:"Use" help:"Use a prepaid balance, or reconcile the ledger behind it."`

	Doctor   doctorCmd   `cmd:"" group:"Operate" help:"Check the database, RPC, sponsor, channels and clock, and say what to do."`
	Keys     keysCmd     `cmd:"" group:"Operate" help:"Create, list and revoke API keys."`
	Channels channelsCmd `cmd:"" group:"Operate" help:"Show, grow and close channel accounts."`
	Block    blockCmd    `cmd:"" group:"Operate" help:"Withdraw a listing, host or account and withhold its content."`
	Log      logCmd      `cmd:"" group:"Operate" help:"Manage the key that signs the history log."`
	Migrate  migrateCmd  `cmd:"" group:"Operate" help:"Bring the database schema up to date."`
}

func main() {
	schemacheck.ServeIfChild()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal asks for a graceful stop; a second one ends the process.
	context.AfterFunc(ctx, stop)
	err := run(ctx, os.Args[1:])
	if err == nil {
		return
	}
	// After Ctrl-C the rest of the message still counts: it may say that a payment was sent.
	message := strings.ReplaceAll(err.Error(), context.Canceled.Error(), "interrupted")
	fmt.Fprintln(os.Stderr, "souk:", terminal.Text(message))
	if _, ok := errors.AsType[settingError](err); ok {
		os.Exit(exitSettings)
	}
	if errors.Is(err, errNoVerdict) {
		os.Exit(exitTryAgain)
	}
	os.Exit(1)
}

func run(ctx context.Context, args []string) error {
	switch {
	case len(args) == 0:
		args = []string{"--help"}
	case args[0] == "help" || args[0] == "version":
		args = append(args[1:], "--"+args[0])
	}
	if err := refuseSecretKeys(args); err != nil {
		return err
	}
	command, err := parse(new(commands), args)
	if err != nil {
		return err
	}
	// Run through the parser, the service would keep its megabyte of grammar for good.
	if serve, ok := reflect.TypeAssert[*serveCmd](command.Selected().Target.Addr()); ok {
		return serve.Run(ctx)
	}
	command.BindTo(ctx, (*context.Context)(nil))
	return command.Run()
}

// release is set by the linker in release builds.
var release string

func version() string {
	if info, ok := debug.ReadBuildInfo(); release == "" && ok && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	if release == "" {
		return "dev"
	}
	return release
}
