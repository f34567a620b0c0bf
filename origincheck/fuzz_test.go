package origincheck

import (
	"net/url"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/bazaar/rules"
)

// A buyer writes the example, and must not steer the request with it or make it large.
func FuzzExample(f *testing.F) {
	f.Add(`{"a":["b",1,{"c":"#/.."}]}`, `{"file":"x"}`, "form-data")
	f.Add(`[]`, `"text"`, "text")
	f.Fuzz(func(t *testing.T, query, body, bodyType string) {
		if len(query)+len(body) > rules.MaxExampleBytes {
			return
		}
		c, _ := withExample(target{
			Subject: rules.Subject{URL: "https://example.com/a", Operation: "POST"},
			example: rules.Example{Query: jsontext.Value(query), Body: jsontext.Value(body), BodyType: bodyType},
		})
		sent, err := url.Parse(c.url)
		if err != nil || sent.Host != "example.com" || sent.Path != "/a" || sent.Fragment != "" || len(c.body) > rules.MaxExampleBytes {
			t.Fatalf("the request is %s with %d bytes: %v", c.url, len(c.body), err)
		}
	})
}
