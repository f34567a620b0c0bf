package bazaar

import (
	"fmt"
	"time"

	"github.com/souk402/souk/bazaar/logformat"
)

// A Cause says why a version was made.
type Cause string

// The causes of a version.
const (
	CauseSettlement Cause = "settlement"
	CauseOrigin     Cause = "origin_verification"
	CauseTransfer   Cause = "ownership_transfer"
	CauseQuarantine Cause = "quarantine"
	CauseDomain     Cause = "domain_verification"
)

// A snapshot is the part of a listing that is versioned.
type snapshot struct {
	owner string
	state State
	trust Trust
	// content is canonical JSON, or nil once erased. The digest outlives it.
	content []byte
	digest  logformat.Hash
}

func (s snapshot) withContent(content Content) (snapshot, error) {
	var err error
	s.content, err = logformat.Canonical(content)
	s.digest = logformat.Digest(s.content)
	return s, err
}

func (s snapshot) equal(other snapshot) bool {
	return s.owner == other.owner && s.state == other.state && s.trust == other.trust && s.digest == other.digest
}

type storedVersion struct {
	number        int
	leaf, content []byte
	cause         Cause
	withheld      bool
}

// makeVersion is the only way in which a listing's content, owner, trust or state changes.
func (e *entry) makeVersion(next snapshot, cause Cause, evidence logformat.Evidence, now time.Time) error {
	record := logformat.Record{
		Listing: e.id.String(), Network: e.network, Version: e.version + 1, CreatedAt: now, Cause: string(cause),
		Owner: next.owner, Trust: string(next.trust), State: string(next.state), ContentDigest: next.digest, Evidence: evidence,
	}
	if e.version > 0 {
		record.Previous = logformat.LeafHash(e.leaf)
	}
	leaf, err := record.Leaf()
	if err != nil {
		return fmt.Errorf("make version %d of %s: %w", record.Version, e.id, err)
	}

	if next.state == Published && e.publishedAt.IsZero() {
		e.publishedAt = now
	}
	if next.trust != Settled && e.confirmedAt.IsZero() {
		e.confirmedAt, e.expiresAt = now, time.Time{}
	}
	if next.state == Quarantined && e.state != Quarantined {
		e.quarantinedAt = now
	}
	switch {
	case next.state != Published:
		e.factsDueAt = time.Time{}
	case cause != CauseDomain:
		e.factsDueAt, e.wantsFactsJob = now, true
	}
	e.transitions = append(e.transitions, e.transitionsTo(next, evidence, now)...)
	e.snapshot, e.version, e.leaf, e.updatedAt = next, record.Version, leaf, now
	e.newVersions = append(e.newVersions, storedVersion{
		number: e.version, leaf: leaf, content: next.content, cause: cause,
		withheld: next.trust == Settled && next.state != Published,
	})
	return nil
}

func (e *entry) quarantine(evidence logformat.Evidence, now time.Time) error {
	next := e.snapshot
	next.state = Quarantined
	return e.makeVersion(next, CauseQuarantine, evidence, now)
}

// takeDown withdraws a listing at its owner's or the operator's request, and stops checking its origin. Only publicReason goes in the log.
func (e *entry) takeDown(why Problem, publicReason string, now time.Time) error {
	e.schedule.cancel()
	if e.check != nil {
		e.check = &Check{Result: Refused, Problem: why, CheckedAt: now}
	}
	return e.quarantine(logformat.Evidence{Code: string(why.Code), Reason: publicReason}, now)
}
