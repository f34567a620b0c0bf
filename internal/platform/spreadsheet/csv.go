// Package spreadsheet writes CSV that holds other people's text.
package spreadsheet

import (
	"encoding/csv"
	"io"
	"regexp"
	"strings"

	"github.com/souk402/souk/internal/platform/terminal"
)

// formula matches where one would start. Where the decimal mark is a comma, a spreadsheet also splits cells at a semicolon.
var formula = regexp.MustCompile(`(^|;)([ "]*[=+\-@])`)

// WriteCSV writes rows whose cells stay text. A cell that a spreadsheet would run as a
// formula gets an apostrophe before it, and one that could act on a terminal loses its control characters.
func WriteCSV(w io.Writer, rows [][]string) error {
	out := csv.NewWriter(w)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			// The expression is slow, and few cells could match it.
			if cells[i] = terminal.Text(cell); strings.IndexAny(cells[i], ` "=+-@`) == 0 || strings.Contains(cell, ";") {
				cells[i] = formula.ReplaceAllString(cells[i], "$1'$2")
			}
		}
		if err := out.Write(cells); err != nil {
			return err
		}
	}
	out.Flush()
	return out.Error()
}
