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

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/internal/platform/privatefile"
)

// maxCheckpoints bounds the older checkpoints kept. After a declared restore the latest
// checkpoint is no longer part of the log, so consistency is proved from an older one.
const maxCheckpoints = 64

// State is what an auditor has seen of one service.
type State struct {
	Key         string           `json:"key"`
	Checkpoints []seenCheckpoint `json:"checkpoints"`
	// Epochs holds the leaf hashes of the declarations seen.
	Epochs []logformat.Hash `json:"epochs"`
	// Listings holds the latest version seen of each listing audited by id. A
	// checkpoint alone would not show that a service has stopped serving it.
	Listings map[string]seenVersion `json:"listings"`
	// Read is how many entries an audit of the whole log, or a watcher, has dealt with.
	Read *int64 `json:"read,omitzero"`
	// Unreported holds, for each scope and term, the first entry that no audit has been asked to alert on.
	Unreported map[string]int64 `json:"unreported,omitempty"`
}

type seenCheckpoint struct {
	logformat.Checkpoint
	Signed string `json:"signed"`
}

type seenVersion struct {
	Version int   `json:"version"`
	Index   int64 `json:"index"`
}

// StateFile names the file in dir that holds the state for a service.
func StateFile(dir, serviceURL string) string {
	return filepath.Join(dir, url.QueryEscape(strings.ToLower(strings.TrimRight(serviceURL, "/")))+".json")
}

// WatchFile names the file that holds a watcher's state. Each set of subjects has its own, so that watchers and audits can run side by side.
func WatchFile(dir, serviceURL string, subjects Subjects) string {
	return fmt.Sprintf("%s.watch-%.16s.json", strings.TrimSuffix(StateFile(dir, serviceURL), ".json"), logformat.Digest([]byte(subjects.String())))
}

// LoadState reads a file that Save wrote. No file is an empty state; a
// damaged one is an error, since forgetting would hide a rewrite.
func LoadState(path string) (*State, error) {
	var s State
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return &s, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &s, json.RejectUnknownMembers(true))
	}
	if err != nil {
		return nil, fmt.Errorf("read what earlier audits saw from %s (delete it to start afresh): %w", path, err)
	}
	return &s, nil
}

// Save replaces the file whole, so that a crash leaves the old state or the new.
func (s *State) Save(path string) error {
	data, err := json.Marshal(s, json.Deterministic(true), jsontext.Multiline(true))
	if err != nil {
		return err
	}
	return privatefile.Replace(path, data)
}

func (s *State) clone() State {
	clone := State{Key: s.Key, Checkpoints: slices.Clone(s.Checkpoints), Epochs: slices.Clone(s.Epochs), Listings: map[string]seenVersion{}, Read: s.Read}
	maps.Copy(clone.Listings, s.Listings)
	clone.Unreported = map[string]int64{}
	maps.Copy(clone.Unreported, s.Unreported)
	return clone
}

func (s *State) latest() (seenCheckpoint, bool) {
	if len(s.Checkpoints) == 0 {
		return seenCheckpoint{}, false
	}
	return s.Checkpoints[len(s.Checkpoints)-1], true
}

// unread returns Read, or the size of the last checkpoint if the state has none.
func (s *State) unread() int64 {
	if s.Read != nil {
		return *s.Read
	}
	last, _ := s.latest()
	return last.Size
}

// IsBehind reports whether a watcher has seen a checkpoint with entries that it has not read yet.
func (s *State) IsBehind() bool {
	last, _ := s.latest()
	return s.unread() < last.Size
}

// ForWatcher returns the state with which a new watcher goes on from the last audit.
func (s *State) ForWatcher() *State {
	return &State{Key: s.Key, Checkpoints: s.Checkpoints, Epochs: s.Epochs}
}

func (s *State) remember(c seenCheckpoint) {
	if last, _ := s.latest(); last == c {
		return
	}
	if len(s.Checkpoints) >= maxCheckpoints {
		// Dropping every other one keeps some of every age.
		for i := range maxCheckpoints / 2 {
			s.Checkpoints[i] = s.Checkpoints[2*i+1]
		}
		s.Checkpoints = s.Checkpoints[:maxCheckpoints/2]
	}
	s.Checkpoints = append(s.Checkpoints, c)
}

// forgetAfter drops all that was seen beyond the first kept entries.
func (s *State) forgetAfter(kept int64) {
	s.Read = new(min(s.unread(), kept))
	s.Checkpoints = slices.DeleteFunc(s.Checkpoints, func(c seenCheckpoint) bool { return c.Size > kept })
	maps.DeleteFunc(s.Listings, func(_ string, v seenVersion) bool { return v.Index >= kept })
	for key, index := range s.Unreported {
		s.Unreported[key] = min(index, kept)
	}
}
