package embedded

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

const scratchPrefix = "souk-scratch-"

// Scratch embeds a throwaway server in a temporary folder. Close removes the
// folder or, should this process be killed, the next one to embed a server does.
func Scratch(ctx context.Context) (server *Server, _ error) {
	dir, err := os.MkdirTemp("", scratchPrefix)
	if err != nil {
		return nil, err
	}
	held, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	remove := func() {
		_ = os.RemoveAll(dir)
		held.Close()
	}
	if err = lock(ctx, held, func() {}); err == nil {
		err = os.WriteFile(filepath.Join(dir, ownerLock), nil, 0o600)
	}
	if err == nil {
		server, err = Start(ctx, dir, Throwaway)
	}
	if err != nil {
		remove()
		return nil, err
	}
	server.removeData = remove
	return server, nil
}

// sweep removes the scratch folders that nobody holds, and the socket folders of data that is gone.
func sweep() {
	// A folder gets this file only once it is held.
	marks, _ := filepath.Glob(filepath.Join(os.TempDir(), scratchPrefix+"*", ownerLock))
	for _, mark := range marks {
		if dir, err := os.Open(filepath.Dir(mark)); err == nil {
			if syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
				_ = os.RemoveAll(dir.Name())
			}
			dir.Close()
		}
	}
	links, _ := filepath.Glob(filepath.Join(socketPrefix+"*", dataLink))
	for _, link := range links {
		target, err := os.Readlink(link)
		if _, gone := os.Stat(target); err == nil && errors.Is(gone, fs.ErrNotExist) {
			_ = os.RemoveAll(filepath.Dir(link))
		}
	}
}
