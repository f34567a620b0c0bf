package terminal_test

import (
	"os/exec"
	"testing"

	"github.com/souk402/souk/internal/platform/terminal"
)

func TestText(t *testing.T) {
	for text, want := range map[string]string{
		"天気 café":          "天気 café",
		"a\r\nb\tc":        "a  b c",
		"\x1b[2J\u009b31m": "\ufffd[2J\ufffd31m",
		"\u202egnp.exe":    "\ufffdgnp.exe",
		"\x9b":             "\ufffd",
	} {
		if got := terminal.Text(text); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestJSON(t *testing.T) {
	if got, want := terminal.JSON([]byte("[\n\"é\u009b\u202e\x7f\"]")), "[\n"+`"é\u009b\u202e\u007f"]`; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestQuotedTextReachesAProgramAsOneWord(t *testing.T) {
	for _, text := range []string{"", "plain", "two words", "it's", `"$HOME" $(echo x) ; * ~ \`, "`echo x`", "http://h/?a=1&b=2"} {
		output, err := exec.Command("sh", "-c", "printf '[%s]' "+terminal.Quote(text)).Output()
		if want := "[" + text + "]"; err != nil || string(output) != want {
			t.Errorf("got %s (%v), want %s", output, err, want)
		}
	}
}
