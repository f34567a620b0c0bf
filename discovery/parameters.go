package discovery

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Parameters maps each query parameter of a route to the variable that receives it:
// a *string, a *[]string, a *bool, a *time.Time, a Number, or for limit and offset an *int.
type Parameters map[string]any

// A Number receives a whole number from Min to 2^53-1.
type Number struct {
	Into *int64
	Min  int64
}

func (f *Filter) parameters(more Parameters) Parameters {
	maps.Copy(more, Parameters{
		"type": &f.Type, "payTo": &f.PayTo, "scheme": &f.Scheme, "network": &f.Network,
		"extensions": &f.Extensions, "asset": &f.Asset, "maxPrice": &f.MaxPrice,
	})
	return more
}

// Read parses a query string. It refuses unknown, repeated and empty parameters, since ignoring a misspelt filter would show too much.
func (p Parameters) Read(rawQuery string, required ...string) error {
	given, err := url.ParseQuery(rawQuery)
	if err != nil {
		return badRequest(CodeInvalidParameter, "The query string is malformed. Write % as %25 and ; as %3B.")
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		switch values := given[name]; {
		case p[name] == nil:
			err = InvalidParameter(name, "is not known; this route takes "+cmp.Or(strings.Join(slices.Sorted(maps.Keys(p)), ", "), "none"))
		case len(values) > 1:
			err = InvalidParameter(name, "is given more than once")
		case values[0] == "" && name != "query":
			err = InvalidParameter(name, "is empty")
		default:
			err = store(name, values[0], p[name])
		}
		if err != nil {
			return err
		}
	}
	if i := slices.IndexFunc(required, func(name string) bool { return !given.Has(name) }); i >= 0 {
		return InvalidParameter(required[i], "is required")
	}
	return nil
}

func store(name, value string, into any) error {
	switch into := into.(type) {
	case *string:
		*into = value
	case *[]string:
		*into = strings.Split(value, ",")
	case *bool:
		if *into = value == "true"; !*into && value != "false" {
			return InvalidParameter(name, "must be true or false")
		}
	case *int:
		// ParseUint returns its maximum for a number that is out of range, so a huge limit is lowered like any other.
		n, err := strconv.ParseUint(value, 10, 31)
		if malformed := errors.Is(err, strconv.ErrSyntax); name == "limit" && (malformed || n == 0) {
			return InvalidParameter(name, limitRule)
		} else if malformed {
			return InvalidParameter(name, offsetRule)
		}
		*into = int(n)
	case Number:
		n, err := strconv.ParseUint(value, 10, 53)
		if *into.Into = int64(n); err != nil || *into.Into < into.Min {
			return InvalidParameter(name, fmt.Sprintf("must be a whole number from %d to 2^53-1", into.Min))
		}
	case *time.Time:
		at, err := time.Parse(time.RFC3339, value)
		if err != nil || at.Unix() < 0 {
			return InvalidParameter(name, "must be a time since 1970 such as 2026-09-01T12:00:00Z, with any + written as %2B")
		}
		*into = at
	}
	return nil
}
