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

const exportTimeout = 10 * time.Second

// Exports gives sellers their unredeemed vouchers. Give it another pool than the payments', so that readers cannot crowd them out.
type Exports struct {
	Pool *pgxpool.Pool
	// Seller says who sent a request. Its error is fit for httpapi.Fail.
	Seller func(*gin.Context) (network, account string, err error)
}

// Routes mounts GET /vouchers.
func (x Exports) Routes(r gin.IRouter) { r.GET("/vouchers", x.handle) }

func (x Exports) handle(c *gin.Context) {
	ctx, cancel := context.WithTimeout(c.Request.Context(), exportTimeout)
	defer cancel()
	network, seller, err := x.Seller(c)
	var accounts []*account
	if err == nil {
		accounts, err = listAccounts(ctx, x.Pool, network, `receiver = $2 AND owed_since IS NOT NULL`, seller)
	}
	if err != nil {
		httpapi.Fail(c, err)
		return
	}
	slices.SortFunc(accounts, byUrgency)
	export := channel.Export{Vouchers: make([]channel.Exported, len(accounts))}
	export.Network, _ = stellar.ParseNetwork(network)
	for i, a := range accounts {
		export.Vouchers[i] = channel.Exported{Contract: a.Contract, Claim: a.claim()}
	}
	c.Header("Cache-Control", "no-store")
	httpapi.JSON(c, http.StatusOK, export)
}
