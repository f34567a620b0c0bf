package audit

import (
	"context"
	"maps"
	"net/url"
	"slices"

	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar/logformat"
)

const entriesPerPage = 1000

// All audits every entry of the log, and compares the whole catalog with it.
func All(ctx context.Context, config Config) (*Report, error) {
	return run(ctx, config, func(a *auditor) error {
		if trusted, err := a.verifyHead(ctx); !trusted {
			return err
		}
		w := &walk{auditor: a, chains: map[string]*chain{}}
		a.next.Read = new(a.report.Checkpoint.Size)
		a.startAlerts(wholeLog)
		if err := w.readLog(ctx); err != nil {
			return err
		}
		a.endAlerts(wholeLog, a.report.Checkpoint.Size)
		return w.readCatalog(ctx)
	})
}

// A walk rebuilds the tree and every listing's chain from the log's entries.
type walk struct {
	*auditor
	tree   frontier
	chains map[string]*chain
	// misplaced holds the entries whose record is not the one that the tree has there.
	misplaced []misplacement
}

type misplacement struct {
	index        int64
	record       logformat.Record
	logged, read logformat.Hash
}

func (w *walk) readLog(ctx context.Context) error {
	size := w.report.Checkpoint.Size
	for w.tree.size < size {
		entries, err := w.entries(ctx, w.tree.size)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			w.entry(entry)
		}
		w.progress("Log", w.tree.size, size)
	}
	w.reportMisplaced()
	if w.tree.size != size || w.tree.root() != w.report.Checkpoint.Root {
		w.fail(CodeLogDamaged, "", "The %d entries served do not hash to the root that was signed.", w.tree.size)
	}
	return nil
}

// entries fetches a page of the entries that the checkpoint covers.
func (a *auditor) entries(ctx context.Context, start int64) ([]logformat.Entry, error) {
	var page logformat.Entries
	err := a.get(ctx, &page, "/discovery/log/entries?start=%d&limit=%d", start, min(a.report.Checkpoint.Size-start, entriesPerPage))
	if err == nil && len(page.Entries) == 0 {
		err = errNoProgress
	}
	return page.Entries, err
}

// recordOf reads an entry's record. It reports false for the declaration of an epoch, and after a finding.
func (a *auditor) recordOf(entry logformat.Entry) (logformat.Record, bool) {
	if entry.Declaration != nil {
		// Otherwise a version could be passed off as a declaration, and so hidden.
		if !slices.Contains(a.next.Epochs, entry.Hash) {
			a.fail(CodeLogDamaged, "", "Entry %d is served as a declaration of an epoch, and is not one.", entry.Index)
		}
		return logformat.Record{}, false
	}
	record, err := logformat.ParseRecord(entry.Record)
	if err != nil || uuid.Validate(record.Listing) != nil {
		a.fail(CodeVersionDeleted, "", "The version that the log holds at entry %d is gone or unreadable.", entry.Index)
		return record, false
	}
	return record, true
}

// entry builds the tree from the leaf hashes that the service gives, which the signed root then confirms.
// Comparing each record with its confirmed hash shows which entries were changed, and not only that some were.
func (w *walk) entry(entry logformat.Entry) {
	index := w.tree.size
	w.tree.add(entry.Hash)
	entry.Index = index
	record, ok := w.recordOf(entry)
	if !ok {
		return
	}
	c := w.chain(record.Listing)
	if hash := logformat.LeafHash(canonical(entry.Record)); hash != entry.Hash {
		w.misplaced = append(w.misplaced, misplacement{index: index, record: record, logged: entry.Hash, read: hash})
		c.skip(record.Version)
		return
	}
	w.addVersion(c, record, entry.Body, index, entry.Hash)
}

func (w *walk) chain(id string) *chain {
	if w.chains[id] == nil {
		w.chains[id] = &chain{id: id}
	}
	return w.chains[id]
}

// reportMisplaced reports each record that does not match its entry, as either moved or edited.
func (w *walk) reportMisplaced() {
	belongs := map[logformat.Hash]int64{}
	for _, m := range w.misplaced {
		belongs[m.logged] = m.index
	}
	for _, m := range w.misplaced {
		if index, moved := belongs[m.read]; moved {
			w.fail(CodeVersionsReordered, m.record.Listing, "Version %d was logged at entry %d and is served at entry %d.", m.record.Version, index, m.index)
		} else {
			w.fail(CodeVersionEdited, m.record.Listing, "Version %d is not what the log holds at entry %d.", m.record.Version, m.index)
		}
	}
}

// readCatalog compares the catalog with each listing's last logged version. The catalog
// keeps changing meanwhile, so a listing that disagrees is fetched again before it is reported.
func (w *walk) readCatalog(ctx context.Context) error {
	listed, err := w.listed(ctx)
	if err != nil {
		return err
	}
	for id := range listed {
		w.chain(id)
	}
	for id := range w.next.Listings {
		w.chain(id)
	}
	for _, id := range slices.Sorted(maps.Keys(w.chains)) {
		c := w.chains[id]
		if c.version > 0 || w.next.Listings[id].Version > 0 {
			if err := w.checkEnd(ctx, c); err != nil {
				return err
			}
		}
		// A replica may be behind the log, so it may list an earlier version, which must match the logged one.
		// If that version's content is now withheld, it cannot be compared, and passes.
		shown, isListed := listed[id]
		behind := shown.version < c.version && (c.erased != 0 || slices.Contains(c.fingerprints, shown.fingerprint()))
		switch {
		case isListed && c.version > 0 && shown.version <= c.version && !behind:
			err = w.compare(ctx, c, shown)
		case isListed || c.offer.state == published:
			err = w.reconcile(ctx, c, shown)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// reconcile fetches the status of a listing on which the list and the log disagree, and reports what a recent change cannot explain.
func (w *walk) reconcile(ctx context.Context, c *chain, listed offer) error {
	s, err := w.awaitStatus(ctx, c.id)
	switch {
	case err != nil && !refusedAs(err, codeNoListing):
		return err
	case s.latest == 0 && c.version == 0:
		w.fail(CodeNotLogged, c.id, "The catalog lists it, and it has no history.")
	case s.latest < listed.version:
		w.fail(CodeListingDiffers, c.id, "The catalog lists version %d, and the history ends at version %d.", listed.version, s.latest)
	case s.latest <= c.version:
		return w.compare(ctx, c, s.shown)
	case s.shown.version == 0:
		w.fail(CodeHistoryTruncated, c.id, "%s missing from the end of the history.", versionsAre(c.version+1, s.latest))
	case !s.logged:
		w.fail(CodeNotLogged, c.id, "Version %d is not in the log.", s.latest)
	}
	return nil
}

func (w *walk) listed(ctx context.Context) (map[string]offer, error) {
	listed := map[string]offer{}
	for cursor, read := "", 0; ; {
		var page struct {
			Items      []item `json:"items"`
			Pagination struct {
				Total  int64  `json:"total"`
				Cursor string `json:"cursor"`
			} `json:"pagination"`
		}
		if err := w.get(ctx, &page, "/discovery/resources?limit=100%s", cursor); err != nil {
			return nil, err
		}
		known := len(listed)
		for _, item := range page.Items {
			if len(item.Souk.Listings) == 0 {
				w.fail(CodeNotLogged, "", "The catalog lists %.120q under no listing.", item.Resource)
			}
			maps.Copy(listed, item.offers(published))
		}
		read += len(page.Items)
		w.progress("Catalog", int64(read), page.Pagination.Total)
		if page.Pagination.Cursor == "" {
			maps.DeleteFunc(listed, func(id string, _ offer) bool {
				malformed := uuid.Validate(id) != nil
				if malformed {
					w.fail(CodeNotLogged, "", "The catalog lists %.40q, which is no listing's id.", id)
				}
				return malformed
			})
			return listed, nil
		}
		if len(listed) == known {
			return nil, errNoProgress
		}
		cursor = "&cursor=" + url.QueryEscape(page.Pagination.Cursor)
	}
}
