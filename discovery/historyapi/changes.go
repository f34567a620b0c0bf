package historyapi

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strconv"

	"github.com/gin-gonic/gin"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/history"
	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/internal/platform/httpapi"
	bazaarsdk "github.com/souk402/souk/sdk/bazaar"
)

type feed struct {
	Changes []change `json:"changes"`
	Cursor  string   `json:"cursor"`
	More    bool     `json:"more"`
}

// A change is a version, with what a mirror of the catalog does about it.
type change struct {
	Action  string `json:"action"`
	ID      string `json:"id"`
	Network string `json:"network"`
	logformat.Version
}

var cursorPattern = regexp.MustCompile(`^(\d{1,15})-[0-9a-f]{32}$`)

var errDiverged = &httpapi.Error{
	Status: http.StatusConflict, Code: bazaarsdk.CodeCursorDiverged,
	Reason: "The log no longer begins with the entries behind this cursor, as after a restore. Empty the mirror and start again without a cursor.",
}

// changes reads the log in order. Its numbering has no gaps and is given after
// commit, so a reader can never pass a change that is still to appear.
func (s service) changes(c *gin.Context) (page feed, _ error) {
	ctx := c.Request.Context()
	limit, cursor := defaultLimit, ""
	if err := read(c, discovery.Parameters{"limit": &limit, "cursor": &cursor}); err != nil {
		return page, err
	}
	var start int64
	if parts := cursorPattern.FindStringSubmatch(cursor); parts != nil {
		start, _ = strconv.ParseInt(parts[1], 10, 64) // at most 15 digits
	} else if cursor != "" {
		return page, discovery.InvalidParameter("cursor", "is not one that this route gave")
	}
	head, err := s.log.Head(ctx)
	if err != nil {
		return page, err
	}
	if start > head.Size {
		return page, errDiverged
	}
	if page.Cursor, err = s.cursorAt(ctx, start); err != nil {
		return page, err
	}
	if cursor != "" && cursor != page.Cursor {
		return page, errDiverged
	}
	entries, err := s.log.Entries(ctx, start, min(start+int64(min(limit, maxLimit)), head.Size))
	if err != nil || len(entries) == 0 {
		return page, err
	}
	if page.Changes, err = changesIn(entries); err != nil {
		return page, err
	}
	end := start + int64(len(entries))
	page.More = end < head.Size
	page.Cursor, err = s.cursorAt(ctx, end)
	return page, err
}

// cursorAt includes the root hash of the entries before the cursor, so that a
// cursor from a log that was since restored or rewritten is recognized.
func (s service) cursorAt(ctx context.Context, size int64) (string, error) {
	root, err := s.log.Root(ctx, size)
	return fmt.Sprintf("%d-%x", size, root[:16]), err
}

func changesIn(entries []logformat.Entry) ([]change, error) {
	changes := make([]change, 0, len(entries))
	for _, entry := range entries {
		if entry.Declaration != nil {
			continue
		}
		record, err := logformat.ParseRecord(entry.Record)
		if err != nil || logformat.LeafHash(entry.Record) != entry.Hash {
			return nil, fmt.Errorf("entry %d: %w", entry.Index, history.ErrDamaged)
		}
		next := change{Action: "remove", ID: record.Listing, Network: record.Network, Version: record.Describe(entry.Body)}
		next.Log = &logformat.Inclusion{Index: entry.Index}
		// A published version lacks content only if the listing was blocked later, so a mirror removes it.
		if bazaar.State(record.State) == bazaar.Published && entry.Content != nil {
			next.Action = "put"
		}
		changes = append(changes, next)
	}
	return changes, nil
}
