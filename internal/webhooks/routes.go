package webhooks

import (
	"cmp"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json"
	"github.com/google/uuid"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/ratelimit"
	"github.com/souk402/souk/internal/signin"
)

// Path is where a seller manages its webhooks.
const Path = "/webhooks"

// registrationRate holds for each client address, since accounts are free to make.
var registrationRate = ratelimit.Rate{Burst: 30, Period: time.Hour}

// A List answers GET on Path.
type List struct {
	Webhooks []Webhook `json:"webhooks"`
}

// Routes serves the webhooks of whoever shows an API key or has signed in to manage. A token that only reads
// cannot even list them, since a URL may hold a secret.
func (s *Service) Routes(r gin.IRouter, signIn *signin.Service) {
	handle := func(status int, answer func(*gin.Context, Seller) (any, error)) gin.HandlerFunc {
		return httpapi.Handle(status, func(c *gin.Context) (any, error) {
			seller, err := sellerOf(c, signIn)
			if err != nil {
				return nil, err
			}
			return answer(c, seller)
		})
	}
	r.POST(Path, handle(http.StatusCreated, s.handleAdd))
	r.GET(Path, handle(http.StatusOK, func(c *gin.Context, seller Seller) (any, error) {
		hooks, err := s.list(c.Request.Context(), seller)
		return List{hooks}, err
	}))
	r.DELETE(Path+"/:id", handle(http.StatusOK, func(c *gin.Context, seller Seller) (any, error) {
		id, _ := uuid.Parse(c.Param("id")) // A malformed id names no webhook.
		return gin.H{"removed": id}, s.remove(c.Request.Context(), seller, id)
	}))
}

func sellerOf(c *gin.Context, signIn *signin.Service) (Seller, error) {
	identity, err := signIn.Seller(c, signin.Manage)
	return Seller{Network: identity.Network, ID: identity.Subject(), ListingsOf: cmp.Or(access.CallerOf(c).Owner, identity.Subject())}, err
}

func (s *Service) handleAdd(c *gin.Context, seller Seller) (any, error) {
	var r Registration
	// A misspelt field must not subscribe the seller to everything.
	if err := httpapi.ReadJSON(c, &r, json.RejectUnknownMembers(true)); err != nil {
		return nil, err
	}
	if wait := s.registrations.Take(access.CallerOf(c).Address, registrationRate, 1, time.Now()); wait > 0 {
		return nil, &httpapi.Error{
			Status: http.StatusTooManyRequests, Code: httpapi.CodeRateLimited, Retryable: true, RetryAfter: wait,
			Reason: "Too many webhooks were added from this address. Wait for Retry-After seconds.",
		}
	}
	return s.add(c.Request.Context(), seller, r)
}
