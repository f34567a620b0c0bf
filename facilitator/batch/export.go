package batch

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
)

// ExportPath is where a seller gets a channel.Export.
const ExportPath = "/vouchers"

const exportTimeout = 10 * time.Second

// Exports gives sellers their unredeemed vouchers. Give it another pool than the payments', so that readers cannot crowd them out.
type Exports struct {
	Pool *pgxpool.Pool
	// Seller says who sent a request. Its error is fit for httpapi.Fail.
	Seller func(*gin.Context) (network stellar.Network, account string, err error)
}

// Routes mounts ExportPath.
func (x Exports) Routes(r gin.IRouter) { r.GET(ExportPath, x.handle) }

func (x Exports) handle(c *gin.Context) {
	ctx, cancel := context.WithTimeout(c.Request.Context(), exportTimeout)
	defer cancel()
	network, seller, err := x.Seller(c)
	var export channel.Export
	if err == nil {
		export, err = Export(ctx, x.Pool, network, seller)
	}
	if err != nil {
		httpapi.Fail(c, err)
		return
	}
	c.Header("Cache-Control", "no-store")
	httpapi.JSON(c, http.StatusOK, export)
}

// Export returns a seller's unredeemed vouchers, with those that race a withdrawal first.
func Export(ctx context.Context, pool *pgxpool.Pool, network stellar.Network, seller string) (channel.Export, error) {
	accounts, err := listAccounts(ctx, pool, network.ID, `receiver = $2 AND owed_since IS NOT NULL`, seller)
	slices.SortFunc(accounts, byUrgency)
	export := channel.Export{Network: network, Vouchers: make([]channel.Exported, len(accounts))}
	for i, a := range accounts {
		export.Vouchers[i] = channel.Exported{Contract: a.Contract, Claim: a.claim()}
	}
	return export, err
}
