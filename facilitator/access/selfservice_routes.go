package access

import (
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/souk402/souk/internal/platform/httpapi"
)

// KeysPath is where a seller makes and revokes its own API key.
const KeysPath = "/keys"

// SignedIn returns the account that a request may act for, and its network. Its error is fit for httpapi.Fail.
type SignedIn func(*gin.Context) (network, account string, err error)

// An OwnKey is a self-service key as its owner is given it, once.
type OwnKey struct {
	Secret          string `json:"key"`
	Subject         string `json:"subject"`
	Network         string `json:"network"`
	HourlyFeeBudget int64  `json:"hourlyFeeBudgetStroops"`
}

var (
	errNoSelfService = httpapi.Forbidden("Sellers cannot make their own keys here. Ask the operator for one.")
	errOwnerBlocked  = httpapi.Forbidden("The operator has blocked this account.")
)

// Routes serves self-service keys. An API key opens neither route, so one that has leaked cannot outlast its revocation.
func (g *Gate) Routes(r gin.IRouter, blocked *Blocklist, signedIn SignedIn) {
	r.POST(KeysPath, httpapi.Handle(http.StatusCreated, func(c *gin.Context) (OwnKey, error) { return g.create(c, signedIn, blocked) }))
	r.DELETE(KeysPath, httpapi.Handle(http.StatusOK, func(c *gin.Context) (gin.H, error) {
		network, owner, err := signedIn(c)
		if err != nil {
			return nil, err
		}
		subject, err := revokeOwnKey(c.Request.Context(), g.pool, network, owner)
		return gin.H{"revoked": subject}, err
	}))
}

func (g *Gate) create(c *gin.Context, signedIn SignedIn, blocked *Blocklist) (OwnKey, error) {
	network, owner, err := signedIn(c)
	switch {
	case !g.config.SelfService.Allowed:
		return OwnKey{}, errNoSelfService
	case err != nil:
		return OwnKey{}, err
	case blocked.Has(owner):
		return OwnKey{}, errOwnerBlocked
	}
	key := OwnKey{Network: network, HourlyFeeBudget: g.config.SelfService.HourlyFeeBudget}
	key.Subject, key.Secret, err = createOwnKey(c.Request.Context(), g.pool, network, owner, httpapi.ClientAddress(c.Request, g.config.TrustedProxyHops))
	return key, err
}
