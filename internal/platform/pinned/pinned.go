// Package pinned fetches files whose bytes are known in advance, so that no
// mirror or network has to be trusted.
package pinned

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"time"
)

// timeout lets the largest file arrive at 300 kbit/s.
const timeout = 30 * time.Minute

// A File is known by its length and its hash, in hexadecimal.
type File struct {
	Size   int64
	SHA256 string
}

// Check returns an error unless path holds the file. A missing one is fs.ErrNotExist.
func (f File) Check(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return f.match(file)
}

// Download saves the file at path. It gets that name only once it is whole and
// right, so processes can share a folder and a crash leaves nothing that looks finished.
func (f File) Download(ctx context.Context, url, path string) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered HTTP %d", request.URL.Host, response.StatusCode)
	}
	return f.save(io.LimitReader(response.Body, f.Size), path)
}

func (f File) save(body io.Reader, path string) error {
	dir, pattern := filepath.Dir(path), filepath.Base(path)+".*.partial"
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	removeAbandoned(dir, pattern)
	partial, err := os.CreateTemp(dir, pattern)
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(partial.Name()) }()
	// Anyone may read it: an image is often built as one user and run as another.
	if err := errors.Join(f.match(io.TeeReader(body, partial)), partial.Chmod(0o644), partial.Sync(), partial.Close()); err != nil {
		return err
	}
	return os.Rename(partial.Name(), path)
}

func (f File) match(content io.Reader) error {
	hash := sha256.New()
	if _, err := io.Copy(hash, content); err != nil {
		return err
	}
	if digest := hex.EncodeToString(hash.Sum(nil)); digest != f.SHA256 {
		return fmt.Errorf("its SHA-256 is %s, not the pinned %s", digest, f.SHA256)
	}
	return nil
}

// removeAbandoned clears what killed processes left. A failure costs only disk space.
func removeAbandoned(dir, pattern string) {
	names, _ := fs.Glob(os.DirFS(dir), pattern)
	for _, name := range names {
		path := filepath.Join(dir, name)
		if info, err := os.Stat(path); err == nil && time.Since(info.ModTime()) > timeout {
			_ = os.Remove(path)
		}
	}
}
