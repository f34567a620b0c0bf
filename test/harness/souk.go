package harness

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/souk402/souk/internal/platform/sharedtest"
)

// Env is a process's settings.
type Env map[string]string

// With returns the settings with others laid over them.
func (e Env) With(others Env) Env {
	merged := Env{}
	maps.Copy(merged, e)
	maps.Copy(merged, others)
	return merged
}

// List returns the whole environment of a process with these settings. It holds
// nothing of the developer's own, and nothing in it leads off this machine.
func (e Env) List() []string {
	base := Env{
		"PATH": os.Getenv("PATH"), "HOME": os.Getenv("HOME"),
		"TESTNET_RPC_URL": "http://127.0.0.1:1", "SEARCH_EMBEDDINGS": "false",
	}
	if e["HOME"] == "" {
		// Whatever has no DATA_DIR stays out of the developer's own data.
		base["XDG_DATA_HOME"] = filepath.Join(cacheDir(), "data")
	}
	var list []string
	for name, value := range base.With(e) {
		list = append(list, name+"="+value)
	}
	return list
}

// cacheDir is this checkout's own folder in the user's cache.
func cacheDir() string {
	digest := sha256.Sum256([]byte(sharedtest.Root()))
	return filepath.Join(Must(os.UserCacheDir()), "souk", fmt.Sprintf("test-%x", digest[:4]))
}

// Binary builds souk, once, and returns its path. It panics if the build fails.
var Binary = sync.OnceValue(func() string {
	root := sharedtest.Root()
	// Reading the folders tells go test's cache that results depend on every source.
	Check(filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && (strings.HasPrefix(entry.Name(), ".") || entry.Name() == "test" || entry.Name() == "node_modules") && entry.IsDir() {
			return fs.SkipDir
		}
		return err
	}))
	// With a fixed path, the binary is linked once for all test packages. The lock keeps two from linking it at once.
	dir := cacheDir()
	Check(os.MkdirAll(dir, 0o700))
	lock := Must(os.Open(dir))
	defer lock.Close()
	Check(syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	path := filepath.Join(dir, "souk")
	cmd := exec.Command("go", "build", "-ldflags=-w", "-o", path, "./cmd/souk")
	cmd.Dir = root
	Must(outputOf(cmd))
	return path
})

// Souk returns the command that runs souk with these settings and arguments.
func Souk(env Env, args ...string) *exec.Cmd {
	cmd := exec.Command(Binary(), args...)
	cmd.Env = env.List()
	return cmd
}

// Run runs souk to its end and returns its standard output. It panics unless souk succeeds.
func Run(env Env, args ...string) string {
	return strings.TrimSpace(string(Must(outputOf(Souk(env, args...)))))
}

// A Server is a process that answers HTTP.
type Server struct {
	*Process
	URL string
}

// Serve starts souk serve and waits until it is ready. The settings must give
// DATABASE_URL or DATA_DIR; PORT is a free one unless they give it.
func Serve(env Env) (*Server, error) {
	if env["DATABASE_URL"] == "" && env["DATA_DIR"] == "" {
		return nil, fmt.Errorf("give DATABASE_URL or DATA_DIR, or souk would use the developer's own data")
	}
	env = Env{"PORT": FreePort()}.With(env)
	return StartServer(Souk(env, "serve"), env["PORT"], "/ready")
}

// StartServer runs cmd and waits until the path answers 200 on the loopback port.
func StartServer(cmd *exec.Cmd, port, path string) (*Server, error) {
	process, err := Start(cmd)
	if err != nil {
		return nil, err
	}
	server := &Server{Process: process, URL: "http://127.0.0.1:" + port}
	if err := process.awaitOK(server.URL + path); err != nil {
		process.Kill()
		return nil, err
	}
	return server, nil
}

// Node returns the command that runs a script, given by its path under test/.
func Node(env Env, script string, args ...string) *exec.Cmd {
	cmd := exec.Command("node", append([]string{filepath.Join(sharedtest.Root(), "test", script)}, args...)...)
	cmd.Env = env.List()
	return cmd
}
