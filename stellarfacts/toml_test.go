package stellarfacts_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/souk402/souk/internal/platform/sharedtest"
	"github.com/souk402/souk/stellarfacts"
)

const sample = `# Café Météo
VERSION = "2.0.0"
ACCOUNTS = [
  "GONE", # the treasury.........
  ' GTWO ',
]

[DOCUMENTATION]
ORG_DESCRIPTION = """
[[[[[[[[[[ a.b.c.d.e.f.g.h.i.j = "quoted" \""" {{{{{{{{{{"""
ACCOUNTS = ["GNOT"]

[[CURRENCIES]]
code = 'A.B.C.D.E.F.G.H.I.J'
`

// expectAccounts reads the text as editors and servers might have saved it.
func expectAccounts(t *testing.T, text string, want ...string) {
	t.Helper()
	encoded := func(e encoding.Encoding) string {
		saved, err := encoding.ReplaceUnsupported(e.NewEncoder()).String(text)
		if err != nil {
			t.Fatal(err)
		}
		return saved
	}
	for way, saved := range map[string]string{
		"as it is":         text,
		"byte-order mark":  encoded(unicode.UTF8BOM),
		"CRLF":             strings.ReplaceAll(text, "\n", "\r\n"),
		"UTF-16":           encoded(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)),
		"UTF-16 BE":        encoded(unicode.UTF16(unicode.BigEndian, unicode.UseBOM)),
		"Windows-1252":     encoded(charmap.Windows1252),
		"no final newline": strings.TrimRight(text, "\n"),
		"padded":           "\n\n" + strings.ReplaceAll(text, "\n", " \t\n") + "\n\n",
	} {
		if got, err := stellarfacts.ParseAccounts([]byte(saved)); err != nil || !slices.Equal(got.Claimed, want) {
			t.Errorf("%s: got %q, %v; want %q", way, got, err, want)
		}
	}
}

func TestParseAccounts(t *testing.T) {
	expectAccounts(t, sample, "GONE", "GTWO")
	expectAccounts(t, "")
	expectAccounts(t, `accounts = ["GLOWER"]`)
	for text, mentions := range map[string]string{
		`ACCOUNTS = "GONE"`:                                "list",
		"VERSION = 1\nACCOUNTS = [“GONE”]":                 "line 2",
		strings.Repeat("a.", 50000) + "a = 1":              "8 deep",
		"a = " + strings.Repeat("{a=", 30000):              "8 deep",
		"[" + strings.Repeat("a", 50000) + "]\nb = 1\n":    "256 bytes",
		`"` + strings.Repeat("a", 50000) + `" = { b = 1 }`: "256 bytes",
	} {
		if _, err := stellarfacts.ParseAccounts([]byte(text)); err == nil || !strings.Contains(err.Error(), mentions) {
			t.Errorf("%.40q gave %v, want an error that mentions %q", text, err, mentions)
		}
	}
}

func TestRealFiles(t *testing.T) {
	for name, want := range map[string][]string{
		"bsn-expert":  {"GBY743WRLF4APZ2D6DSRQBIGVDGME65QIQXONN4E52CEDRCQ2VIMEBSN"},
		"glo":         {"GBBS25EGYQPGEZCGCFBKG4OAGFXU6DSOQBGTHELLJT3HZXZJ34HWS6XV"},
		"kalefail":    {"GATWCHLKROX6LB2UJ6JM5VKMLLUKKQ5II6MAHFCKCEU47OYGIOENFAIL", "GBMDWLCULO2K6CDBK5RIRWUPOWFPOP3CQN5FFQS3Z6HVLD2FZYI4FAIL"},
		"mtla":        {"GCNVDZIHGX473FEI7IXCUAEXUJ4BGCKEMHF36VYP5EMS7PX2QBLAMTLA"},
		"stellarterm": nil,
	} {
		t.Run(name, func(t *testing.T) {
			file, err := os.ReadFile(sharedtest.Path(t, fmt.Sprintf("data/stellar-recordings/stellar-toml/%s.toml", name)))
			if err != nil {
				t.Fatal(err)
			}
			expectAccounts(t, string(file), want...)
		})
	}
}

func FuzzParseAccounts(f *testing.F) {
	f.Add([]byte(sample))
	f.Fuzz(func(t *testing.T, file []byte) {
		accounts, err := stellarfacts.ParseAccounts(file)
		if err != nil || len(accounts.Claimed) == 0 || file[0] >= 0xef {
			return
		}
		if commented, err := stellarfacts.ParseAccounts(append([]byte("# [[[[[[[[[ \"\n"), file...)); err != nil || !slices.Equal(commented.Claimed, accounts.Claimed) {
			t.Fatalf("a comment turned %q into %q, %v", accounts, commented, err)
		}
	})
}
