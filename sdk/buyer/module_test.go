//go:build slow

package buyer_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const program = `package main

import (
	"net/http"

	"github.com/souk402/souk/sdk/bazaar"
	"github.com/souk402/souk/sdk/buyer"
)

func main() {
	_ = bazaar.Client{HTTP: &http.Client{Transport: &buyer.Buyer{Listed: bazaar.Item{}.Accepts}}}
}
`

func TestAnotherModuleBuildsWithoutTheServersLibraries(t *testing.T) {
	t.Parallel()
	root, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	sums, err := os.ReadFile(filepath.Join(root, "go.sum"))
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	for name, content := range map[string]string{"main.go": program, "go.sum": string(sums), "go.mod": "module example.com/agent\n"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	run := func(dir string, args ...string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOFLAGS=-mod=mod", "GOPROXY=off", "GOWORK=off")
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("go %s: %v\n%s", args[0], err, out)
		}
		return strings.TrimSpace(string(out))
	}
	const souk = "github.com/souk402/souk"
	run(dir, "mod", "edit", "-go", run(root, "list", "-mod=readonly", "-m", "-f", "{{.GoVersion}}"), "-require", souk+"@v0.0.0", "-replace", souk+"="+root)
	run(dir, "build", "-o", os.DevNull, ".")

	compiled := run(dir, "list", "-deps", ".")
	if !strings.Contains(compiled, souk+"/sdk/buyer") {
		t.Fatalf("the packages are %s", compiled)
	}
	for _, library := range []string{"github.com/gin-gonic/", "github.com/jackc/", "github.com/riverqueue/", souk + "/internal/"} {
		if strings.Contains(compiled, library) {
			t.Errorf("the program compiles %s", library)
		}
	}
}
