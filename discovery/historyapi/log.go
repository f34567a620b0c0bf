package historyapi

import (
	"context"
	"fmt"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/internal/platform/httpapi"
)

func (s service) head(c *gin.Context) (logformat.Head, error) {
	if err := read(c, nil); err != nil {
		return logformat.Head{}, err
	}
	return s.log.Head(c.Request.Context())
}

// checkpoint serves the bare note, as witnesses and other log tools expect it.
func (s service) checkpoint(c *gin.Context) {
	head, err := s.head(c)
	if err != nil {
		fail(c, err)
		return
	}
	c.Header("Cache-Control", "no-cache")
	c.String(http.StatusOK, "%s", head.Signed)
}

func (s service) entries(c *gin.Context) (page logformat.Entries, _ error) {
	start, limit := int64(0), defaultLimit
	if err := read(c, discovery.Parameters{"start": atLeast(0, &start), "limit": &limit}); err != nil {
		return page, err
	}
	head, err := s.log.Head(c.Request.Context())
	if err != nil {
		return page, err
	}
	page.Entries, err = s.log.Entries(c.Request.Context(), start, min(start+int64(min(limit, maxLimit)), head.Size))
	return page, err
}

func (s service) inclusion(c *gin.Context) (logformat.Proof, error) {
	ctx := c.Request.Context()
	var index, size int64
	if err := read(c, discovery.Parameters{"index": atLeast(0, &index), "size": atLeast(1, &size)}, "index", "size"); err != nil {
		return logformat.Proof{}, err
	}
	if index >= size {
		return logformat.Proof{}, beyondLog("A tree of %d entries has no entry %d; entries count from 0.", size, index)
	}
	if err := s.requireSize(ctx, size); err != nil {
		return logformat.Proof{}, err
	}
	proofs, err := s.log.ProveInclusion(ctx, size, index)
	if err != nil {
		return logformat.Proof{}, err
	}
	return logformat.Proof{Hashes: proofs[0]}, nil
}

func (s service) consistency(c *gin.Context) (logformat.Proof, error) {
	ctx := c.Request.Context()
	var from, to int64
	if err := read(c, discovery.Parameters{"from": atLeast(1, &from), "to": atLeast(1, &to)}, "from", "to"); err != nil {
		return logformat.Proof{}, err
	}
	if from > to {
		return logformat.Proof{}, beyondLog("A tree of %d entries does not hold one of %d.", to, from)
	}
	if err := s.requireSize(ctx, to); err != nil {
		return logformat.Proof{}, err
	}
	hashes, err := s.log.ProveConsistency(ctx, from, to)
	return logformat.Proof{Hashes: hashes}, err
}

func (s service) requireSize(ctx context.Context, size int64) error {
	head, err := s.log.Head(ctx)
	if err == nil && size > head.Size {
		return beyondLog("The log has %d entries, not %d.", head.Size, size)
	}
	return err
}

func beyondLog(format string, args ...any) error {
	return &httpapi.Error{Status: http.StatusNotFound, Code: CodeBeyondLog, Reason: fmt.Sprintf(format, args...)}
}
