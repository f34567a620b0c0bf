package embedded

import (
	"os"
	"path/filepath"
	"testing"
)

func TestScratchServersLeaveNothing(t *testing.T) {
	t.Parallel()
	// What a killed process leaves: a folder that nobody holds, and its socket's.
	dir, err := os.MkdirTemp("", scratchPrefix)
	if err != nil {
		t.Fatal(err)
	}
	killed, err := openCluster(t.Context(), dir, Throwaway)
	if err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(dir, ownerLock), nil, 0o600); err != nil {
		t.Fatal(err)
	}

	server, err := Scratch(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	sweep()
	if _, err := os.Stat(server.cluster.socketPath()); err != nil {
		t.Errorf("a running server was swept away: %v", err)
	}
	server.Close()
	for _, path := range []string{dir, killed.socketPath(), server.Dir(), server.cluster.socketPath()} {
		if _, err := os.Stat(path); err == nil {
			t.Errorf("%s is still there", path)
		}
	}
}
