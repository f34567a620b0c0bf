// Package problem writes errors in the form that the A2A payment extension requires.
package problem

import (
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/souk402/souk/internal/platform/httpapi"
)

// Fail answers with err as an RFC 7807 problem document, which also carries Souk's code.
func Fail(c *gin.Context, err error) {
	refusal := httpapi.Explain(c, err)
	c.Header("Content-Type", "application/problem+json")
	httpapi.JSON(c, refusal.Status, gin.H{
		"type": "about:blank", "title": http.StatusText(refusal.Status), "status": refusal.Status,
		"detail": refusal.Reason, "code": refusal.Code,
	})
}
