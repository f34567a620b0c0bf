package audit

import (
	"context"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/bazaar/logformat"
)

const published = "published"

// A chain is one listing's history, as far as it has been read.
type chain struct {
	id      string
	version int
	// hash is zero if the last version could not be verified, so that nothing is compared with it.
	hash  logformat.Hash
	index int64
	offer offer
	// fingerprints has one for each version's offer.
	fingerprints []uint64
	// erased is a published version whose content was not served.
	erased int
	// narrator is used only with Config.FailOn.
	narrator narrator
}

// addVersion adds a version that the log is known to hold at index, under hash. It
// returns the content if that is the logged one.
func (a *auditor) addVersion(c *chain, record logformat.Record, body logformat.Body, index int64, hash logformat.Hash) jsontext.Value {
	verified := c.version == 0 || c.hash != logformat.Hash{}
	switch seen := a.next.Listings[c.id]; {
	case seen.Version == record.Version && seen.Index != index:
		a.fail(CodeVersionEdited, c.id, "An earlier audit saw version %d at entry %d; another is now served from entry %d.", seen.Version, seen.Index, index)
	case !verified:
	case record.Version <= c.version || (c.version > 0 && index <= c.index):
		a.fail(CodeVersionsReordered, c.id, "The log holds version %d at entry %d, and version %d at entry %d.", c.version, c.index, record.Version, index)
	case record.Version > c.version+1:
		a.fail(CodeVersionDeleted, c.id, "%s missing.", versionsAre(c.version+1, record.Version-1))
	case record.Previous != c.hash:
		a.fail(CodeChainBroken, c.id, "Version %d does not name the version before it as its predecessor.", record.Version)
	}
	body.Content = a.provedContent(c, record, body)
	c.version, c.hash, c.index, c.offer = record.Version, hash, index, loggedOffer(record, body.Content)
	c.fingerprints = append(c.fingerprints, c.offer.fingerprint())
	a.report.Versions++
	a.notePayment(record)
	a.noteAlert(c, version{record, body}, index)
	return body.Content
}

// provedContent returns a version's content if that is the logged one.
func (a *auditor) provedContent(c *chain, record logformat.Record, body logformat.Body) jsontext.Value {
	switch {
	case body.ContentWithheld && body.Content == nil:
		a.report.Withheld++
		if record.State == published {
			c.erased = record.Version
		}
	// Content nearly always arrives in canonical form, so it is canonicalized only if its digest does not match as it is.
	case logformat.Digest(body.Content) != record.ContentDigest && logformat.Digest(canonical(body.Content)) != record.ContentDigest:
		a.fail(CodeContentEdited, c.id, "The content served for version %d is not the content that was logged.", record.Version)
		return nil
	}
	return body.Content
}

// skip passes over a version that failed, so that one fault makes one finding.
func (c *chain) skip(version int) {
	c.version, c.hash = max(c.version, version), logformat.Hash{}
}

// checkEnd checks a history that has been read to its end.
func (a *auditor) checkEnd(ctx context.Context, c *chain) error {
	a.report.Listings++
	if err := a.checkErasure(ctx, c); err != nil {
		return err
	}
	if seen := a.next.Listings[c.id]; seen.Version > c.version {
		a.fail(CodeHistoryTruncated, c.id, "The history ends at version %d, but an earlier audit saw version %d.", c.version, seen.Version)
	}
	return nil
}

// checkErasure allows only a block to withhold what was once published. A blocked listing is not published.
func (a *auditor) checkErasure(ctx context.Context, c *chain) error {
	if c.erased == 0 || c.offer.state != published {
		return nil
	}
	now, err := a.awaitStatus(ctx, c.id)
	if err != nil {
		return err
	}
	if now.logged && now.latest > c.version && now.shown.state != published {
		c.skip(c.version) // blocked since the checkpoint
	} else {
		a.fail(CodeContentErased, c.id, "The content of version %d is withheld, though it was published and the listing is not withdrawn.", c.erased)
	}
	return nil
}

func versionsAre(first, last int) string {
	if first == last {
		return fmt.Sprintf("Version %d is", first)
	}
	return fmt.Sprintf("Versions %d to %d are", first, last)
}
