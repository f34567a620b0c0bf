//go:build slow

package oracle

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/stellar/go-stellar-sdk/network"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
)

var update = flag.Bool("update", false, "replace the committed recording")

func TestRecordingIsTheRealHosts(t *testing.T) {
	for name, ask := range series {
		t.Run(name, func(t *testing.T) {
			fresh := must(json.Marshal(record(t, ask), json.Deterministic(true)))
			if *update {
				var packed bytes.Buffer
				writer := must(gzip.NewWriterLevel(&packed, gzip.BestCompression))
				must(writer.Write(fresh))
				if err := cmp.Or(writer.Close(), os.WriteFile("testdata/"+name+".json.gz", packed.Bytes(), 0o644)); err != nil {
					t.Fatal(err)
				}
			} else if !bytes.Equal(fresh, must(json.Marshal(Read(name), json.Deterministic(true)))) {
				t.Fatal("the real host's answers differ from the committed ones; run this test with -update, then the others")
			}
		})
	}
}

func record(t *testing.T, ask func(*world) []Question) *Recording {
	target := cmp.Or(os.Getenv("CARGO_TARGET_DIR"), filepath.Join(must(os.UserCacheDir()), "souk", "oracle"))
	run(t, nil, "cargo", "build", "--locked", "--quiet", "--target-dir", target)
	program := filepath.Join(target, "debug", "oracle")

	recording := &Recording{Wasm: map[string][]byte{}}
	for _, name := range []string{"account", "token"} {
		recording.Wasm[name] = run(t, nil, program, "assemble", name)
	}
	w := newWorld(recording.Wasm)
	questions := ask(w)
	recording.Entries = w.entries()
	var assets []string
	for _, asset := range w.assets {
		assets = append(assets, ledger.Base64(asset))
	}
	output := run(t, must(json.Marshal(map[string]any{
		"networkId": ledger.Base64(xdr.Hash(network.ID(passphrase))), "ledger": startLedger,
		"assets": assets, "entries": recording.Entries, "cases": questions,
	})), program)

	var answers struct {
		Instances []string  `json:"instances"`
		Outcomes  []Outcome `json:"outcomes"`
	}
	if err := json.Unmarshal(output, &answers); err != nil {
		t.Fatal(err)
	}
	recording.Instances = answers.Instances
	for i, question := range questions {
		recording.Cases = append(recording.Cases, Case{question, answers.Outcomes[i]})
	}
	return recording
}

func run(t *testing.T, input []byte, program string, args ...string) []byte {
	t.Helper()
	command := exec.CommandContext(t.Context(), program, args...)
	command.Stdin, command.Stderr = bytes.NewReader(input), t.Output()
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%s: %v", program, err)
	}
	return output
}
