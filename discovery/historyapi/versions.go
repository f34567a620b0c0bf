package historyapi

import (
	"cmp"
	"context"
	"fmt"
	"net/http"

	"github.com/gin-gonic/gin"
	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/bazaar/timeline"
	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/sdk/x402"
)

// maxProved bounds a page that carries proofs, which are larger than records.
const maxProved = 250

// listing reads the request's parameters, and returns the listing in its path with the number of its latest version.
func (s service) listing(c *gin.Context, parameters discovery.Parameters) (id uuid.UUID, latest int, _ error) {
	id, notFound := bazaar.ParseID(c.Param("id"))
	if err := cmp.Or(read(c, parameters), notFound); err != nil {
		return id, 0, err
	}
	latest, err := s.log.Latest(c.Request.Context(), id)
	return id, latest, err
}

func (s service) versions(c *gin.Context) (page logformat.Versions, _ error) {
	ctx := c.Request.Context()
	var afterNumber, treeSize int64
	limit := defaultLimit
	id, latest, err := s.listing(c, discovery.Parameters{"after": atLeast(0, &afterNumber), "limit": &limit, "treeSize": atLeast(1, &treeSize)})
	if err != nil {
		return page, err
	}
	after, limit := version(afterNumber), min(limit, maxLimit)
	if treeSize > 0 {
		limit = min(limit, maxProved)
	}
	versions, through, err := s.log.Versions(ctx, id, after+1, min(after+limit, latest))
	if err != nil {
		return page, err
	}
	page = logformat.Versions{
		X402Version: x402.Version, ID: id.String(), Versions: versions,
		Pagination: logformat.Pagination{Limit: limit, After: after, Latest: latest},
	}
	if through < latest {
		page.Pagination.Next = through
	}
	if treeSize > 0 {
		err = s.attachProofs(ctx, versions, treeSize)
	}
	return page, err
}

func (s service) attachProofs(ctx context.Context, versions []logformat.Version, treeSize int64) error {
	if err := s.requireSize(ctx, treeSize); err != nil {
		return err
	}
	var places []*logformat.Inclusion
	var indexes []int64
	for _, v := range versions {
		if v.Log != nil && v.Log.Index >= 0 && v.Log.Index < treeSize {
			places, indexes = append(places, v.Log), append(indexes, v.Log.Index)
		}
	}
	proofs, err := s.log.ProveInclusion(ctx, treeSize, indexes...)
	for i, proof := range proofs {
		places[i].Proof = proof
	}
	return err
}

type difference struct {
	ID   string `json:"id"`
	From int    `json:"from"`
	To   int    `json:"to"`
	// ContentWithheld means that content was not compared, since one side does not show it.
	ContentWithheld bool              `json:"contentWithheld,omitzero"`
	Changes         []timeline.Change `json:"changes"`
}

func (s service) diff(c *gin.Context) (d difference, _ error) {
	ctx := c.Request.Context()
	var first, last int64
	id, latest, err := s.listing(c, discovery.Parameters{"from": atLeast(1, &first), "to": atLeast(1, &last)})
	if err != nil {
		return d, err
	}
	d.To = cmp.Or(version(last), latest)
	d.From = cmp.Or(version(first), max(d.To-1, 1))
	from, err := s.oneVersion(ctx, id, d.From, latest)
	if err != nil {
		return d, err
	}
	to, err := s.oneVersion(ctx, id, d.To, latest)
	if err != nil {
		return d, err
	}
	d.ID, d.ContentWithheld, d.Changes = id.String(), from.ContentWithheld || to.ContentWithheld, timeline.Diff(from, to)
	return d, nil
}

func (s service) oneVersion(ctx context.Context, id uuid.UUID, number, latest int) (logformat.Version, error) {
	versions, _, err := s.log.Versions(ctx, id, number, number)
	if err != nil {
		return logformat.Version{}, err
	}
	if len(versions) == 0 {
		return logformat.Version{}, &httpapi.Error{
			Status: http.StatusNotFound, Code: CodeVersionNotFound,
			Reason: fmt.Sprintf("This listing has no version %d; its latest is %d.", number, latest),
		}
	}
	return versions[0], nil
}
