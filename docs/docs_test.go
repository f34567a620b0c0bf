package docs

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// read returns the files of the repository that match, by path. Tests and what they install are left out.
func read(t *testing.T, suffix string) map[string]string {
	t.Helper()
	files := map[string]string{}
	err := filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (entry.Name() == "test" || entry.Name() == ".git" || entry.Name() == "node_modules"):
			return fs.SkipDir
		case strings.HasSuffix(path, suffix) && !strings.HasSuffix(path, "_test.go"):
			data, err := os.ReadFile(path)
			files[path] = string(data)
			return err
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

// found returns the first group of every match in the files.
func found(t *testing.T, files map[string]string, pattern string) map[string]bool {
	t.Helper()
	expression, values := regexp.MustCompile(pattern), map[string]bool{}
	for _, text := range files {
		for _, match := range expression.FindAllStringSubmatch(text, -1) {
			values[match[1]] = true
		}
	}
	if len(values) == 0 {
		t.Fatalf("nothing matches %s", pattern)
	}
	return values
}

func TestEveryCodeAndMetricIsInTheManual(t *testing.T) {
	source, manual := read(t, ".go"), found(t, read(t, ".md"), "`(\\w+)`")
	for _, pattern := range []string{`(?m)^\s*(?:const )?Code[A-Z]\w*(?:\s+\w+)?\s*= "(\w+)"`, `Name:\s+"(souk_\w+)"`} {
		for name := range found(t, source, pattern) {
			if !manual[name] {
				t.Errorf("the manual does not mention `%s`", name)
			}
		}
	}
}

func TestAlertsUseRealMetrics(t *testing.T) {
	metrics := found(t, read(t, ".go"), `Name:\s+"(souk_\w+)"`)
	for name := range found(t, read(t, "alerts.yaml"), `(souk_\w+?)(?:_count|_bucket)?\b`) {
		if !metrics[name] {
			t.Errorf("there is no metric %s", name)
		}
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	link := regexp.MustCompile(`\]\(([^):#]*)#?([^):]*)\)`)
	pages := read(t, ".md")
	for path, text := range pages {
		for _, match := range link.FindAllStringSubmatch(text, -1) {
			target := path
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(path), match[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", path, err)
			} else if match[2] != "" && !hasHeading(pages[target], match[2]) {
				t.Errorf("%s: %s has no heading for #%s", path, target, match[2])
			}
		}
	}
}

var notInAnchor = regexp.MustCompile(`[^\w -]`)

// hasHeading spells each heading's anchor as GitHub does.
func hasHeading(page, anchor string) bool {
	for line := range strings.Lines(page) {
		words := strings.Fields(notInAnchor.ReplaceAllString(strings.ToLower(line), ""))
		if strings.HasPrefix(line, "#") && strings.Join(words, "-") == anchor {
			return true
		}
	}
	return false
}

func TestOpenAPIReferencesResolve(t *testing.T) {
	var document struct {
		Components map[string]map[string]jsontext.Value `json:"components"`
	}
	if err := json.Unmarshal(OpenAPI(), &document); err != nil {
		t.Fatal(err)
	}
	for reference := range found(t, map[string]string{"": string(OpenAPI())}, `"#/components/([^"]+)"`) {
		if path := strings.Split(reference, "/"); document.Components[path[0]][path[1]] == nil {
			t.Errorf("%s is not defined", reference)
		}
	}
}

func TestFragmentsMayShareAPathButNotAnOperation(t *testing.T) {
	fragments := fstest.MapFS{
		"openapi/a.json": {Data: []byte(`{"paths":{"/x":{"get":{}}}}`)},
		"openapi/b.json": {Data: []byte(`{"paths":{"/x":{"post":{}}}}`)},
	}
	if got, err := merge(fragments); err != nil || string(got) != `{"paths":{"/x":{"get":{},"post":{}}}}` {
		t.Errorf("got %s (%v)", got, err)
	}
	fragments["openapi/c.json"] = fragments["openapi/a.json"]
	if _, err := merge(fragments); err == nil {
		t.Error("merged one operation twice")
	}
}
