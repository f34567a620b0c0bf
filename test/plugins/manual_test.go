//go:build slow

package plugins

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/souk402/souk/test/harness"
)

func TestTheManualsNodeProgramsPayEachOther(t *testing.T) {
	w := newWorld(t)
	page := harness.Must(os.ReadFile("../../docs/node.md"))
	for _, block := range regexp.MustCompile("(?s)`(\\w+\\.mjs)`:\n\n```js\n(.*?)```").FindAllSubmatch(page, -1) {
		harness.Check(os.WriteFile(filepath.Join(w.project, "manual-"+string(block[1])), block[2], 0o600))
	}
	d := w.newDeal(t, "")
	url := d.serve(t, "manual-seller.mjs", harness.Env{"PAY_TO": d.payTo}) + "/complete"
	for _, script := range []string{"manual-buyer.mjs", "manual-channel.mjs"} {
		output, err := d.node(script, harness.Env{"PAYER_SECRET": d.key.Seed()}, url).CombinedOutput()
		if err != nil || string(output) != "200 the answer\n" {
			t.Fatalf("%s printed %s (%v)", script, output, err)
		}
	}
	d.wantPaid(2 * 31_000)
}
