package logformat

import (
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// Head is the reply of GET /discovery/log. A verifier believes only the signed
// note; the fields beside it are for reading.
type Head struct {
	Key    string `json:"key"`
	Signed string `json:"checkpoint"`
	Checkpoint
	// Epochs holds every declaration of an epoch, oldest first.
	Epochs []Entry `json:"epochs"`
}

// An Entry is one position in the log.
type Entry struct {
	Index int64 `json:"index"`
	// Hash is the leaf hash that the tree holds there.
	Hash Hash `json:"hash,omitzero"`
	Body
	// Declaration stands in place of a record when the leaf is an Epoch.
	Declaration jsontext.Value `json:"declaration,omitzero"`
}

// Body is a version's leaf with the content it names.
type Body struct {
	// Record is absent only if the database has lost or garbled it.
	Record          jsontext.Value `json:"record,omitzero"`
	Content         jsontext.Value `json:"content,omitzero"`
	ContentWithheld bool           `json:"contentWithheld,omitzero"`
}

// Entries is the reply of GET /discovery/log/entries.
type Entries struct {
	Entries []Entry `json:"entries"`
}

// A Proof is the reply of the inclusion and consistency routes.
type Proof struct {
	Hashes []Hash `json:"proof"`
}

// A Version is a record laid out for reading, with what is needed to verify it.
type Version struct {
	Version     int       `json:"version"`
	CreatedAt   time.Time `json:"createdAt"`
	Cause       string    `json:"cause"`
	Transaction string    `json:"transaction,omitzero"`
	Owner       string    `json:"owner"`
	Trust       string    `json:"trust"`
	State       string    `json:"state"`
	Evidence    Evidence  `json:"evidence"`
	Body
	// Log is absent in the moment between a version's commit and its sequencing.
	Log *Inclusion `json:"log,omitzero"`
}

// Inclusion is a version's place in the log.
type Inclusion struct {
	Index int64  `json:"index"`
	Proof []Hash `json:"proof,omitempty"`
}

// Describe lays out the record with the body it was read from.
func (r Record) Describe(body Body) Version {
	v := Version{
		Version: r.Version, CreatedAt: r.CreatedAt, Cause: r.Cause,
		Owner: r.Owner, Trust: r.Trust, State: r.State, Evidence: r.Evidence, Body: body,
	}
	if r.Evidence.Settlement != nil {
		v.Transaction = r.Evidence.Settlement.Transaction
	}
	return v
}

// Versions is the reply of GET /discovery/resources/{id}/versions.
type Versions struct {
	X402Version int        `json:"x402Version"`
	ID          string     `json:"id"`
	Versions    []Version  `json:"versions"`
	Pagination  Pagination `json:"pagination"`
}

// Pagination places a page of versions. Next is the next page's `after`.
type Pagination struct {
	Limit  int `json:"limit"`
	After  int `json:"after"`
	Latest int `json:"latest"`
	Next   int `json:"next,omitzero"`
}

// Hashes converts between this package's hashes and tlog's.
func Hashes[To, From ~[32]byte](from []From) []To {
	to := make([]To, len(from))
	for i, h := range from {
		to[i] = To(h)
	}
	return to
}
