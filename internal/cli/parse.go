package cli

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/souk402/souk/sdk/stellar"
)

// A settingError is a mistake in a flag or an environment variable.
type settingError struct{ error }

// badSetting blames the named environment variable.
func badSetting(name, format string, args ...any) error {
	return settingError{fmt.Errorf("%s: %w", name, fmt.Errorf(format, args...))}
}

// parse fills target from the arguments and the environment.
func parse(target any, args []string) (*kong.Context, error) {
	parser, err := NewParser(target)
	if err != nil {
		return nil, err
	}
	if err := prepareEnvironment(parser.Model.Node); err != nil {
		return nil, err
	}
	command, err := parser.Parse(args)
	if err == nil {
		return command, nil
	}
	// Kong names the flag, though it was the variable that was set, and repeats the value.
	fromVariable := regexp.MustCompile(`(?s)^(?:--[\w-]+: )?(.*) \(from envar (\w+)=.*\)$`)
	if match := fromVariable.FindStringSubmatch(err.Error()); match != nil {
		return nil, badSetting(match[2], "%s", match[1])
	}
	if failure, ok := errors.AsType[*kong.ParseError](err); ok && failure.Context != nil {
		err = explainUsage(failure)
	}
	return nil, settingError{err}
}

// explainUsage adds the variable behind a refused flag, or else where to find help.
func explainUsage(failure *kong.ParseError) error {
	for _, setting := range failure.Context.Flags() {
		if len(setting.Envs) > 0 && strings.HasPrefix(failure.Error(), "--"+setting.Name+" ") {
			return fmt.Errorf("%s or %w", setting.Envs[0], failure)
		}
	}
	command := "souk"
	if selected := failure.Context.Selected(); selected != nil {
		command = selected.FullPath()
	}
	problem := failure.Error()
	// Kong puts an argument's placeholder, such as [<id>], before its own error.
	if placeholder, rest, ok := strings.Cut(problem, ": "); ok && strings.Contains(placeholder, "<") && !strings.Contains(placeholder, " ") {
		problem = rest
	}
	return fmt.Errorf("%s (see %s --help)", problem, command)
}

// NewParser returns the parser for a table of commands, or for any struct of flags.
func NewParser(target any) (*kong.Kong, error) {
	return kong.New(target,
		kong.Name("souk"),
		kong.Description("An x402 facilitator for Stellar with a Bazaar. Start with: souk dev"),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, NoExpandSubcommands: true}),
		kong.Vars{"version": version(), "testnet_rpc": "https://soroban-testnet.stellar.org"},
	)
}

// prepareEnvironment tidies each variable, treats a blank one as unset, and lets NAME_FILE stand for a secret NAME.
func prepareEnvironment(model *kong.Node) error {
	return kong.Visit(model, func(node kong.Visitable, next kong.Next) error {
		value, ok := node.(*kong.Value)
		if !ok {
			return next(nil)
		}
		for _, name := range value.Tag.Envs {
			text := unquote(os.Getenv(name))
			if value.IsSlice() {
				text = strings.Join(splitList(text), ",")
			}
			if path := unquote(os.Getenv(name + "_FILE")); path != "" && value.Target.Type() == reflect.TypeFor[secret]() {
				if text != "" && text != "@"+path {
					return badSetting(name, "set it or %s_FILE, not both", name)
				}
				text = "@" + path
			}
			err := os.Unsetenv(name)
			if text != "" {
				err = os.Setenv(name, text)
			}
			if err != nil {
				return err
			}
		}
		return next(nil)
	})
}

// unquote drops white space, and the quotes that a shell removes and docker's --env-file keeps.
func unquote(text string) string {
	text = strings.TrimSpace(text)
	if last := len(text) - 1; last > 0 && text[0] == text[last] && (text[0] == '"' || text[0] == '\'') {
		return strings.TrimSpace(text[1:last])
	}
	return text
}

// splitList reads a setting that lists things, with commas or spaces between them.
func splitList(text string) []string { return strings.Fields(strings.ReplaceAll(text, ",", " ")) }

// An xlm is a setting written in XLM, such as 2.5, and held in stroops.
type xlm int64

// UnmarshalText implements encoding.TextUnmarshaler.
func (x *xlm) UnmarshalText(text []byte) error {
	stroops, err := stellar.ParseUnits(string(text), stellar.ClassicDecimals)
	if err != nil {
		return err
	}
	if !stroops.IsInt64() {
		return fmt.Errorf("%s is more XLM than exists", text)
	}
	*x = xlm(stroops.Int64())
	return nil
}
