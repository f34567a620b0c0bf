package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"github.com/souk402/souk/internal/platform/sharedtest"
)

// release is the commit whose data every later version must open.
const release = "993e12d0b9048feafc72b086309ca9709497f4ef"

// ReleasedSouk is Souk for the first release's binary, which is built from the repository's history.
func ReleasedSouk(env Env, args ...string) *exec.Cmd {
	cmd := exec.Command(releasedBinary(), args...)
	cmd.Env = env.List()
	return cmd
}

var releasedBinary = sync.OnceValue(func() string {
	path := filepath.Join(cacheDir(), "souk-"+release)
	if _, err := os.Stat(path); err == nil {
		return path
	}
	Check(os.MkdirAll(cacheDir(), 0o700))
	source := Must(os.MkdirTemp(cacheDir(), "release-"))
	defer os.RemoveAll(source)
	for _, args := range [][]string{
		{"git", "-C", sharedtest.Root(), "archive", "--output", filepath.Join(source, "source.tar"), release},
		{"tar", "-xf", "source.tar"},
		{"go", "build", "-buildvcs=false", "-ldflags=-w", "-o", "souk", "./cmd/souk"},
	} {
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Dir = source
		if output, err := cmd.CombinedOutput(); err != nil {
			panic(fmt.Sprintf("build the released souk, which needs a clone with its full history: %v\n%s", err, output))
		}
	}
	Check(os.Rename(filepath.Join(source, "souk"), path))
	return path
})
