package search

import (
	"net/url"
	"strings"
)

// A Document is what search knows of a listing.
type Document struct {
	Name        string // the service's name
	Tool        string // an MCP tool's name
	Description string
	Tags        []string
	Resource    string // the URL
	Schema      string // SchemaText of the Bazaar declaration
	Owner       string // the account that is paid
}

// Text is what to embed for the document, most informative parts first, because
// the model reads only the start of a long text.
func (d Document) Text() string {
	text := make([]byte, 0, 1024)
	for _, part := range []string{spaced(d.Name), spaced(d.Tool), d.Description, strings.Join(d.Tags, ", "), spaced(d.address().Path), d.Schema} {
		separator := ". "
		for word := range strings.FieldsSeq(strings.TrimRight(strings.TrimSpace(part), ".")) {
			if len(text) > 0 {
				text = append(text, separator...)
			}
			text, separator = append(text, word...), " "
		}
	}
	return string(text)
}

func (d Document) address() *url.URL {
	address, err := url.Parse(d.Resource)
	if err != nil {
		return &url.URL{Path: d.Resource}
	}
	return address
}
