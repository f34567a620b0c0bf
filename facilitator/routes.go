package facilitator

import (
	"cmp"
	"fmt"
	"net/http"

	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/sdk/x402"
)

// Routes mounts the routes of the x402 facilitator protocol.
func (f *Facilitator) Routes(r gin.IRouter) {
	r.GET("/supported", func(c *gin.Context) { httpapi.JSON(c, http.StatusOK, f.Supported()) })
	r.POST("/verify", f.handleVerify)
	r.POST("/settle", f.handleSettle)
}

// Supported returns what the facilitator settles, and the accounts it signs with.
func (f *Facilitator) Supported() x402.Supported {
	supported := x402.Supported{Extensions: []string{}, Signers: map[string][]string{}}
	if f.catalog.isEnabled() {
		supported.Extensions = append(supported.Extensions, "bazaar")
	}
	for _, n := range f.networks {
		for _, s := range n.config.Schemes {
			if desk := n.desks[s.Name()]; desk != nil {
				supported.Kinds = append(supported.Kinds, x402.Kind{Version: x402.Version, Scheme: s.Name(), Network: n.id, Extra: desk.Supported()})
				continue
			}
			extra := fmt.Sprintf(`{"areFeesSponsored":true,"maxTransactionFeeStroops":%d`, n.sponsor.Fees.Ceiling)
			if contract, ok := n.config.Contracts[s.Name()]; ok {
				extra += fmt.Sprintf(`,"settlementContract":%q,"facilitator":%q`, contract, n.config.Settlers[0])
			}
			supported.Kinds = append(supported.Kinds, x402.Kind{Version: x402.Version, Scheme: s.Name(), Network: n.id, Extra: jsontext.Value(extra + "}")})
		}
		supported.Signers["stellar:*"] = append(supported.Signers["stellar:*"], n.sponsor.Signers()...)
	}
	return supported
}

// readRequest answers the caller itself, and returns nil, if there is no payment to judge.
func (f *Facilitator) readRequest(c *gin.Context, caller access.Caller) *x402.Request {
	body, err := httpapi.ReadBody(c)
	var request *x402.Request
	if err == nil {
		request, err = parseRequest(body)
	}
	if err = cmp.Or(access.Count(c, err == nil && f.isVoucher(request)), err); err == nil {
		if n := f.network(request.Requirements.Network); n != nil {
			err = caller.Admit(n.id, n.config.RequireKey)
		}
	}
	if err != nil {
		httpapi.Fail(c, err)
		return nil
	}
	return request
}

func (f *Facilitator) isVoucher(request *x402.Request) bool {
	n := f.network(request.Requirements.Network)
	if n == nil {
		return false
	}
	s, _ := n.config.SchemeNamed(request.Requirements.Scheme)
	deferred, ok := s.(scheme.Deferred)
	return ok && deferred.IsVoucher(request.Payload)
}

func (f *Facilitator) handleVerify(c *gin.Context) {
	caller := access.CallerOf(c)
	if request := f.readRequest(c, caller); request != nil {
		response, extensions := f.Verify(c.Request.Context(), request, caller, c.GetHeader(x402.HeaderIdempotencyKey))
		c.Header(x402.HeaderExtensionResponses, extensions)
		httpapi.JSON(c, http.StatusOK, &response)
	}
}

func (f *Facilitator) handleSettle(c *gin.Context) {
	caller := access.CallerOf(c)
	if request := f.readRequest(c, caller); request != nil {
		request.Served = c.GetHeader(x402.HeaderServed)
		response, extensions := f.Settle(c.Request.Context(), request, caller, c.GetHeader(x402.HeaderIdempotencyKey))
		c.Header(x402.HeaderExtensionResponses, extensions)
		httpapi.JSON(c, http.StatusOK, &response)
	}
}
