package bazaar

import (
	"database/sql/driver"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype/zeronull"
)

// columns maps the names of columns to pointers to the fields that hold
// them, so that one list serves to read a row and to write it.
type columns map[string]any

// with adds more columns, and returns c.
func (c columns) with(more columns) columns {
	maps.Copy(c, more)
	return c
}

// list formats each column's name, and joins the results with commas.
func (c columns) list(format string) string {
	names := slices.Sorted(maps.Keys(c))
	for i, name := range names {
		names[i] = fmt.Sprintf(format, name)
	}
	return strings.Join(names, ", ")
}

// scan reads each column of the row into the field of its name.
func (c columns) scan(row pgx.CollectableRow) error {
	fields := make([]any, len(row.FieldDescriptions()))
	for i, column := range row.FieldDescriptions() {
		if fields[i] = c[column.Name]; fields[i] == nil {
			return fmt.Errorf("no field for the column %s", column.Name)
		}
	}
	return row.Scan(fields...)
}

// nullable reads NULL as the zero time, and writes the zero time as NULL.
func nullable(t *time.Time) *zeronull.Timestamptz { return (*zeronull.Timestamptz)(t) }

// A jsonField is a field that is stored as JSON. Reading NULL leaves the field as it is, and a nil field is written as NULL.
type jsonField struct{ pointer any }

func asJSON(pointer any) *jsonField { return &jsonField{pointer} }

func (f *jsonField) ScanBytes(column []byte) error {
	if column == nil {
		return nil
	}
	// We wrote the column, so there is no need to look for repeated names.
	return json.Unmarshal(column, f.pointer, jsontext.AllowDuplicateNames(true))
}

func (f *jsonField) Value() (driver.Value, error) {
	text, err := json.Marshal(f.pointer, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	if err != nil || string(text) == "null" {
		return nil, err
	}
	return string(text), nil
}
