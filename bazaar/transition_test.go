package bazaar

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/souk402/souk/bazaar/logformat"
)

func TestTransitions(t *testing.T) {
	for _, tt := range []struct {
		name     string
		version  int
		from, to State
		owner    string
		want     string
	}{
		{"proposed", 0, Pending, Pending, "A", ""},
		{"published at once", 0, Published, Published, "A", "true A key:1"},
		{"confirmed", 1, Pending, Published, "A", "true A key:1"},
		{"refused before it was published", 1, Pending, Quarantined, "A", ""},
		{"changed", 2, Published, Published, "A", ""},
		{"withdrawn", 2, Published, Quarantined, "A", "false A key:1 why"},
		{"back again", 3, Quarantined, Published, "A", "true A key:1"},
		{"changed hands", 2, Published, Published, "B", "false A ownership_transfer true B key:1"},
	} {
		e := entry{version: tt.version, sender: "key:1", snapshot: snapshot{owner: "A", state: tt.from}}
		var got []string
		for _, made := range e.transitionsTo(snapshot{owner: tt.owner, state: tt.to}, logformat.Evidence{Code: "why"}, time.Time{}) {
			got = append(got, strings.Fields(fmt.Sprintln(made.Published, made.Owner, made.Sender, made.Code))...)
		}
		if strings.Join(got, " ") != tt.want {
			t.Errorf("%s: got %q, want %q", tt.name, got, tt.want)
		}
	}
}
