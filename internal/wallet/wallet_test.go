package wallet

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stellar/go-stellar-sdk/keypair"
)

func TestTheKeyIsPrivateAndNeverReplaced(t *testing.T) {
	dir := t.TempDir()
	w := At(dir)
	if _, err := w.Key(); !errors.Is(err, ErrNoKey) {
		t.Fatalf("before there is one: got %v", err)
	}
	created := make(chan string, 8)
	var racing sync.WaitGroup
	for range cap(created) {
		racing.Go(func() {
			if key := keypair.MustRandom(); At(dir).Create(key) == nil {
				created <- key.Seed()
			}
		})
	}
	racing.Wait()
	if key, err := w.Key(); err != nil || len(created) != 1 || key.Seed() != <-created {
		t.Fatalf("the key is not that of the one Create that succeeded: %v", err)
	}
	for path, want := range map[string]os.FileMode{w.KeyFile(): 0o600, w.dir: 0o700} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: got %v, %v", path, info, err)
		}
	}
	if files, _ := filepath.Glob(filepath.Join(w.dir, "*")); len(files) != 1 {
		t.Errorf("a copy of a key is left among %q", files)
	}

	writeFile(t, w.KeyFile(), "damaged")
	if _, err := w.Key(); err == nil || errors.Is(err, ErrNoKey) || w.Create(keypair.MustRandom()) == nil {
		t.Errorf("a damaged key passes for none: %v", err)
	}
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
		t.Fatal(err)
	}
}
