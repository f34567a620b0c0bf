package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/BurntSushi/toml"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// A Mistake is a fault in a gateway file.
type Mistake struct {
	Line    int    // 0 if the key and its table are both absent
	Key     string // empty if the fault is not in a single key
	Message string
}

// Mistakes are all the faults found in a file, by line.
type Mistakes []Mistake

func (m Mistakes) Error() string {
	lines := make([]string, len(m))
	for i, mistake := range m {
		if mistake.Line > 0 {
			lines[i] = fmt.Sprintf("line %d: ", mistake.Line)
		}
		if mistake.Key != "" {
			lines[i] += mistake.Key + ": "
		}
		lines[i] += mistake.Message
	}
	return strings.Join(lines, "; ")
}

// A file is TOML being read key by key, so that every mistake is found in one
// pass and can be given its line.
type file struct {
	source   string
	meta     toml.MetaData
	mistakes Mistakes
}

// A table is one of a file's tables. An absent one has no values.
type table struct {
	*file
	path   toml.Key
	line   int
	values map[string]toml.Primitive
	read   map[string]bool
}

func parse(text string) (*table, error) {
	root := &table{file: &file{source: text}, read: map[string]bool{}}
	var err error
	root.meta, err = toml.Decode(text, &root.values)
	if syntax, ok := errors.AsType[toml.ParseError](err); ok {
		return nil, Mistakes{{Line: syntax.Position.Line, Key: syntax.LastKey, Message: syntax.Message}}
	}
	return root, err
}

// lineProbe fails to decode any value, because the TOML library gives a value's position only in an error.
type lineProbe struct{}

func (lineProbe) UnmarshalTOML(any) error { return errors.ErrUnsupported }

// lineOf returns the key's line or, if it is absent, its table's.
func (t *table) lineOf(key string) int {
	if value, ok := t.values[key]; ok {
		probed, _ := errors.AsType[toml.ParseError](t.meta.PrimitiveDecode(value, &lineProbe{}))
		// Position.Line is where a multi-line value ends, so the line is counted from its start.
		if start := probed.Position.Start; probed.Position.Line > 0 && start <= len(t.source) {
			return 1 + strings.Count(t.source[:start], "\n")
		}
	}
	return t.line
}

// report records a mistake in a key, unless the key has one already.
func (t *table) report(key, format string, args ...any) {
	name := append(slices.Clone(t.path), key).String()
	if !slices.ContainsFunc(t.mistakes, func(m Mistake) bool { return m.Key == name }) {
		t.mistakes = append(t.mistakes, Mistake{Line: t.lineOf(key), Key: name, Message: fmt.Sprintf(format, args...)})
	}
}

func (f *file) err() error {
	if f.mistakes == nil {
		return nil
	}
	slices.SortStableFunc(f.mistakes, func(a, b Mistake) int { return cmp.Compare(a.Line, b.Line) })
	return f.mistakes
}

// value returns nil for an absent key.
func (t *table) value(key string) (value any) {
	t.read[key] = true
	if primitive, ok := t.values[key]; ok {
		_ = t.meta.PrimitiveDecode(primitive, &value) // anything fits an any
	}
	return value
}

func (t *table) require(keys ...string) {
	for _, key := range keys {
		if value := t.value(key); value == nil || value == "" {
			t.report(key, "it is required")
		}
	}
}

// reportUnknownKeys reports the keys that were never read, which are mostly typos.
func (t *table) reportUnknownKeys() {
	for _, key := range t.keys() {
		if !t.read[key] {
			t.report(key, "there is no such key here")
		}
	}
}

// keys returns the table's keys in the order written.
func (t *table) keys() (keys []string) {
	for _, key := range t.meta.Keys() {
		if n := len(t.path); len(key) > n && slices.Equal(key[:n], t.path) && !slices.Contains(keys, key[n]) {
			keys = append(keys, key[n])
		}
	}
	return keys
}

func get[T any](t *table, key, expected string, fallback T) T {
	value := t.value(key)
	if typed, ok := value.(T); ok {
		return typed
	} else if value != nil {
		t.report(key, "write %s", expected)
	}
	return fallback
}

func (t *table) table(key string) *table {
	inner := &table{file: t.file, path: append(slices.Clone(t.path), key), line: t.lineOf(key), read: map[string]bool{}}
	if get[object](t, key, "a table, as in ["+inner.path.String()+"]", nil) != nil {
		_ = t.meta.PrimitiveDecode(t.values[key], &inner.values) // it is a table
	}
	return inner
}

func (t *table) text(key, fallback string) string {
	text := get(t, key, "text in quotes", fallback)
	return strings.TrimSpace(strings.ReplaceAll(text, "\r\n", "\n"))
}

func (t *table) number(key string, fallback, least, most int) int {
	expected := fmt.Sprintf("a whole number from %d to %d, without quotes", least, most)
	number := int(get(t, key, expected, int64(fallback)))
	if number < least || number > most {
		t.report(key, "write %s", expected)
		return fallback
	}
	return number
}

// decimal reads 0.01 and "0.01" alike.
func (t *table) decimal(key string) string {
	switch number := t.value(key).(type) {
	case int64:
		return strconv.FormatInt(number, 10)
	case float64:
		return strconv.FormatFloat(number, 'f', -1, 64)
	}
	return t.text(key, "")
}

// flag returns nil for an absent key.
func (t *table) flag(key string) *bool {
	if t.value(key) == nil {
		return nil
	}
	return new(get(t, key, "true or false", false))
}

func (t *table) list(key string) (texts []string) {
	const expected = `a list such as ["a", "b"]`
	for _, item := range get[[]any](t, key, expected, nil) {
		text, ok := item.(string)
		if !ok {
			t.report(key, "write %s", expected)
		}
		texts = append(texts, text)
	}
	return texts
}

// document reads a JSON object, written as a TOML table or pasted into a string.
func (t *table) document(key string) jsontext.Value {
	value := t.value(key)
	text, err := json.Marshal(value, json.Deterministic(true))
	if pasted, ok := value.(string); ok {
		text, err = jsontext.AppendFormat(nil, []byte(pasted))
	}
	if err != nil {
		t.report(key, "it is not JSON: %s", strings.TrimPrefix(err.Error(), "jsontext: "))
	} else if jsontext.Value(text).Kind() != '{' {
		t.report(key, "write a table, or a JSON object between ''' and '''")
	}
	return text
}
