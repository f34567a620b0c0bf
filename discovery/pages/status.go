package pages

import (
	"fmt"
	"net/http"
	"strconv"

	"github.com/gin-gonic/gin"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/discovery"
)

// refreshSeconds is how often a page reloads for a visitor who is waiting for a recheck.
const refreshSeconds = "2"

// A status says whether a listing is withdrawn, blocked, failing its checks or waiting for one.
type status struct {
	// Withdrawal is the version that took the listing out of the catalog, if it is out.
	Withdrawal *logformat.Version
	Blocked    bool
	// Failing reports that the listing is published, though its latest check did not pass.
	Failing bool
	// Check is nil if there is no origin to ask, or the listing is blocked.
	Check *bazaar.Check
	// AskedAt is the version at which this visitor asked for a recheck, or zero.
	AskedAt int
}

func (s *site) status(c *gin.Context, item discovery.Item) (status, error) {
	listing := item.Souk.Listings[0]
	st := status{Check: item.Souk.Check}
	if item.State == bazaar.Quarantined {
		// The latest version of a withdrawn listing is always the one that says why it is withdrawn.
		versions, _, err := s.History.Versions(c.Request.Context(), listing.ID, listing.Version, listing.Version)
		if err != nil {
			return st, err
		}
		if len(versions) > 0 {
			st.Withdrawal = &versions[0]
		}
	}
	if !canRecheck(st.Check) {
		st.Check, st.Blocked = nil, st.Withdrawal != nil && st.Withdrawal.Evidence.Code == string(bazaar.CodeBlocked)
		return st, nil
	}
	st.Failing = item.State == bazaar.Published && (st.Check.Result == bazaar.Unreachable || st.Check.Result == bazaar.Refused)
	if st.AskedAt, _ = strconv.Atoi(c.Query("asked")); st.AskedAt > 0 && st.Check.Queued {
		c.Header("Refresh", refreshSeconds)
	}
	return st, nil
}

// canRecheck reports whether a listing with this latest check has an origin to ask, and is not blocked.
// After a block is lifted, its code stays until the check that was queued then has run.
func canRecheck(latest *bazaar.Check) bool {
	return latest != nil && (latest.Code != bazaar.CodeBlocked || latest.Queued)
}

func (s *site) recheck(c *gin.Context) error {
	item, err := s.Catalog.Get(c.Request.Context(), c.Param("id"))
	if err != nil {
		return err
	}
	listing := item.Souk.Listings[0]
	if err := s.Sellers.Recheck(c.Request.Context(), listing.ID); err != nil {
		return err
	}
	// The address has no fragment, or Refresh would scroll the page and not reload it.
	c.Redirect(http.StatusSeeOther, fmt.Sprintf("/listings/%s?asked=%d", listing.ID, listing.Version))
	return nil
}
