package rules

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// wrappedAt lists where the stock packages nest a seller's own schemas inside the extension's
// schema. A $ref that starts with "#" then resolves from the outer schema, and often breaks.
var wrappedAt = []jsontext.Pointer{
	"/properties/input/properties/body",
	"/properties/input/properties/queryParams",
	"/properties/input/properties/pathParams",
	"/properties/output/properties/example",
}

// referenceFix returns the advice for a schema with a $ref that the wrapping may have broken, or "".
// It suggests a prefix only if the reference would resolve with that prefix.
func referenceFix(schema jsontext.Value) (fix string) {
	var root any
	if json.Unmarshal(schema, &root) != nil {
		return ""
	}
	// "#" itself leads to the wrapper, which is seldom what its author meant.
	broken := func(target jsontext.Pointer) bool { return target == "" || ValueAt(root, target) == nil }
	for _, place := range wrappedAt {
		own := ValueAt(root, place)
		if slices.ContainsFunc(references(own), func(target jsontext.Pointer) bool { return broken(target) && ValueAt(own, target) != nil }) {
			return `Your schema gets wrapped, so inline its $ref or start it with "#` + string(place) + `".`
		}
	}
	if slices.ContainsFunc(references(root), broken) {
		return "If a $ref is the cause: your schema gets wrapped, so inline it."
	}
	return ""
}

// references returns the JSON pointer of each $ref under node that has one.
func references(node any) (targets []jsontext.Pointer) {
	children, _ := node.([]any)
	if object, ok := node.(map[string]any); ok {
		if ref, _ := object["$ref"].(string); ref == "#" || strings.HasPrefix(ref, "#/") {
			targets = append(targets, jsontext.Pointer(ref[1:]))
		}
		children = slices.Collect(maps.Values(object))
	}
	for _, child := range children {
		targets = append(targets, references(child)...)
	}
	return targets
}

// ValueAt follows a pointer through objects and arrays, and returns nil if it leads nowhere.
func ValueAt(node any, pointer jsontext.Pointer) any {
	for token := range pointer.Tokens() {
		object, _ := node.(map[string]any)
		array, _ := node.([]any)
		node = object[token]
		if i, err := strconv.Atoi(token); err == nil && i >= 0 && i < len(array) {
			node = array[i]
		}
	}
	return node
}
