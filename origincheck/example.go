package origincheck

import (
	"bytes"
	"maps"
	"mime/multipart"
	"net/url"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/bazaar"
)

// A call is a request that can be made more than once.
type call struct {
	method, url, contentType string
	body                     []byte
}

func bare(method, url string) call {
	if bazaar.HasBody(method) {
		return call{method: method, url: url, contentType: "application/json", body: []byte("{}")}
	}
	return call{method: method, url: url}
}

// withExample reports false if the example adds nothing to the bare probe.
func withExample(q inquiry) (call, bool) {
	plain := bare(q.Operation, q.URL)
	c := plain
	if query := formValues(q.example.Query).Encode(); query != "" {
		c.url += "?" + query
	}
	switch body := q.example.Body; {
	case !bazaar.HasBody(c.method) || len(body) == 0:
	case q.example.BodyType == "text":
		c.contentType, c.body = "text/plain; charset=utf-8", []byte(plainText(body))
	case q.example.BodyType == "form-data":
		c.contentType, c.body = multipartForm(formValues(body))
	default:
		c.body = body
	}
	return c, c.url != plain.url || c.contentType != plain.contentType || !bytes.Equal(c.body, plain.body)
}

// formValues flattens a JSON object as a form would carry it. Anything else has no fields.
func formValues(object jsontext.Value) url.Values {
	var fields map[string]jsontext.Value
	if json.Unmarshal(object, &fields) != nil {
		return nil
	}
	values, size := url.Values{}, 0
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		var items []jsontext.Value
		if json.Unmarshal(fields[name], &items) != nil {
			items = []jsontext.Value{fields[name]}
		}
		for _, item := range items {
			// A long name over a long array would multiply.
			if size += len(name) + len(item); size > bazaar.MaxExampleBytes {
				return nil
			}
			values.Add(name, plainText(item))
		}
	}
	return values
}

// plainText returns a JSON string's text, and any other value as JSON.
func plainText(value jsontext.Value) string {
	var text string
	if json.Unmarshal(value, &text) != nil {
		return string(value)
	}
	return text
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
	if buffer.Len() > bazaar.MaxExampleBytes {
		return form.FormDataContentType(), nil
	}
	return form.FormDataContentType(), buffer.Bytes()
}
