package shorten

import "testing"

func TestTextIsCutByCharacters(t *testing.T) {
	for _, tt := range []struct{ text, end, middle string }{
		{"", "", ""},
		{"åbçd", "åbçd", "åbçd"},
		{"åbçdé", "åbç…", "åbçdé"},
		{"åbçdéf", "åbç…", "åb…éf"},
	} {
		if end, middle := End(tt.text, 4), Middle(tt.text, 4); end != tt.end || middle != tt.middle {
			t.Errorf("%q: got %q and %q, want %q and %q", tt.text, end, middle, tt.end, tt.middle)
		}
	}
}
