package schemacheck

import (
	"slices"
	"strings"
)

// Most schemas are small and simple, and are checked in this process. If a schema has none
// of costlyWords, each of its values is compared with each value of the document at most
// once. These limits keep the slowest such check well inside [Budget].
const (
	maxCheapBytes        = 8 << 10
	maxCheapSchemaValues = 512
	maxCheapPairs        = 1 << 14
	// A number past this length, or with an exponent, makes for long arithmetic.
	maxCheapNumberBytes = 20
	// The validator copies the path of each subschema and each fault many times over.
	maxCheapPathBytes = 256
)

// costlyWords are the keywords that can make a check slow, and the "regex" format, which compiles the document's strings.
var costlyWords = []string{"$ref", "$dynamicRef", "$recursiveRef", "pattern", "patternProperties", "uniqueItems", "regex"}

// tooCostly is a cost that exceeds every limit above.
const tooCostly = maxCheapPairs + 1

// estimateCost counts the values in a JSON text. It returns tooCostly if the text is long or
// deep, or holds a long number, a long path or one of the given words.
func estimateCost(text []byte, words ...string) (values int) {
	if len(text) > maxCheapBytes {
		return tooCostly
	}
	for tokens, token := range walk(text) {
		switch kind := token.Kind(); {
		case tokens.StackDepth() > MaxDepth,
			kind == '0' && isLong(token.String()),
			isName(tokens, token) && len(tokens.StackPointer()) > maxCheapPathBytes,
			kind == '"' && words != nil && slices.Contains(words, token.String()):
			return tooCostly
		case kind != '}' && kind != ']' && !isName(tokens, token):
			values++
		}
	}
	return max(values, 1)
}

func isLong(number string) bool {
	return len(number) > maxCheapNumberBytes || strings.ContainsAny(number, "eE")
}

// isCheap reports whether checking the document against the schema is certain to be quick.
func isCheap(schema, document []byte) bool {
	schemaCost := estimateCost(schema, costlyWords...)
	return schemaCost <= maxCheapSchemaValues && schemaCost*estimateCost(document) <= maxCheapPairs
}
