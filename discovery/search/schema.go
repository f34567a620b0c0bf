package search

import (
	"bytes"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// SchemaText gathers the property names and descriptions in JSON documents,
// such as a Bazaar declaration's info and schema. It follows the order of their
// keys, so give it canonical JSON, as the catalog stores. A document that is
// not JSON adds nothing.
func SchemaText(documents ...[]byte) string {
	var r schemaReader
	for _, document := range documents {
		before := len(r.parts)
		r.decoder.Reset(bytes.NewBuffer(document), jsontext.AllowDuplicateNames(true))
		if r.read(noNames) != nil {
			r.parts = r.parts[:before]
		}
	}
	seen := map[string]bool{"": true}
	return strings.Join(slices.DeleteFunc(r.parts, func(part string) bool {
		repeated := seen[part]
		seen[part] = true
		return repeated
	}), " ")
}

type schemaReader struct {
	decoder jsontext.Decoder
	parts   []string
}

// A naming says whether an object's keys are the names of parameters.
type naming int

const (
	noNames naming = iota
	declaredNames
	// An example request names its parameters even when no schema does. A schema may stand in its place.
	exampleNames
)

func (r *schemaReader) read(keys naming) error {
	switch token, err := r.decoder.ReadToken(); {
	case err != nil:
		return err
	case token.Kind() == '{':
		return r.readObject(keys)
	case token.Kind() != '[':
		return nil
	}
	for r.decoder.PeekKind() != ']' {
		if err := r.read(noNames); err != nil {
			return err
		}
	}
	_, err := r.decoder.ReadToken()
	return err
}

// readObject adds an object's names, then its description, and then what its members hold.
func (r *schemaReader) readObject(keys naming) error {
	start, names := len(r.parts), make([]string, 0, 8)
	for r.decoder.PeekKind() != '}' {
		key, err := r.decoder.ReadValue()
		if err != nil {
			return err
		}
		if keys != noNames && !isEnvelopeKey(key) {
			names = append(names, spaced(unquote(key)))
		}
		switch string(key) {
		case `"description"`:
			err = r.readDescription(start)
		case `"properties"`:
			if err = r.read(declaredNames); keys == exampleNames {
				keys, names = noNames, nil
			}
		case `"queryParams"`, `"body"`:
			err = r.read(exampleNames)
		default:
			err = r.read(noNames)
		}
		if err != nil {
			return err
		}
	}
	r.parts = slices.Insert(r.parts, start, names...)
	_, err := r.decoder.ReadToken()
	return err
}

func (r *schemaReader) readDescription(place int) error {
	if r.decoder.PeekKind() != '"' {
		return r.read(noNames)
	}
	token, err := r.decoder.ReadToken()
	r.parts = slices.Insert(r.parts, place, token.String())
	return err
}

// isEnvelopeKey reports whether a key belongs to the bazaar extension itself, and so says nothing about a resource.
func isEnvelopeKey(key jsontext.Value) bool {
	switch string(key[1 : len(key)-1]) {
	case "input", "output", "type", "method", "queryParams", "pathParams", "body", "bodyType", "headers",
		"example", "format", "toolName", "inputSchema", "transport":
		return true
	}
	return false
}

func unquote(key jsontext.Value) string {
	text, _ := jsontext.AppendUnquote(nil, key) // the decoder has checked it
	return string(text)
}
