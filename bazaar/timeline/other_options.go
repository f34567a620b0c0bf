package timeline

import (
	"fmt"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// otherOptionsField holds the origin's options that do not pay the listing's owner.
const otherOptionsField jsontext.Pointer = "/content/otherOptions"

// firstOtherOptions reports the other options of the first visible content as added, since there is no earlier content to compare with.
func firstOtherOptions(content jsontext.Value) []Change {
	var d differ
	var fields object
	if decode(content, '{', &fields) {
		d.value(otherOptionsField, nil, fields[otherOptionsField.LastToken()])
	}
	return d.changes
}

func writeOtherOptions(value jsontext.Value, price func(asset, amount string) string) string {
	var others []struct {
		Terms    option `json:",embed"`
		Position int    `json:"position"`
	}
	decode(value, '[', &others)
	written := make([]string, len(others))
	for i, other := range others {
		place := fmt.Sprintf("option %d", other.Position+1)
		if other.Position == 0 {
			place = "first, so stock buyers pay it"
		}
		written[i] = fmt.Sprintf("%s (%s)", other.Terms.write(price), place)
	}
	return strings.Join(written, "; ")
}
