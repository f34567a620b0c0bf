package origincheck

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/google/uuid"

	"github.com/souk402/souk/internal/platform/httpapi"
)

// A Withdrawal is an owner's request to take down an unconfirmed tool.
type Withdrawal struct {
	// Signature is of bazaar.WithdrawalDigest.
	Signature []byte `json:"signature"`
}

func (c *Checker) withdraw(g *gin.Context, id uuid.UUID) error {
	var request Withdrawal
	if err := httpapi.ReadJSON(g, &request); err != nil {
		return err
	}
	return c.catalog.Withdraw(g.Request.Context(), id, request.Signature, c.signers)
}

// A Description is an owner's request to replace the content of a tool under mcp://.
type Description struct {
	// Demand is the JSON of the tool's payment demand, and Signature is of bazaar.DescriptionDigest.
	Demand    []byte `json:"demand"`
	Signature []byte `json:"signature"`
}

func (c *Checker) describe(g *gin.Context, id uuid.UUID) error {
	var request Description
	if err := httpapi.ReadJSON(g, &request); err != nil {
		return err
	}
	return c.catalog.Describe(g.Request.Context(), id, request.Demand, request.Signature, c.signers)
}

// signers keeps a failure of the ledger's from being taken for a bad signature.
func (c *Checker) signers(ctx context.Context, network, account string) ([]string, error) {
	keys, err := c.config.Signers(ctx, network, account)
	if err != nil {
		slog.DebugContext(ctx, "could not read an owner's signers", "network", network, "error", err)
		return nil, &httpapi.Error{Status: http.StatusServiceUnavailable, Code: httpapi.CodeUnavailable, Retryable: true, RetryAfter: time.Second,
			Reason: "The RPC of " + network + " did not say who signs for the owner."}
	}
	return keys, nil
}
