package origincheck

import (
	"bytes"
	"maps"
	"mime/multipart"
	"net/url"
	"slices"

	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/sdk/x402"
)

// A call is a request that can be made more than once.
type call struct {
	method, url, contentType string
	body                     []byte
}

func emptyCall(method, url string) call {
	if rules.HasBody(method) {
		return call{method: method, url: url, contentType: "application/json", body: []byte("{}")}
	}
	return call{method: method, url: url}
}

// withExample reports false if the example adds nothing to the empty probe.
func withExample(t target) (call, bool) {
	plain := emptyCall(t.Operation, t.URL)
	c := plain
	if query := outbound.EncodeQuery(x402.FormValues(t.example.Query, rules.MaxExampleBytes)); query != "" {
		c.url += "?" + query
	}
	switch body := t.example.Body; {
	case !rules.HasBody(c.method) || len(body) == 0:
	case t.example.BodyType == "text":
		c.contentType, c.body = "text/plain; charset=utf-8", []byte(x402.PlainText(body))
	case t.example.BodyType == "form-data":
		c.contentType, c.body = multipartForm(x402.FormValues(body, rules.MaxExampleBytes))
	default:
		c.body = body
	}
	return c, c.url != plain.url || c.contentType != plain.contentType || !bytes.Equal(c.body, plain.body)
}

func multipartForm(values url.Values) (contentType string, body []byte) {
	var buffer bytes.Buffer
	form := multipart.NewWriter(&buffer)
	// Writes to a buffer do not fail.
	for _, name := range slices.Sorted(maps.Keys(values)) {
		for _, value := range values[name] {
			_ = form.WriteField(name, value)
		}
	}
	_ = form.Close()
	if buffer.Len() > rules.MaxExampleBytes {
		return form.FormDataContentType(), nil
	}
	return form.FormDataContentType(), buffer.Bytes()
}
