package buying

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
	"github.com/souk402/souk/test/market"
)

// A sellerCase is a file of testdata.
type sellerCase struct {
	Demand   jsontext.Value `json:"demand"`
	Body     jsontext.Value `json:"body"`
	Location string         `json:"location"`
}

func readCase(name string) (c sellerCase) {
	harness.Check(json.Unmarshal(harness.Must(os.ReadFile(filepath.Join("testdata", name+".json"))), &c))
	return c
}

func (w *world) paysWhatTheStockBuyerPays(t *testing.T) {
	payTo := w.NewAccount(0).Address()
	demandOf := func(name string) []byte {
		return regexp.MustCompile(`G[A-Z2-7]{55}`).ReplaceAll(readCase(name).Demand, []byte(payTo))
	}
	echoPayment := func(rw http.ResponseWriter, r *http.Request) { _, _ = rw.Write(paymentOf(r)) }
	buy := func(demand []byte, texts ...string) string {
		return w.pay(t, 0, []string{serve(t, w.paywall(t, demand, echoPayment))}, append(texts, "Paid 0.001 USDC")...)
	}

	buy(demandOf("accepted-not-echoed"), `"maxAmountRequired":"10000"`)
	buy(demandOf("foreign-numeric-amount"))
	buy(bytes.ReplaceAll(demandOf("latin1-header"), []byte("é"), []byte{0xE9}), "Mar\uFFFDes")
	buy(bytes.ReplaceAll(demandOf("latin1-header"), []byte(`"Marées"`), []byte(`7, "tags": "none"`)), `"description":7,"tags":"none"`)

	identified := regexp.MustCompile(`"payment-identifier":\{"info":\{"id":"([A-Za-z0-9_-]{16,128})","required":true\},"schema":\{"type":"object"\}\}`)
	first := identified.FindString(buy(demandOf("payment-identifier"), `"bazaar":{"info"`))
	if second := identified.FindString(buy(demandOf("payment-identifier"))); first == "" || second == "" || first == second {
		t.Errorf("two payments were identified as %q and %q", first, second)
	}

	location := strings.Replace(readCase("paid-redirect").Location, "PORT", harness.FreePort(), 1)
	redirecting := serve(t, w.paywall(t, demandOf("paid-redirect"), func(rw http.ResponseWriter, _ *http.Request) {
		rw.Header().Set("Location", location)
		rw.WriteHeader(http.StatusFound)
	}))
	w.pay(t, 1, []string{"--json", redirecting}, `"location": "`+location+`"`, `"paid": true`, `redirects to "`+location+`"`)

	for body, says := range map[string]string{
		string(readCase("refusal-in-body").Body): "refused the payment (insufficient_funds)",
		"Closed on Sundays":                      "refused the payment (Closed on Sundays)",
	} {
		refusing := serve(t, http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
			if len(paymentOf(r)) == 0 {
				w.paywall(t, demandOf("refusal-in-body"), nil)(rw, r)
			} else {
				http.Error(rw, body, http.StatusPaymentRequired)
			}
		}))
		w.pay(t, 1, []string{refusing}, says, body)
	}
}

func (w *world) echoesTheOptionItTook(t *testing.T) {
	dear := x402.Option{Requirements: w.newOption(), Unknown: jsontext.Value(`{"tier":"gold"}`)}
	cheap := x402.Option{Requirements: dear.Requirements, Unknown: jsontext.Value(`{"tier":"plain"}`)}
	dear.Amount = "99999999"
	demand := demandFor[any](market.Object{"amount": 1}, dear, cheap)
	w.pay(t, 0, []string{serve(t, w.paywall(t, demand, func(http.ResponseWriter, *http.Request) {}))}, "Paid 0.01 USDC")
}

func (w *world) streams(t *testing.T) {
	endless := serve(t, w.paywall(t, demandFor(w.newOption()), func(rw http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(rw, "data: first\n")
		_ = http.NewResponseController(rw).Flush()
		<-r.Context().Done()
	}))
	var said bytes.Buffer
	cmd := harness.Souk(w.env, "pay", endless)
	cmd.Stderr = &said
	stdout := harness.Must(cmd.StdoutPipe())
	harness.Check(cmd.Start())
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	harness.Check(cmd.Process.Signal(os.Interrupt))
	if _ = cmd.Wait(); line != "data: first\n" || !strings.Contains(said.String(), "0.01 USDC was paid in transaction") {
		t.Errorf("it printed %q, and once interrupted said %q", line, &said)
	}
}

// describe writes out a request, with each part of a form.
func describe(rw http.ResponseWriter, r *http.Request) {
	var text bytes.Buffer
	fmt.Fprintf(&text, "%s %s key=%s\n", r.Method, r.RequestURI, r.Header.Get("X-Key"))
	if form, err := r.MultipartReader(); err != nil {
		fmt.Fprintf(&text, "%s: %s\n", r.Header.Get("Content-Type"), harness.Must(io.ReadAll(r.Body)))
	} else {
		for part, err := form.NextPart(); err == nil; part, err = form.NextPart() {
			if content := harness.Must(io.ReadAll(part)); part.FileName() == "" {
				fmt.Fprintf(&text, "%s=%s\n", part.FormName(), content)
			} else {
				fmt.Fprintf(&text, "%s=%s %s %x\n", part.FormName(), part.FileName(), part.Header.Get("Content-Type"), sha256.Sum256(content))
			}
		}
	}
	_, _ = text.WriteTo(rw)
}

func (w *world) uploadsAForm(t *testing.T) {
	shop := serve(t, w.paywall(t, demandFor(w.newOption()), describe))
	content, path := bytes.Repeat([]byte("\xff\x00\r\n"), 1<<20), filepath.Join(t.TempDir(), "scan.png")
	harness.Check(os.WriteFile(path, content, 0o600))
	got := w.pay(t, 0, []string{shop + "/ocr?v=1", "--query", "q=a b&c", "-F", "page=@" + path, "-F", "raw=@" + path + ";type=x/y", "-F", "lang=fr", "--form-string", "by=@me"})
	want := fmt.Sprintf("POST /ocr?v=1&q=a%%20b%%26c key=\nby=@me\nlang=fr\npage=scan.png image/png %x\nraw=scan.png x/y %[1]x\n", sha256.Sum256(content))
	if got != want {
		t.Errorf("the seller got\n%swant\n%s", got, want)
	}
	w.pay(t, exitUsage, []string{shop, "-F", "page=@" + path + ".missing"}, "--form", "no such file")
	w.pay(t, exitUsage, []string{shop, "-F", "a=b", "-d", "{}"}, "one body")
}
