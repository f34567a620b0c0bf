package timeline

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"pgregory.net/rapid"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/internal/platform/seeded"
)

func showing(content string) logformat.Version {
	return logformat.Version{Body: logformat.Body{Content: jsontext.Value(content)}}
}

// accepting takes options written as "asset payTo amount".
func accepting(options ...string) logformat.Version {
	var written []string
	for _, option := range options {
		f := strings.Fields(option)
		written = append(written, fmt.Sprintf(`{"amount":%q,"asset":%q,"payTo":%q}`, f[2], f[0], f[1]))
	}
	return showing(`{"accepts":[` + strings.Join(written, ",") + `]}`)
}

func alsoPayingB(position int) logformat.Version {
	return showing(fmt.Sprintf(`{"otherOptions":[{"amount":"5","asset":"usd","payTo":"B","position":%d}]}`, position))
}

func told(changes []Change) []string {
	var lines []string
	for _, c := range changes {
		from, to := c.Sides(func(asset, amount string) string { return amount + " " + asset })
		lines = append(lines, fmt.Sprintf("%s: %s > %s", c.Label(), from, to))
	}
	return lines
}

func TestDiff(t *testing.T) {
	for name, tt := range map[string]struct {
		from, to logformat.Version
		want     []string
	}{
		"price":                     {accepting("usd A 1"), accepting("usd A 2"), []string{"price: 1 usd > 2 usd"}},
		"price and payee":           {accepting("usd A 1"), accepting("usd B 2"), []string{"price: 1 usd > 2 usd", "payee: A > B"}},
		"reordered options":         {accepting("usd A 1", "xlm A 9"), accepting("xlm A 9", "usd A 1"), []string{"first payment option: 1 usd to A > 9 xlm to A"}},
		"reordered later options":   {accepting("usd A 1", "xlm A 9", "eur A 2"), accepting("usd A 1", "eur A 2", "xlm A 9"), nil},
		"another payee":             {showing(`{}`), alsoPayingB(1), []string{"other payees:  > 5 usd to B (option 2)"}},
		"another payee comes first": {alsoPayingB(1), alsoPayingB(0), []string{"other payees: 5 usd to B (option 2) > 5 usd to B (first, so stock buyers pay it)"}},
		"new first option":          {accepting("usd A 1"), accepting("usd B 1", "usd A 1"), []string{"payment option:  > 1 usd to B"}},
		"another asset":             {accepting("usd A 1"), accepting("xlm A 1"), []string{"payment option:  > 1 xlm to A", "payment option: 1 usd to A > "}},
		"nested field":              {showing(`{"a":{"b":1,"c":2}}`), showing(`{"a":{"c":2,"d":null}}`), []string{"a.b: 1 > ", "a.d:  > null"}},
		"withheld content":          {logformat.Version{Owner: "A"}, logformat.Version{Owner: "B", Body: accepting("usd B 1").Body}, []string{"owner: A > B"}},
	} {
		if got := told(Diff(tt.from, tt.to)); !slices.Equal(got, tt.want) {
			t.Errorf("%s: got %q, want %q", name, got, tt.want)
		}
	}
}

func objects(depth int) *rapid.Generator[map[string]any] {
	values := rapid.SampledFrom([]any{nil, 1.0, "x", []any{"y"}})
	if depth > 0 {
		values = rapid.OneOf(values, objects(depth-1).AsAny())
	}
	return rapid.MapOfN(rapid.SampledFrom([]string{"a", "b", "c/d", "~", ""}), values, 0, 4)
}

func TestApplyingADiffGivesTheLaterContent(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		from, to := objects(2).Draw(t, "from"), objects(2).Draw(t, "to")
		before, _ := logformat.Canonical(from)
		after, _ := logformat.Canonical(to)
		for _, change := range Diff(showing(string(before)), showing(string(after))) {
			parent := map[string]any{"content": from}
			for token := range change.Field.Parent().Tokens() {
				parent = parent[token].(map[string]any)
			}
			var value any
			if delete(parent, change.Field.LastToken()); json.Unmarshal(change.To, &value) == nil {
				parent[change.Field.LastToken()] = value
			}
		}
		if !reflect.DeepEqual(from, to) {
			t.Fatalf("got %v, want %v", from, to)
		}
	})
}

func TestADiffIsNoLargerThanItsVersions(t *testing.T) {
	under := func(value int) logformat.Version {
		var members []string
		for i := range 1000 {
			members = append(members, fmt.Sprintf(`"%d":%d`, i, value))
		}
		return showing(fmt.Sprintf(`{%q:{%s}}`, strings.Repeat("k", 10_000), strings.Join(members, ",")))
	}
	encoded, _ := json.Marshal(Diff(under(1), under(2)))
	if limit := 2 * len(under(1).Content); len(encoded) > limit {
		t.Errorf("the difference has %d bytes, the versions %d", len(encoded), limit)
	}
}

func TestAPriceChangeShowsAcrossAWithheldVersion(t *testing.T) {
	var n Narrator
	n.Next(accepting("usd A 1"))
	n.Next(logformat.Version{})
	if event := n.Next(accepting("usd A 5")); event.Title != "Price changed" || !event.MovesMoney() {
		t.Errorf("got %q with %q", event.Title, told(event.Changes))
	}
}

func TestOnlyWhatWasConfirmedBeforeIsListedAgain(t *testing.T) {
	for trust, want := range map[string]string{"settled": "Confirmed by its origin", "origin_verified": "Listed again"} {
		var n Narrator
		n.Next(logformat.Version{Cause: "quarantine", State: "quarantined", Trust: trust})
		if event := n.Next(logformat.Version{Cause: "origin_verification", State: "published", Trust: "origin_verified"}); event.Title != want {
			t.Errorf("after a withdrawal as %s: got %q, want %q", trust, event.Title, want)
		}
	}
}

func TestOtherPayeesAreAPayeeChangeEvenInTheFirstContentShown(t *testing.T) {
	var n Narrator
	n.Next(logformat.Version{})
	for _, v := range []logformat.Version{alsoPayingB(1), alsoPayingB(0), showing(`{}`)} {
		if event := n.Next(v); event.Title != "Payee changed" || !event.MovesMoney() || len(event.Changes) != 1 {
			t.Errorf("%s: got %q with %q", v.Content, event.Title, told(event.Changes))
		}
	}
}

func TestAMeteredPriceIsToldAsACeiling(t *testing.T) {
	selling := func(scheme, amount string) logformat.Version {
		return showing(fmt.Sprintf(`{"accepts":[{"amount":%q,"asset":"usd","payTo":"A","scheme":%q}]}`, amount, scheme))
	}
	got := told(slices.Concat(Diff(selling("upto", "1"), selling("upto", "2")), Diff(selling("exact", "2"), selling("upto", "2"))))
	if want := []string{"price: up to 1 usd > up to 2 usd", "payment option:  > up to 2 usd to A", "payment option: 2 usd to A > "}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
