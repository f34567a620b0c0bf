package audit

import (
	"context"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/souk402/souk/bazaar/logformat"
)

const (
	// WatchInterval is the pause between polls that lets a watcher see a change within two seconds.
	WatchInterval = time.Second
	// recentVersions is how many listings' latest versions are kept, so that the next change needs no request for them.
	recentVersions = 4096
)

// A Watcher verifies each new entry of the log, and picks out the changes to its subjects.
// Its place in the log is in Config.State, so saving that lets another Watcher go on from there.
type Watcher struct {
	config   Config
	subjects Subjects
	recent   *lru.Cache[logformat.Hash, version] // by leaf hash
}

// NewWatcher returns a watcher that starts where the state says, or else at the log's end.
func NewWatcher(config Config, subjects Subjects) *Watcher {
	recent, _ := lru.New[logformat.Hash, version](recentVersions) // It fails only on a size below 1.
	return &Watcher{config: config, subjects: subjects, recent: recent}
}

// Poll audits the next page of entries, and reports the changes among them. If the log has not
// grown it costs one small request, and idle is true. After an error it can be called again.
func (w *Watcher) Poll(ctx context.Context) (report *Report, changes []Change, idle bool, err error) {
	report, err = run(ctx, w.config, func(a *auditor) error {
		var head logformat.Head
		if err := a.get(ctx, &head, "/discovery/log"); err != nil {
			return err
		}
		seen, _ := a.State.latest()
		if idle = head.Signed == seen.Signed && head.Key == a.trustedKey(head) && !a.State.IsBehind(); idle {
			return nil
		}
		if trusted, err := a.checkHead(ctx, head); !trusted || len(a.report.Findings) > 0 {
			return err
		}
		start := a.firstNew
		entries, err := a.provedEntries(ctx, start)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			change, err := w.verify(ctx, a, entry)
			if err != nil {
				return err
			}
			changes = append(changes, change...)
		}
		// A slow RPC must not delay a change, so settlements are left to other audits.
		a.next.Read, a.payments = new(start+int64(len(entries))), nil
		return nil
	})
	return report, changes, idle, err
}

// provedEntries returns a page of entries whose hashes the signed checkpoint has confirmed.
func (a *auditor) provedEntries(ctx context.Context, start int64) ([]logformat.Entry, error) {
	now := a.report.Checkpoint
	if start >= now.Size {
		return nil, nil
	}
	tree, err := a.frontierAt(ctx, start)
	if err != nil {
		return nil, err
	}
	entries, err := a.entries(ctx, start)
	if err != nil {
		return nil, err
	}
	for i, entry := range entries {
		entries[i].Index = tree.size
		tree.add(entry.Hash)
	}
	var proof logformat.Proof
	if tree.size < now.Size {
		if err := a.get(ctx, &proof, "/discovery/log/consistency?from=%d&to=%d", tree.size, now.Size); err != nil {
			return nil, err
		}
	}
	if !beginsWith(now, tree.size, tree.root(), proof.Hashes) {
		a.fail(CodeLogDamaged, "", "The entries served from %d on do not hash to the root that was signed.", start)
		return nil, nil
	}
	return entries, nil
}

// verify checks an entry, and returns its change if the watcher follows its listing.
func (w *Watcher) verify(ctx context.Context, a *auditor, entry logformat.Entry) ([]Change, error) {
	record, ok := a.recordOf(entry)
	if !ok {
		return nil, nil
	}
	if logformat.LeafHash(canonical(entry.Record)) != entry.Hash {
		a.fail(CodeVersionEdited, record.Listing, "Version %d is not what the log holds at entry %d.", record.Version, entry.Index)
		return nil, nil
	}
	c := &chain{id: record.Listing, version: record.Version - 1}
	seen, known := a.next.Listings[c.id]
	if known {
		c.version, c.hash, c.index = seen.Version, record.Previous, seen.Index
	}
	v := version{record, entry.Body}
	v.body.Content = a.addVersion(c, record, entry.Body, entry.Index, entry.Hash)
	followed, err := w.follows(ctx, a, v)
	if err != nil || !followed && !known {
		return nil, err
	}
	if c.erased == 0 { // What a block withholds is served again once it is lifted.
		w.recent.Add(entry.Hash, v)
	}
	story, err := w.narratorBefore(ctx, a, c, record)
	if err == nil {
		err = a.checkErasure(ctx, c) // of the earlier terms too, since withholding them would hide what changed
	}
	if err != nil {
		return nil, err
	}
	// A listing that has matched stays followed: withholding its content cannot hide it.
	if !w.subjects.isEverything() {
		a.next.Listings[c.id] = seenVersion{Version: record.Version, Index: entry.Index}
	}
	return []Change{story.next(v, entry.Index)}, nil
}

// narratorBefore returns a narrator that has read the versions before a record. A published
// version must be compared with the terms that buyers last saw, however many versions ago.
func (w *Watcher) narratorBefore(ctx context.Context, a *auditor, c *chain, record logformat.Record) (story narrator, _ error) {
	var earlier []version
	for later := record; later.Version > 1; {
		v, err := w.previous(ctx, a, c, later)
		if err != nil {
			return story, err
		}
		earlier, later = append(earlier, v), v.Record
		if record.State != published || v.State == published {
			break
		}
	}
	for _, v := range slices.Backward(earlier) {
		story.skip(v)
	}
	return story, nil
}

func (w *Watcher) follows(ctx context.Context, a *auditor, v version) (bool, error) {
	s, record := w.subjects, v.Record
	if s.isEverything() || slices.Contains(s.listings, record.Listing) || slices.Contains(s.accounts, record.Owner) {
		return true, nil
	}
	if len(s.accounts) > 0 && record.Cause == "ownership_transfer" {
		if previous, err := w.previous(ctx, a, &chain{id: record.Listing}, record); err != nil || slices.Contains(s.accounts, previous.Owner) {
			return err == nil, err
		}
	}
	var t terms
	switch {
	case len(s.hosts) == 0:
		return false, nil
	case v.body.Content != nil:
		_ = json.Unmarshal(v.body.Content, &t) // Content that names no resource is on no host.
	case record.Cause != "settlement":
		// The catalog names the resource even of a listing that the operator has blocked.
		if err := a.get(ctx, &t, "/discovery/resources/%s", record.Listing); err != nil && !refusedAs(err, codeNoListing) {
			return false, err
		}
	}
	return s.hasHostOf(t.Resource), nil
}

// previous returns the version before a verified one, which names it by hash. For a first version, or after a finding, it is the zero version.
func (w *Watcher) previous(ctx context.Context, a *auditor, c *chain, of logformat.Record) (version, error) {
	if v, ok := w.recent.Get(of.Previous); ok || of.Version <= 1 {
		return v, nil
	}
	var page logformat.Versions
	if err := a.get(ctx, &page, "/discovery/resources/%s/versions?after=%d&limit=1", of.Listing, of.Version-2); err != nil && !refusedAs(err, codeNoListing) {
		return version{}, err
	}
	if len(page.Versions) == 0 {
		a.fail(CodeVersionDeleted, of.Listing, "Version %d is missing.", of.Version-1)
		return version{}, nil
	}
	body := page.Versions[0].Body
	record, err := logformat.ParseRecord(body.Record)
	if err != nil || logformat.LeafHash(canonical(body.Record)) != of.Previous || record.Listing != of.Listing || record.Version != of.Version-1 {
		a.fail(CodeChainBroken, of.Listing, "Version %d does not name the version before it as its predecessor.", of.Version)
		return version{}, nil //nolint:nilerr // It is a finding.
	}
	body.Content = a.provedContent(c, record, body)
	return version{record, body}, nil
}
