// Package journal saves unfinished work in files, so that a later process can resume it.
//
// Each piece of work has one file, which is locked while a process works on it. Each save
// appends a line of JSON, so a torn write leaves the one before it whole.
package journal

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/internal/platform/privatefile"
)

// An Entry is the file of one piece of work. It is created by the first Save.
type Entry struct {
	Path string
	// SavedAt is when the work was last saved before it was resumed. It is zero for new work.
	SavedAt time.Time
	file    *os.File
}

// Resume locks a file whose name has this prefix and that nobody is working on, and returns
// what was last saved in it. If there is no such file, the entry is nil.
func Resume(dir, prefix string) (*Entry, jsontext.Value, error) {
	files, err := os.ReadDir(dir)
	if err != nil && !os.IsNotExist(err) {
		return nil, nil, err
	}
	for _, found := range files {
		if !strings.HasPrefix(found.Name(), prefix) {
			continue
		}
		e := &Entry{Path: filepath.Join(dir, found.Name())}
		saved, err := e.load()
		if saved != nil {
			return e, saved, nil
		}
		if e.Close(); err != nil && !os.IsNotExist(err) {
			return nil, nil, err
		}
	}
	return nil, nil, nil
}

// load returns nil if the file is locked, or holds no whole line.
func (e *Entry) load() (saved jsontext.Value, err error) {
	if e.file, err = os.OpenFile(e.Path, os.O_RDWR|os.O_APPEND, 0); err != nil {
		return nil, err
	}
	if locked := syscall.Flock(int(e.file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil; !locked {
		return nil, nil
	}
	// The process that held the lock may have finished and removed the file since it was opened.
	info, err := os.Stat(e.Path)
	if err != nil {
		return nil, err
	}
	e.SavedAt = info.ModTime()
	text, err := io.ReadAll(e.file)
	if err != nil {
		return nil, err
	}
	for line := range bytes.Lines(text) {
		if jsontext.Value(line).IsValid(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)) {
			saved = line
		}
	}
	return saved, nil
}

// Save returns once a line of JSON is on disk.
func (e *Entry) Save(line []byte) (err error) {
	dir := filepath.Dir(e.Path)
	if e.file == nil {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		if e.file, err = os.OpenFile(e.Path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err != nil {
			return err
		}
		if err := syscall.Flock(int(e.file.Fd()), syscall.LOCK_EX); err != nil {
			return err
		}
	}
	if _, err := fmt.Fprintf(e.file, "\n%s\n", line); err != nil {
		return err
	}
	if err := e.file.Sync(); err != nil {
		return err
	}
	return privatefile.SyncDir(dir)
}

// Remove deletes the file of work that is finished.
func (e *Entry) Remove() error {
	if e.file == nil {
		return nil
	}
	return os.Remove(e.Path)
}

// Close unlocks the file.
func (e *Entry) Close() {
	if e.file != nil {
		_ = e.file.Close() // Every write has been synced.
	}
}
