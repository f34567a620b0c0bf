package terminal

import (
	"strings"
	"testing"
)

func TestAStreamIsMadePrintableAsItComes(t *testing.T) {
	var shown strings.Builder
	w := NewWriter(&shown)
	for _, b := range []byte("é\x1b[2J\u202e\tone\ntwo") {
		_, _ = w.Write([]byte{b})
	}
	const want = "é\uFFFD[2J\uFFFD one\ntwo"
	if shown.String() != want {
		t.Errorf("before the end: got %q", shown.String())
	}
	if err := w.Close(); err != nil || shown.String() != want+"\n" {
		t.Errorf("got %q, %v", shown.String(), err)
	}
}
