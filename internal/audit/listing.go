package audit

import (
	"cmp"
	"context"
	"reflect"
	"strconv"

	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar/logformat"
)

// Listing audits one listing's history. An error means that the audit could
// not be carried out; what is wrong with the history is in the report.
func Listing(ctx context.Context, config Config, id uuid.UUID) (*Report, error) {
	return run(ctx, config, func(a *auditor) error { return a.listing(ctx, id.String()) })
}

func (a *auditor) listing(ctx context.Context, id string) error {
	a.report.Listing = id
	// The status is read before the checkpoint, so that the checkpoint covers every version that the status names.
	s, err := a.awaitStatus(ctx, id)
	if _, seen := a.State.Listings[id]; err != nil && (!seen || !refusedAs(err, codeNoListing)) {
		return err
	}
	if trusted, err := a.verifyHead(ctx); !trusted {
		return err
	}
	if seen, ok := a.next.Listings[id]; ok {
		a.firstNew = seen.Index + 1
	}
	a.startAlerts(id)
	c := &chain{id: id}
	if err := a.readVersions(ctx, c, s.latest); err != nil {
		return err
	}
	if c.version < s.latest {
		a.fail(CodeHistoryTruncated, id, "%s missing from the end of the history.", versionsAre(c.version+1, s.latest))
		c.skip(s.latest)
	}
	if err := a.checkEnd(ctx, c); err != nil {
		return err
	}
	if c.version > 0 {
		a.next.Listings[id] = seenVersion{Version: c.version, Index: c.index}
		a.endAlerts(id, c.index+1)
	}
	return a.compare(ctx, c, s.shown)
}

func (a *auditor) readVersions(ctx context.Context, c *chain, latest int) error {
	after, proofs := 0, ""
	if size := a.report.Checkpoint.Size; size > 0 {
		proofs = "&treeSize=" + strconv.FormatInt(size, 10)
	}
	for after < latest {
		var page logformat.Versions
		if err := a.get(ctx, &page, "/discovery/resources/%s/versions?after=%d&limit=%d%s", c.id, after, latest-after, proofs); err != nil {
			return err
		}
		next := page.Pagination.Next
		if next != 0 && next <= after {
			return errNoProgress
		}
		for _, v := range page.Versions {
			a.version(c, v)
		}
		after = cmp.Or(next, latest) // the last page names no next one
	}
	return nil
}

func (a *auditor) version(c *chain, v logformat.Version) {
	record, err := logformat.ParseRecord(v.Record)
	hash := logformat.LeafHash(canonical(v.Record))
	described := record.Describe(v.Body)
	described.Log = v.Log
	switch {
	case err != nil:
		a.fail(CodeVersionEdited, c.id, "The record of version %d cannot be read.", v.Version)
	case record.Listing != c.id:
		a.fail(CodeVersionEdited, c.id, "The record served as version %d is another listing's.", v.Version)
	case record.Version != v.Version:
		a.fail(CodeVersionsReordered, c.id, "The record of version %d is served as version %d.", record.Version, v.Version)
	case v.Log == nil || v.Log.Index >= a.report.Checkpoint.Size:
		a.fail(CodeNotLogged, c.id, "Version %d is not in the log.", v.Version)
	case !includes(a.report.Checkpoint, v.Log.Index, hash, v.Log.Proof):
		a.fail(CodeVersionEdited, c.id, "Version %d is not what the log holds at entry %d.", v.Version, v.Log.Index)
	case !reflect.DeepEqual(described, v):
		a.fail(CodeVersionEdited, c.id, "Version %d is presented with other values than its record has.", v.Version)
	default:
		v.Content, v.Log.Proof = a.addVersion(c, record, v.Body, v.Log.Index, hash), nil
		a.report.Timeline = append(a.report.Timeline, v)
		return
	}
	c.skip(v.Version)
}
