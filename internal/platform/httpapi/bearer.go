package httpapi

import (
	"net/http"
	"strings"
)

// BearerToken returns the token in a request's Authorization header, or "" if that names another scheme.
func BearerToken(r *http.Request) string {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}
