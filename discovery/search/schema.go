package search

import (
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// envelopeKeys belong to the bazaar extension itself, and so say nothing about a resource.
var envelopeKeys = []string{
	"input", "output", "type", "method", "queryParams", "pathParams", "body", "bodyType", "headers",
	"example", "format", "toolName", "inputSchema", "transport",
}

// SchemaText gathers the distinct property names and descriptions in JSON documents,
// such as a Bazaar declaration's info and schema. A document that is not JSON adds nothing.
func SchemaText(documents ...[]byte) string {
	var parts []string
	for _, document := range documents {
		var value any
		if json.Unmarshal(document, &value, jsontext.AllowDuplicateNames(true)) == nil {
			parts = appendSchemaText(parts, "", value)
		}
	}
	seen := map[string]bool{"": true}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool {
		repeated := seen[part]
		seen[part] = true
		return repeated
	}), " ")
}

// appendSchemaText adds the text of the value found under a key: an object's names, then its description, then its members' text.
func appendSchemaText(parts []string, key string, value any) []string {
	elements, _ := value.([]any)
	for _, element := range elements {
		parts = appendSchemaText(parts, "", element)
	}
	object, ok := value.(map[string]any)
	if !ok {
		return parts
	}
	names := slices.Sorted(maps.Keys(object))
	// The keys of an example request name its parameters too, unless the object is a schema.
	_, isSchema := object["properties"]
	if key == "properties" || (key == "queryParams" || key == "body") && !isSchema {
		for _, name := range names {
			if !slices.Contains(envelopeKeys, name) {
				parts = append(parts, spaced(name))
			}
		}
	}
	if description, ok := object["description"].(string); ok {
		parts = append(parts, description)
	}
	for _, name := range names {
		parts = appendSchemaText(parts, name, object[name])
	}
	return parts
}
