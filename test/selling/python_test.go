//go:build slow

package selling

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/test/harness"
)

func TestTheManualsPythonSellerIsPaidAndListed(t *testing.T) {
	s, dir, port := newWorld(t).newShop(t), t.TempDir(), harness.FreePort()
	page := harness.Must(os.ReadFile("../../docs/selling-python.md"))
	for _, block := range regexp.MustCompile("(?s)`(\\w+\\.py)`:\n\n```python\n(.*?)```").FindAllSubmatch(page, -1) {
		harness.Check(os.WriteFile(filepath.Join(dir, string(block[1])), block[2], 0o600))
	}
	// .ci/run installs uvicorn and the rest from .ci/requirements.txt, and puts them on the PATH.
	cmd := exec.Command("uvicorn", "seller:app", "--host", "127.0.0.1", "--port", port)
	cmd.Dir, cmd.Env = dir, harness.Env{"SOUK_URL": s.url, "PAY_TO": s.config.PayTo}.List()
	server := harness.Must(harness.StartServer(cmd, port, "/openapi.json"))
	defer server.Stop()

	request, b := buyer.Request{Method: "GET", URL: server.URL + "/weather?city=Oslo"}, s.buyer(s.payer)
	purchase, err := b.Pay(t.Context(), request)
	if err != nil || !purchase.Paid() || !strings.Contains(string(purchase.Response.Body), `"celsius":4`) {
		t.Fatalf("got %+v, %v\n%s", purchase, err, server.Output())
	}
	if replay := harness.Must(b.Send(t.Context(), request, purchase.Payment)); replay.Status != http.StatusPaymentRequired {
		t.Errorf("a replay got %d %s", replay.Status, replay.Body)
	}
	if item := s.awaitListing(t, s.config.PayTo); item.Resource != server.URL+"/weather" || s.earned() != price {
		t.Errorf("earned %d, and listed as %+v", s.earned(), item)
	}
}
