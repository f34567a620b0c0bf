// Package sharedtest finds the repository, and the outside data kept beside it.
package sharedtest

import (
	"os"
	"path/filepath"
	"testing"
)

// Root returns the top of the repository that holds the working directory.
func Root() string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return dir
}

// Path returns a path under ../shared. If it is absent, the test is skipped. Where the variable CI
// is set the test fails instead, since that data is the only evidence from a real network.
func Path(t testing.TB, name string) string {
	t.Helper()
	path := filepath.Join(Root(), "..", "shared", name)
	if _, err := os.Stat(path); err != nil {
		stop := t.Skipf
		if os.Getenv("CI") != "" {
			stop = t.Fatalf
		}
		stop("needs ../shared/%s, outside data that is not part of the repository", name)
	}
	return path
}
