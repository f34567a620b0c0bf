package schemacheck

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
)

func newChecker(t *testing.T) *Checker {
	t.Helper()
	c := New()
	t.Cleanup(c.Close)
	return c
}

func kindOf(t *testing.T, err error) Kind {
	t.Helper()
	if err == nil {
		return 0
	}
	failure, ok := errors.AsType[*Failure](err)
	if !ok {
		t.Fatalf("no result: %v", err)
	}
	return failure.Kind
}

// doubling is a small schema whose cost doubles with each level.
func doubling(levels int) string {
	var defs strings.Builder
	for i := range levels {
		fmt.Fprintf(&defs, `"d%d":{"allOf":[{"$ref":"#/$defs/d%[2]d"},{"$ref":"#/$defs/d%[2]d"}]},`, i, i+1)
	}
	return fmt.Sprintf(`{"$ref":"#/$defs/d0","$defs":{%s"d%d":{"type":"object"}}}`, &defs, levels)
}

func nested(levels int) string {
	return strings.Repeat(`{"a":`, levels) + "1" + strings.Repeat("}", levels)
}

func sized(bytes int) string { return `{"a":"` + strings.Repeat("x", bytes-8) + `"}` }

func TestCheck(t *testing.T) {
	t.Parallel()
	c := newChecker(t)
	for _, tt := range []struct {
		name, schema, info string
		want               Kind
		says               string
	}{
		{"passes", `{"required":["a"]}`, `{"a":1}`, 0, ""},
		{"names the field", `{"properties":{"a/b":{"items":{"type":"string"}}}}`, `{"a/b":["x",2]}`, DocumentInvalid, "/a~1b/1: got number, want string"},
		{"names the keyword", `{"properties":{"a":{"required":true}}}`, `{}`, SchemaInvalid, "/properties/a/required"},
		{"names a broken reference", `{"$ref":"#/$defs/A"}`, `{}`, SchemaInvalid, `"#/$defs/A" points at nothing`},
		{"names a broken pattern", `{"properties":{"a":{"pattern":"("}}}`, `{}`, SchemaInvalid, "/properties/a/pattern"},
		{"at the size limit, spaces aside", sized(MaxBytes) + "  ", sized(MaxBytes), 0, ""},
		{"schema too large", sized(MaxBytes + 1), `{}`, TooLarge, "schema is 32769 bytes"},
		{"info too large", `{}`, sized(MaxBytes + 1), TooLarge, "info is 32769 bytes"},
		{"at the depth limit", nested(MaxDepth), nested(MaxDepth), 0, ""},
		{"too deep", `{}`, nested(MaxDepth + 1), TooLarge, "32 levels"},
		{"external reference", `{"items":{"$ref":"other.json"}}`, `{}`, ExternalReference, "/items/$ref"},
		{"external id", `{"$id":"urn:example:a"}`, `{}`, ExternalReference, "/$id"},
		{"reference that is no string", `{"properties":{"$ref":{}}}`, `{}`, ExternalReference, "/properties/$ref"},
		{"$ref as a value", `{"title":"$ref","required":["$ref","x"]}`, `{"$ref":"y","x":1}`, 0, ""},
		{"endless reference", `{"$ref":"#"}`, `{}`, DocumentInvalid, "cycle"},
		{"lookahead", `{"properties":{"a":{"pattern":"^(?!-)\\p{L}+$"}}}`, `{"a":"été"}`, 0, ""},
		{"inline flag", `{"pattern":"(?i)a"}`, `{}`, SchemaInvalid, "inline flags"},
		{"what only looks like one", `{"pattern":"\\(?i\\)[(?i)]"}`, `{}`, 0, ""},
		{"$ does not match before a newline", `{"properties":{"a":{"pattern":"^a$"}}}`, `{"a":"a\n"}`, DocumentInvalid, "/a"},
		{"formats are not asserted", `{"properties":{"a":{"format":"email"}}}`, `{"a":"x"}`, 0, ""},
		{"nullable", `{"properties":{"const":{"type":"string","nullable":true}}}`, `{"const":null}`, 0, ""},
		{"huge exponent", `{"properties":{"a":{"minimum":0}}}`, `{"a":1e9999999}`, DocumentInvalid, "/a: the number is too large"},
		{"duplicate key", `{}`, `{"a":1,"a":2}`, DocumentInvalid, "duplicate"},
		{"exponential schema", doubling(40), `{}`, Timeout, "250 ms"},
		{"backtracking under not", `{"properties":{"a":{"not":{"pattern":"^(a|aa)+\\1$"}}}}`, `{"a":"` + strings.Repeat("a", 80) + `!"}`, Timeout, "250 ms"},
		{"works after a timeout", `{"required":["b"]}`, `{"b":1}`, 0, ""},
	} {
		t.Run(tt.name, func(t *testing.T) {
			err := c.Check(t.Context(), "testnet", []byte(tt.schema), []byte(tt.info))
			if kindOf(t, err) != tt.want || err != nil && !strings.Contains(err.Error(), tt.says) {
				t.Errorf("got kind %d, %v; want kind %d, saying %q", kindOf(t, err), err, tt.want, tt.says)
			}
		})
	}
}

func TestValidate(t *testing.T) {
	t.Parallel()
	c := newChecker(t)
	local := t.TempDir() + "/schema.json"
	if err := os.WriteFile(local, []byte(`{}`), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, tt := range []struct {
		name, schema string
		document     []byte
		want         Kind
	}{
		{"decimal multiples are exact", `{"multipleOf":0.01}`, []byte(`19.99`), 0},
		{"a large document", `{"required":["a"]}`, []byte(sized(4 << 20)), 0},
		{"the schema alone", `{"required":["a"]}`, nil, 0},
		{"an empty document", `{"required":["a"]}`, []byte{}, DocumentInvalid},
		{"a bad schema alone", `{"type":"text"}`, nil, SchemaInvalid},
		{"files are never read", `{"$ref":"file://` + local + `"}`, nil, SchemaInvalid},
	} {
		if err := c.Validate(t.Context(), "input", []byte(tt.schema), tt.document); kindOf(t, err) != tt.want {
			t.Errorf("%s: got %v, want kind %d", tt.name, err, tt.want)
		}
	}
}

func TestResultsNeedNoChildTheSecondTime(t *testing.T) {
	t.Parallel()
	c := newChecker(t)
	schema := []byte(`{"required":["a"]}`)
	for range 2 {
		if err := c.Check(t.Context(), "testnet", schema, []byte(`{"a":1}`)); err != nil {
			t.Error(err)
		}
		if kindOf(t, c.Check(t.Context(), "testnet", schema, []byte(`{}`))) != DocumentInvalid {
			t.Error("a missing field passed")
		}
		c.Close()
	}
	if err := c.Check(t.Context(), "testnet", schema, []byte(`{"a":2}`)); !errors.Is(err, ErrBusy) {
		t.Errorf("a new check after Close: got %v, want ErrBusy", err)
	}
}

func TestOneLaneDoesNotDelayAnother(t *testing.T) {
	t.Parallel()
	c := newChecker(t)
	testnet := newLane(defaultWaitTimeout)
	c.lanes["testnet"] = testnet
	testnet.slots.TryAcquire(childrenPerLane)

	gone, cancel := context.WithCancel(t.Context())
	cancel()
	if err := c.Check(gone, "testnet", []byte(`{}`), []byte(`{}`)); !errors.Is(err, context.Canceled) {
		t.Errorf("on the full lane: got %v, want the context's error", err)
	}
	if err := c.Check(t.Context(), "pubnet", []byte(`{}`), []byte(`{}`)); err != nil {
		t.Errorf("the same check on another lane: %v", err)
	}
}

func TestConcurrentChecksGetTheirOwnResults(t *testing.T) {
	t.Parallel()
	c := newChecker(t)
	var group sync.WaitGroup
	for i := range 100 {
		group.Go(func() {
			err := c.Check(t.Context(), "testnet", []byte(`{"maximum":49,"pattern":""}`), fmt.Append(nil, i))
			if (err == nil) != (i < 50) || errors.Is(err, ErrBusy) {
				t.Errorf("%d: got %v", i, err)
			}
		})
	}
	group.Wait()
	if started := len(c.lanes["testnet"].idle); started == 0 || started > childrenPerLane {
		t.Errorf("%d children, want 1 to %d", started, childrenPerLane)
	}
}
