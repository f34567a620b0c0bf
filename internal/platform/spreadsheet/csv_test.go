package spreadsheet

import (
	"encoding/csv"
	"io"
	"strings"
	"testing"
)

func TestEveryCellStaysText(t *testing.T) {
	for cell, want := range map[string]string{
		"0.01 USDC": "0.01 USDC", "": "", "a=b": "a=b", `a,"b"`: `a,"b"`, "Tromsø": "Tromsø",
		"=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@SUM(A1)": "'@SUM(A1)", "\t=1": "' =1", "\r\n=1": "'  =1",
		"/a;=1": "/a;'=1", `a;"@b`: `a;'"@b`, "a;b-c": "a;b-c",
		"a\nb": "a b", "\x1b[2J": "\uFFFD[2J",
	} {
		var out strings.Builder
		if err := WriteCSV(&out, [][]string{{"cell", "next"}, {cell, "x"}}); err != nil {
			t.Fatal(err)
		}
		if rows, err := csv.NewReader(strings.NewReader(out.String())).ReadAll(); err != nil || len(rows) != 2 || rows[1][0] != want {
			t.Errorf("%q: got %q, %v, want %q", cell, rows, err, want)
		}
	}
}

func TestAFailedWriteIsReported(t *testing.T) {
	reader, writer := io.Pipe()
	reader.Close()
	if WriteCSV(writer, [][]string{{"a"}}) == nil {
		t.Error("got no error")
	}
}
