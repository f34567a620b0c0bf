package cli

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/internal/app"
	"github.com/souk402/souk/internal/platform/setting"
)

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
		return nil, setting.Errorf(match[2], "%s", match[1])
	}
	if failure, ok := errors.AsType[*kong.ParseError](err); ok && failure.Context != nil {
		err = explainUsage(failure)
	}
	return nil, setting.Error{Err: err}
}

// explainUsage adds the variable behind a refused flag, or else where to find help.
func explainUsage(failure *kong.ParseError) error {
	for _, flag := range failure.Context.Flags() {
		if len(flag.Envs) > 0 && strings.HasPrefix(failure.Error(), "--"+flag.Name+" ") {
			return fmt.Errorf("%s or %w", flag.Envs[0], failure)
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
		kong.PostBuild(func(parser *kong.Kong) error {
			return setDefaults(parser.Model.Node, facilitator.SettingDefaults(app.Schemes))
		}),
		kong.Vars{"version": app.Version(), "testnet_rpc": "https://soroban-testnet.stellar.org"},
	)
}

// setDefaults gives flags, by the name of their variable, the defaults that are stated in code and not in a tag.
func setDefaults(model *kong.Node, defaults map[string]string) error {
	return kong.Visit(model, func(node kong.Visitable, next kong.Next) error {
		if value, ok := node.(*kong.Value); ok && len(value.Tag.Envs) > 0 && defaults[value.Tag.Envs[0]] != "" {
			value.Default, value.HasDefault = defaults[value.Tag.Envs[0]], true
		}
		return next(nil)
	})
}

// prepareEnvironment tidies each variable, treats a blank one as unset, and lets NAME_FILE stand for a secret NAME.
func prepareEnvironment(model *kong.Node) error {
	return kong.Visit(model, func(node kong.Visitable, next kong.Next) error {
		value, ok := node.(*kong.Value)
		if !ok {
			return next(nil)
		}
		for _, name := range value.Tag.Envs {
			text := setting.Unquote(os.Getenv(name))
			if value.IsSlice() {
				text = strings.Join(setting.List(text), ",")
			}
			if path := setting.Unquote(os.Getenv(name + "_FILE")); path != "" && value.Target.Type() == reflect.TypeFor[setting.Secret]() {
				if text != "" && text != "@"+path {
					return setting.Errorf(name, "set it or %s_FILE, not both", name)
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
