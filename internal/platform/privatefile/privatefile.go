// Package privatefile writes files that only their owner can read, and that a crash cannot leave half written.
package privatefile

import (
	"errors"
	"os"
	"path/filepath"
)

// Create writes a new file. If the path exists it changes nothing, and returns an error that is [os.ErrExist].
func Create(path string, content []byte) error { return write(path, content, os.Link) }

// Replace writes a file, in place of any that is there.
func Replace(path string, content []byte) error { return write(path, content, os.Rename) }

func write(path string, content []byte, publish func(from, to string) error) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(dir, ".draft-*")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(content)
	if err = errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := publish(draft.Name(), path); err != nil {
		return err
	}
	return SyncDir(dir)
}

// SyncDir makes the names of a folder's files survive a power failure.
func SyncDir(dir string) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	return folder.Sync()
}
