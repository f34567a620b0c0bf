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

// Path returns a path under ../shared, and skips the test when it is absent.
func Path(t testing.TB, name string) string {
	t.Helper()
	path := filepath.Join(Root(), "..", "shared", name)
	if _, err := os.Stat(path); err != nil {
		t.Skipf("needs ../shared/%s, outside data that is not part of the repository", name)
	}
	return path
}
