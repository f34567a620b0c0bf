package x402

import (
	"maps"
	"net/url"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// FormValues flattens an object of a declared example as a query or a form would
// carry it. It returns nil for any other JSON, and for an object that would exceed maxBytes.
func FormValues(object jsontext.Value, maxBytes int) url.Values {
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
			if size += len(name) + len(item); size > maxBytes {
				return nil
			}
			values.Add(name, PlainText(item))
		}
	}
	return values
}

// PlainText returns a JSON string's text, nothing for null, and any other value as JSON.
func PlainText(value jsontext.Value) string {
	var text string
	if json.Unmarshal(value, &text, Lenient) != nil {
		return string(value)
	}
	return text
}
