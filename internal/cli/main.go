// Package cli has the commands of souk. Each reads its flags, calls the package that does the work, and prints the result.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/platform/terminal"
)

const (
	exitChanged = 3
	// exitTryAgain is sysexits' EX_TEMPFAIL.
	exitTryAgain = 75
	// exitSettings is sysexits' EX_CONFIG: starting again will not help.
	exitSettings = 78
)

// A temporaryError has an exit status of its own, since the same command may succeed later.
type temporaryError struct{ error }

// Main runs the command that the arguments choose from a table of commands, and exits if it fails.
func Main(commands any) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal asks for a graceful stop; a second one ends the process.
	context.AfterFunc(ctx, stop)
	err := run(ctx, commands, os.Args[1:])
	if err == nil {
		return
	}
	// After Ctrl-C the rest of the message still counts: it may say that a payment was sent.
	message := strings.ReplaceAll(err.Error(), context.Canceled.Error(), "interrupted")
	fmt.Fprintln(os.Stderr, "souk:", terminal.Text(message))
	if _, ok := errors.AsType[setting.Error](err); ok {
		os.Exit(exitSettings)
	}
	if _, ok := errors.AsType[temporaryError](err); ok {
		os.Exit(exitTryAgain)
	}
	if errors.Is(err, errChanged) {
		os.Exit(exitChanged)
	}
	os.Exit(1)
}

func run(ctx context.Context, commands any, args []string) error {
	switch {
	case len(args) == 0:
		args = []string{"--help"}
	case args[0] == "help" || args[0] == "version":
		args = append(args[1:], "--"+args[0])
	}
	if setting.ContainsSecretKey(strings.Join(args, " ")) {
		return setting.Error{Err: errors.New("a secret key on the command line is visible to other users; " +
			"put it in the setting's environment variable, or in a file and pass @FILE")}
	}
	command, err := parse(commands, args)
	if err != nil {
		return err
	}
	command.BindTo(ctx, (*context.Context)(nil))
	return command.Run()
}
