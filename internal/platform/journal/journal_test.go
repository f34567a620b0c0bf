package journal

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestWorkIsResumedByOneProcessFromItsLastWholeLine(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "calls")
	expect := func(prefix, want string) *Entry {
		t.Helper()
		entry, saved, err := Resume(dir, prefix)
		if err != nil || strings.TrimSpace(string(saved)) != want || (entry == nil) != (want == "") {
			t.Fatalf("got %q, %v, want %q", saved, err, want)
		}
		return entry
	}
	save := func(entry *Entry, lines ...string) {
		t.Helper()
		for _, line := range lines {
			if err := entry.Save([]byte(line)); err != nil {
				t.Fatal(err)
			}
		}
	}
	expect("a-", "")

	first := &Entry{Path: filepath.Join(dir, "a-1")}
	save(first, `{"n":1}`, `{"n":2}`, `{"n":`)
	expect("a-", "") // It is locked.
	first.Close()
	expect("b-", "")

	savedAt := time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)
	if err := os.Chtimes(first.Path, savedAt, savedAt); err != nil {
		t.Fatal(err)
	}
	second := expect("a-", `{"n":2}`)
	if !second.SavedAt.Equal(savedAt) {
		t.Errorf("it was saved at %v, want %v", second.SavedAt, savedAt)
	}
	expect("a-", "")
	save(second, `{"n":3}`)
	second.Close()

	third := expect("a-", `{"n":3}`)
	if err := third.Remove(); err != nil {
		t.Fatal(err)
	}
	third.Close()
	expect("a-", "")
}
