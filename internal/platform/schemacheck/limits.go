package schemacheck

import (
	"bytes"
	"cmp"
	"fmt"
	"iter"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// Limits on the schema and the info of a Bazaar extension.
const (
	MaxBytes = 32 << 10
	MaxDepth = 32
)

// checkLimits applies the rules that need no validator, in linear time.
func checkLimits(schema, info []byte) *Failure {
	if failure := cmp.Or(checkSize("schema", schema, SchemaInvalid), checkSize("info", info, DocumentInvalid)); failure != nil {
		return failure
	}
	return checkReferences(schema)
}

func checkSize(name string, text []byte, malformed Kind) *Failure {
	compact, err := jsontext.AppendFormat(nil, text)
	if err != nil {
		return fail(malformed, "", fmt.Sprintf("%s is not valid JSON: %v", name, err))
	}
	if len(compact) > MaxBytes {
		return fail(TooLarge, "", fmt.Sprintf("%s is %d bytes as JSON; the limit is %d", name, len(compact), MaxBytes))
	}
	for tokens := range walk(compact) {
		if tokens.StackDepth() > MaxDepth {
			return fail(TooLarge, clip(string(tokens.StackPointer())), fmt.Sprintf("%s is nested more than %d levels deep", name, MaxDepth))
		}
	}
	return nil
}

// walk yields each token of valid JSON, with the decoder that knows its place.
func walk(text []byte) iter.Seq2[*jsontext.Decoder, jsontext.Token] {
	return func(yield func(*jsontext.Decoder, jsontext.Token) bool) {
		tokens := jsontext.NewDecoder(bytes.NewBuffer(text))
		for {
			if token, err := tokens.ReadToken(); err != nil || !yield(tokens, token) {
				return
			}
		}
	}
}

// isName reports whether the token just read names a member of an object.
func isName(tokens *jsontext.Decoder, token jsontext.Token) bool {
	container, read := tokens.StackIndex(tokens.StackDepth())
	return token.Kind() == '"' && container == '{' && read%2 == 1
}

// checkReferences reports the first $ref, $dynamicRef or $id that does not
// start with #. Like the stock check it looks everywhere, examples included.
func checkReferences(schema []byte) *Failure {
	for tokens, token := range walk(schema) {
		if !isName(tokens, token) {
			continue
		}
		if name := token.String(); name == "$ref" || name == "$dynamicRef" || name == "$id" {
			pointer := clip(string(tokens.StackPointer()))
			value, err := tokens.ReadToken()
			if err != nil || value.Kind() != '"' || !strings.HasPrefix(value.String(), "#") {
				return fail(ExternalReference, pointer, name+` must be a string that starts with "#"; remove it, or inline what it names`)
			}
		}
	}
	return nil
}
