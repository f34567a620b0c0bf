package harness

import (
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/docs"
	"github.com/souk402/souk/internal/platform/sharedtest"
)

// RequireTimings panics unless each route, command and River job that falls to a benchmark is among the
// cases it timed. Every one falls to "prepaid", "gateway" or "interfaces", so a new one cannot go untimed.
//
// A case's name starts like "GET /settlements/abc", "souk keys create" or "job catalog_sweep".
func RequireTimings(benchmark string, cases []string) {
	all := slices.Concat(routes(), commands(), jobKinds())
	own := slices.DeleteFunc(all, func(name string) bool { return benchmarkOf(name) != benchmark })
	if len(own) == 0 {
		panic("nothing falls to the benchmark " + benchmark)
	}
	if missing := Untimed(own, cases); len(missing) > 0 {
		panic("no case times " + strings.Join(missing, ", "))
	}
}

// Untimed returns the interfaces with which no case's name starts. A {parameter} stands for any path segment.
func Untimed(interfaces, cases []string) []string {
	parameter := regexp.MustCompile(`\\\{\w+\\\}`)
	return slices.DeleteFunc(slices.Clone(interfaces), func(name string) bool {
		pattern := parameter.ReplaceAllString(regexp.QuoteMeta(name), `[^/ ?]+`)
		return slices.ContainsFunc(cases, regexp.MustCompile("^`?"+pattern+"($|[ ,?`])").MatchString)
	})
}

func benchmarkOf(name string) string {
	switch {
	case regexp.MustCompile(`prepaid|a2a| /api/|registry-card|^GET /verify$`).MatchString(name):
		return "prepaid"
	case strings.Contains(name, "gateway"):
		return "gateway"
	default:
		return "interfaces"
	}
}

func routes() (names []string) {
	var document struct {
		Paths map[string]map[string]any `json:"paths"`
	}
	Check(json.Unmarshal(docs.OpenAPI(), &document))
	for path, operations := range document.Paths {
		for method := range operations {
			names = append(names, strings.ToUpper(method)+" "+path)
		}
	}
	return names
}

// commands reads the help of a group of commands, or of souk itself.
func commands(group ...string) (names []string) {
	help := Run(nil, append(group, "--help")...)
	if !strings.Contains(help, " <command>") {
		return []string{"souk " + strings.Join(group, " ")}
	}
	entry := regexp.MustCompile(`(?m)^  (` + strings.Join(append(group, `[a-z][\w-]*`), " ") + `)  `)
	for _, match := range entry.FindAllStringSubmatch(help, -1) {
		names = append(names, commands(strings.Fields(match[1])...)...)
	}
	return names
}

// jobKinds reads the source, since River does not tell which kinds it has workers for.
func jobKinds() (names []string) {
	declaration := regexp.MustCompile(`(?:Kind\(\) string \{ return|plan\.Every\([^"\n]+) "(\w+)"`)
	tree := os.DirFS(sharedtest.Root())
	Check(fs.WalkDir(tree, ".", func(path string, _ fs.DirEntry, err error) error {
		if path == "test" {
			return fs.SkipDir
		}
		if strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
			for _, match := range declaration.FindAllSubmatch(Must(fs.ReadFile(tree, path)), -1) {
				names = append(names, "job "+string(match[1]))
			}
		}
		return err
	}))
	return names
}
