package jobclient

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/x402"
)

// A record is what must survive a crash for a job to be paid only once.
type record struct {
	jobapi.Ticket
	Payment *buyer.Payment `json:"payment,omitzero"`
	Price   string         `json:"price,omitempty"`
}

// An entry is one job's file in the journal, locked for as long as it is open.
// Each save appends a line, so a torn write leaves the one before it whole.
type entry struct {
	record
	file *os.File
}

// requestName returns the prefix of the journal's file names for one URL and input.
func requestName(createURL string, binding []byte) string {
	sum := sha256.Sum256(append([]byte(createURL), binding...))
	return fmt.Sprintf("%x-", sum[:16])
}

// findInterrupted returns the entry of a job for this request that no running process has locked, or nil.
func findInterrupted(dir, request string) (*entry, error) {
	files, err := os.ReadDir(dir)
	if err != nil && !os.IsNotExist(err) {
		return nil, err
	}
	for _, found := range files {
		if !strings.HasPrefix(found.Name(), request) {
			continue
		}
		file, err := os.OpenFile(filepath.Join(dir, found.Name()), os.O_RDWR|os.O_APPEND, 0)
		if os.IsNotExist(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		e := &entry{file: file}
		if syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
			if err = e.load(); err == nil && e.Payment != nil {
				return e, nil
			}
		}
		e.close()
		if err != nil && !os.IsNotExist(err) {
			return nil, err
		}
	}
	return nil, nil
}

func (e *entry) load() error {
	// The process that held the lock may have finished the job and removed the file since it was opened.
	if _, err := os.Stat(e.file.Name()); err != nil {
		return err
	}
	text, err := io.ReadAll(e.file)
	for line := range bytes.Lines(text) {
		var saved record
		if json.Unmarshal(line, &saved, x402.Lenient) == nil {
			e.record = saved
		}
	}
	return err
}

// save returns once the record is on disk.
func (e *entry) save(dir, request string) error {
	line, err := json.Marshal(e.record, x402.Lenient) // a payment echoes the seller's JSON as it was written
	if err != nil {
		return err
	}
	if e.file == nil {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		if e.file, err = os.OpenFile(filepath.Join(dir, request+e.ID), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err != nil {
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
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	return folder.Sync()
}

func (e *entry) remove() error {
	if e.file == nil {
		return nil
	}
	return os.Remove(e.file.Name())
}

func (e *entry) close() {
	if e.file != nil {
		_ = e.file.Close() // every write has been synced
	}
}
