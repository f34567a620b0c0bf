package audit

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/renameio/v2"

	"github.com/souk402/souk/bazaar/logformat"
)

// maxCheckpoints bounds the older checkpoints kept. They matter after a
// declared restore, which leaves the latest one nothing to be proved against.
const maxCheckpoints = 64

// Memory is what an auditor has seen of one service.
type Memory struct {
	Key         string           `json:"key"`
	Checkpoints []seenCheckpoint `json:"checkpoints"`
	// Epochs holds the leaf hashes of the declarations seen.
	Epochs []logformat.Hash `json:"epochs"`
	// Listings holds the latest version seen of each listing audited by id. A
	// checkpoint alone would not show that a service has stopped serving it.
	Listings map[string]seenVersion `json:"listings"`
}

type seenCheckpoint struct {
	logformat.Checkpoint
	Signed string `json:"signed"`
}

type seenVersion struct {
	Version int   `json:"version"`
	Index   int64 `json:"index"`
}

// MemoryFile names the file in dir that holds the memory of a service.
func MemoryFile(dir, serviceURL string) string {
	return filepath.Join(dir, url.QueryEscape(strings.ToLower(strings.TrimRight(serviceURL, "/")))+".json")
}

// LoadMemory reads a file that Save wrote. No file is an empty memory; a
// damaged one is an error, since forgetting would hide a rewrite.
func LoadMemory(path string) (*Memory, error) {
	var m Memory
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return &m, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &m, json.RejectUnknownMembers(true))
	}
	if err != nil {
		return nil, fmt.Errorf("read what earlier audits saw from %s (delete it to start afresh): %w", path, err)
	}
	return &m, nil
}

// Save replaces the file whole, so that a crash leaves the old memory or the new.
func (m *Memory) Save(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	data, err := json.Marshal(m, json.Deterministic(true), jsontext.Multiline(true))
	if err != nil {
		return err
	}
	return renameio.WriteFile(path, data, 0o600)
}

func (m *Memory) clone() Memory {
	clone := Memory{Key: m.Key, Checkpoints: slices.Clone(m.Checkpoints), Epochs: slices.Clone(m.Epochs), Listings: map[string]seenVersion{}}
	maps.Copy(clone.Listings, m.Listings)
	return clone
}

func (m *Memory) latest() (seenCheckpoint, bool) {
	if len(m.Checkpoints) == 0 {
		return seenCheckpoint{}, false
	}
	return m.Checkpoints[len(m.Checkpoints)-1], true
}

func (m *Memory) remember(c seenCheckpoint) {
	if last, _ := m.latest(); last == c {
		return
	}
	if len(m.Checkpoints) >= maxCheckpoints {
		// Dropping every other one keeps some of every age.
		for i := range maxCheckpoints / 2 {
			m.Checkpoints[i] = m.Checkpoints[2*i+1]
		}
		m.Checkpoints = m.Checkpoints[:maxCheckpoints/2]
	}
	m.Checkpoints = append(m.Checkpoints, c)
}

// forgetAfter drops all that was seen beyond the first kept entries.
func (m *Memory) forgetAfter(kept int64) {
	m.Checkpoints = slices.DeleteFunc(m.Checkpoints, func(c seenCheckpoint) bool { return c.Size > kept })
	maps.DeleteFunc(m.Listings, func(_ string, v seenVersion) bool { return v.Index >= kept })
}
