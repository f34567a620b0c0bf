package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/souk402/souk/internal/cli"
)

var update = flag.Bool("update", false, "rewrite docs/settings.md")

const settingsIntro = `# Settings

<!-- Written by: go test ./cmd/souk -update -->

Each setting is an environment variable and a flag, which ` + "`souk COMMAND --help`" + ` shows. The flag wins, a blank variable
is unset, and quotes around a value are dropped. A bad value stops the command with status 78 and one sentence that names the setting.

A setting marked † can come from a file: set ` + "`NAME_FILE=PATH`, or pass `--name=@PATH`" + `. A Stellar secret key is refused on the
command line, where other users can see it.
`

func TestSettingsPageMatchesTheCode(t *testing.T) {
	parser, err := cli.NewParser(new(commands))
	if err != nil {
		t.Fatal(err)
	}
	var titles []string
	rows, seen := map[string]string{}, map[string]bool{}
	// serve goes first and the gateway last, so that a setting is described where most people meet it.
	leaves := parser.Model.Leaves(true)
	serve := slices.IndexFunc(leaves, func(command *kong.Node) bool { return command.Name == "serve" })
	search := slices.IndexFunc(leaves, func(command *kong.Node) bool { return command.Name == "search" })
	for _, command := range slices.Concat(leaves[serve:serve+1], leaves[search:], leaves[:search]) {
		for _, setting := range slices.Concat(command.AllFlags(true)...) {
			if len(setting.Envs) == 0 || seen[setting.Envs[0]] {
				continue
			}
			seen[setting.Envs[0]] = true
			title := "Other commands"
			if command.Name == "serve" {
				title = setting.Group.Title
			}
			if rows[title] == "" {
				titles = append(titles, title)
			}
			rows[title] += settingRow(setting)
		}
	}
	var page strings.Builder
	page.WriteString(settingsIntro)
	for _, title := range titles {
		fmt.Fprintf(&page, "\n## %s\n\n| Name | Default | Meaning |\n|-|-|-|\n%s", title, rows[title])
	}

	const path = "../../docs/settings.md"
	if *update {
		if err := os.WriteFile(path, []byte(page.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if written, _ := os.ReadFile(path); string(written) != page.String() {
		t.Error("docs/settings.md is out of date; run: go test ./cmd/souk -update")
	}
}

func settingRow(setting *kong.Flag) string {
	name, value := "`"+setting.Envs[0]+"`", ""
	if setting.Target.Type().Name() == "Secret" {
		name += " †"
	}
	if setting.Default != "" {
		value = "`" + setting.Default + "`"
	}
	return fmt.Sprintf("| %s | %s | %s |\n", name, value, setting.Help)
}

// A misspelt variable is silently ignored, so nothing else would notice one.
func TestDeploymentsAndTheirManualNameRealSettings(t *testing.T) {
	settings, err := os.ReadFile("../../docs/settings.md")
	if err != nil {
		t.Fatal(err)
	}
	foreign := []string{"CGO_ENABLED", "XDG_CACHE_HOME", "POSTGRES_USER", "POSTGRES_PASSWORD", "AF_INET", "AF_UNIX"}
	for _, path := range []string{"deploy/Dockerfile", "deploy/compose.yaml", "deploy/kubernetes.yaml", "deploy/souk.service", "docs/operating.md", "docs/api-keys.md"} {
		text, err := os.ReadFile("../../" + path)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range regexp.MustCompile(`\b[A-Z]+(_[A-Z]+)+\b`).FindAllString(string(text), -1) {
			if !slices.Contains(foreign, name) && !strings.Contains(string(settings), "`"+strings.TrimSuffix(name, "_FILE")+"`") {
				t.Errorf("%s names %s, which is not a setting", path, name)
			}
		}
	}
}

func TestAStoppingReplicaHasTimeToAnswerEverySettlement(t *testing.T) {
	number := func(path, pattern string) int {
		text, err := os.ReadFile("../../" + path)
		match := regexp.MustCompile(pattern).FindSubmatch(text)
		if match == nil {
			t.Fatalf("%s does not match %s (%v)", path, pattern, err)
		}
		n, _ := strconv.Atoi(string(match[1]))
		return n
	}
	settle := number("docs/settings.md", "`SETTLE_TIMEOUT_SECONDS` \\| `(\\d+)`")
	grace := number("docs/settings.md", "`SHUTDOWN_GRACE_MS` \\| `(\\d+)`") / 1000
	if grace <= settle {
		t.Errorf("requests get %d s to finish, and /settle can take %d s", grace, settle)
	}
	for path, pattern := range map[string]string{
		"deploy/compose.yaml": `stop_grace_period: (\d+)s`, "deploy/kubernetes.yaml": `terminationGracePeriodSeconds: (\d+)`, "deploy/souk.service": `TimeoutStopSec=(\d+)`,
	} {
		if kill := number(path, pattern); kill <= grace {
			t.Errorf("%s kills a replica after %d s, and its requests have %d s", path, kill, grace)
		}
	}
}
