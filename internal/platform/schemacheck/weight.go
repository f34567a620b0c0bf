package schemacheck

import (
	"slices"
	"strings"
)

// Most schemas are small and plain, and are checked in this process. Without the
// costly words, each part of a schema meets each part of a document at most once.
// These limits keep the slowest such check well inside [Budget].
const (
	lightBytes        = 8 << 10
	lightSchemaValues = 512
	lightPairs        = 1 << 14
	// A number past this length, or with an exponent, makes for long arithmetic.
	lightNumberBytes = 20
	// The validator copies the path of each subschema and each fault many times over.
	lightPathBytes = 256
)

// costlyWords are keywords, and the format that compiles a document's strings.
var costlyWords = []string{"$ref", "$dynamicRef", "$recursiveRef", "pattern", "patternProperties", "uniqueItems", "regex"}

// heavy is a weight past every limit.
const heavy = lightPairs + 1

// weigh counts the values in a JSON text. It is heavy if the text is long or
// deep, or holds a long number, a long path or one of these words.
func weigh(text []byte, words ...string) (values int) {
	if len(text) > lightBytes {
		return heavy
	}
	for tokens, token := range walk(text) {
		switch kind := token.Kind(); {
		case tokens.StackDepth() > MaxDepth,
			kind == '0' && isLong(token.String()),
			isName(tokens, token) && len(tokens.StackPointer()) > lightPathBytes,
			kind == '"' && words != nil && slices.Contains(words, token.String()):
			return heavy
		case kind != '}' && kind != ']' && !isName(tokens, token):
			values++
		}
	}
	return max(values, 1)
}

func isLong(number string) bool {
	return len(number) > lightNumberBytes || strings.ContainsAny(number, "eE")
}

func weighSchema(schema []byte) int { return weigh(schema, costlyWords...) }

// isLight reports whether no check of this document by a schema of this weight can be slow.
func isLight(schemaWeight int, document []byte) bool {
	return schemaWeight <= lightSchemaValues && schemaWeight*weigh(document) <= lightPairs
}
