// Package timeline says what changed between a listing's versions, in the same
// terms for the API, the pages and the auditor.
package timeline

import (
	"bytes"
	"maps"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/sdk/x402"
)

// A Kind classifies a change. Every kind but Other affects what a buyer pays, or to whom.
type Kind string

// The kinds of change.
const (
	Price  Kind = "price"
	Payee  Kind = "payee"
	Owner  Kind = "owner"
	Option Kind = "option" // a payment option was added or removed, or another came first
	Other  Kind = "other"
)

// A Change is one field's difference. From is absent if the field was added,
// and To if it was removed.
type Change struct {
	Field jsontext.Pointer `json:"field"`
	Kind  Kind             `json:"kind"`
	From  jsontext.Value   `json:"from,omitzero"`
	To    jsontext.Value   `json:"to,omitzero"`
	// Asset is the token of the payment option that changed.
	Asset string `json:"asset,omitzero"`
	// Scheme is that of the option whose price changed.
	Scheme string `json:"scheme,omitzero"`
}

// maxFieldLength is where Diff stops descending. Without it, many values under
// one long key would make a difference far larger than both versions.
const maxFieldLength = 160

// Diff lists the fields that differ between two versions. Content is compared
// only if both versions show it.
func Diff(from, to logformat.Version) []Change {
	var d differ
	d.text("/owner", Owner, from.Owner, to.Owner)
	d.text("/state", Other, from.State, to.State)
	d.text("/trust", Other, from.Trust, to.Trust)
	if from.Content != nil && to.Content != nil {
		d.value("/content", from.Content, to.Content)
	}
	return d.changes
}

type differ struct{ changes []Change }

type object = map[string]jsontext.Value

func (d *differ) text(field jsontext.Pointer, kind Kind, from, to string) {
	if from != to {
		quote := func(s string) jsontext.Value {
			quoted, _ := jsontext.AppendQuote(nil, s) // invalid UTF-8 is replaced
			return quoted
		}
		d.changes = append(d.changes, Change{Field: field, Kind: kind, From: quote(from), To: quote(to)})
	}
}

func (d *differ) value(field jsontext.Pointer, from, to jsontext.Value) {
	if bytes.Equal(from, to) {
		return
	}
	var fromObject, toObject object
	var fromOptions, toOptions []jsontext.Value
	switch {
	case field == otherOptionsField:
		// The whole list is one change, since their order matters as much as their terms.
		d.changes = append(d.changes, Change{Field: field, Kind: Payee, From: from, To: to})
	case field == "/content/accepts" && decode(from, '[', &fromOptions) && decode(to, '[', &toOptions):
		d.options(field, fromOptions, toOptions)
	case len(field) < maxFieldLength && decode(from, '{', &fromObject) && decode(to, '{', &toObject):
		names := slices.AppendSeq(slices.Collect(maps.Keys(fromObject)), maps.Keys(toObject))
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			d.value(field.AppendToken(name), fromObject[name], toObject[name])
		}
	default:
		d.changes = append(d.changes, Change{Field: field, Kind: Other, From: from, To: to})
	}
}

// decode reports whether the value is of this kind and was decoded. It skips the check for repeated names, which canonical JSON cannot have.
func decode(value jsontext.Value, kind jsontext.Kind, into any) bool {
	return value.Kind() == kind && json.Unmarshal(value, into, jsontext.AllowDuplicateNames(true)) == nil
}

// option is what identifies a payment option, and what it costs.
type option struct {
	Scheme  string `json:"scheme"`
	Network string `json:"network"`
	Asset   string `json:"asset"`
	PayTo   string `json:"payTo"`
	Amount  string `json:"amount"`
}

func (o option) write(price func(asset, amount string) string) string {
	if o.Amount == "" {
		return "an unreadable amount to " + o.PayTo
	}
	return x402.PriceText(o.Scheme, price(o.Asset, o.Amount)) + x402.InstantNote(o.Scheme) + " to " + o.PayTo
}

func readOption(value jsontext.Value) (o option) {
	decode(value, '{', &o) // a malformed option is compared as an empty one
	return o
}

func readOptions(values []jsontext.Value) []option {
	options := make([]option, len(values))
	for i, value := range values {
		options[i] = readOption(value)
	}
	return options
}

// options compares payment options by what they are, not by their index, so
// that a new first option does not read as a change of price. A field names an
// option by its place in the later version, or in the earlier if it is gone.
func (d *differ) options(field jsontext.Pointer, from, to []jsontext.Value) {
	before, after := readOptions(from), readOptions(to)
	earlier := pairOptions(before, after)
	kept := make([]bool, len(from))
	for j, value := range to {
		at, asset := field.AppendToken(strconv.Itoa(j)), after[j].Asset
		i, paired := earlier[j]
		if !paired {
			d.changes = append(d.changes, Change{Field: at, Kind: Option, To: value, Asset: asset})
			continue
		}
		kept[i] = true
		var within differ
		within.value(at, from[i], value)
		for _, change := range within.changes {
			change.Asset = asset
			switch change.Field {
			case at + "/amount":
				change.Kind, change.Scheme = Price, after[j].Scheme
			case at + "/payTo":
				change.Kind = Payee
			}
			d.changes = append(d.changes, change)
		}
	}
	for i, value := range from {
		if !kept[i] {
			d.changes = append(d.changes, Change{Field: field.AppendToken(strconv.Itoa(i)), Kind: Option, From: value, Asset: before[i].Asset})
		}
	}
	// Stock buyers pay the first option, so a new order alone can change what they pay.
	if i, paired := earlier[0]; paired && i != 0 && kept[0] {
		d.changes = append(d.changes, Change{Field: field.AppendToken("0"), Kind: Option, From: from[0], To: to[0], Asset: after[0].Asset})
	}
}

// pairOptions finds, for each index in to, the index of the same option in from. It pairs
// identical options first, then those that differ in amount, and then those that differ in payee too.
func pairOptions(from, to []option) map[int]int {
	earlier, taken := map[int]int{}, map[int]bool{}
	for _, keyOf := range []func(option) option{
		func(o option) option { return o },
		func(o option) option { o.Amount = ""; return o },
		func(o option) option { o.Amount, o.PayTo = "", ""; return o },
	} {
		free := map[option][]int{}
		for i, o := range from {
			if key := keyOf(o); !taken[i] {
				free[key] = append(free[key], i)
			}
		}
		for j, o := range to {
			key := keyOf(o)
			if _, paired := earlier[j]; !paired && len(free[key]) > 0 {
				earlier[j], free[key] = free[key][0], free[key][1:]
				taken[earlier[j]] = true
			}
		}
	}
	return earlier
}
