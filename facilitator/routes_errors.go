package facilitator

import (
	"github.com/gin-gonic/gin"

	"github.com/souk402/souk/internal/platform/httpapi"
)

// ProtocolErrors is middleware that adds, to each HTTP error of /verify and /settle, the fields from
// which stock x402 clients read a reason. It must come before any middleware that can refuse a request.
func ProtocolErrors(c *gin.Context) {
	httpapi.WriteErrorsWith(c, func(c *gin.Context, refusal *httpapi.Error) {
		body, code := gin.H{"error": refusal}, refusal.Code
		if code == httpapi.CodeBadRequest {
			code = "invalid_payload"
		}
		switch c.FullPath() {
		case "/verify":
			body["isValid"], body["invalidReason"], body["invalidMessage"] = false, code, refusal.Reason
		case "/settle":
			body["success"], body["errorReason"], body["errorMessage"] = false, code, refusal.Reason
			body["transaction"], body["network"] = "", ""
		}
		httpapi.JSON(c, refusal.Status, body)
	})
}
