//go:build slow

package browser

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/net/html"

	"github.com/souk402/souk/internal/demo"
	"github.com/souk402/souk/test/harness"
	"github.com/souk402/souk/test/market"
)

// echo answers with what it was sent.
func echo(w http.ResponseWriter, r *http.Request) {
	mediaType, _, _ := strings.Cut(r.Header.Get("Content-Type"), ";")
	fmt.Fprintf(w, "%s %s [%s] %s ", r.Method, r.URL, r.Header.Get("X-Region"), mediaType)
	if r.ParseMultipartForm(1<<20) == nil {
		fmt.Fprint(w, r.MultipartForm.Value)
	}
	_, _ = io.Copy(w, r.Body)
}

// testCommandsSendTheExample lists a seller of each kind of input, and pastes its page's command.
func testCommandsSendTheExample(t *testing.T, souk string, buyer harness.Env) {
	payee := market.Account()
	harness.Get(buyer["TESTNET_RPC_URL"] + "/faucet?amount=0&addr=" + payee)
	for _, tt := range []struct{ name, path, template, input, schema, variables, want string }{
		{"a header", "/a", "", `"method":"GET","headers":{"X-Region":"eu west"},"queryParams":{"q":"a&b"}`, "", "", "GET /a?q=a%26b [eu west]"},
		{"a header with no example", "/b", "", `"method":"GET"`, `"headers":{"required":["X-Region"]}`, "INPUT_X_REGION=mine; ", "GET /b [mine]"},
		{"a template", "/c/x%20y", "/c/:id", `"method":"PUT","bodyType":"json","body":[1,"a\nb"]`, "", "", `PUT /c/x%20y [] application/json [1,"a\nb"]`},
		{"a form", "/d", "", `"method":"POST","bodyType":"form-data","body":{"to":"@me"}`, "", "", "multipart/form-data map[to:[@me]]"},
		{"text", "/e", "", `"method":"POST","bodyType":"text","body":"@me: $5!"`, "", "", "text/plain @me: $5!"},
		{"text that no shell can quote", "/f", "", `"method":"POST","bodyType":"text","body":"It's\ntwo lines"`, "", "", "text/plain It's\ntwo lines"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			seller := httptest.NewUnstartedServer(nil)
			origin := "http://" + seller.Listener.Addr().String()
			goods := market.NewGoods(origin+tt.path, payee)
			goods.Bazaar["info"] = jsontext.Value(`{"input":{"type":"http",` + tt.input + `}}`)
			goods.Bazaar["schema"] = jsontext.Value(`{"properties":{"input":{"properties":{` + tt.schema + `}}}}`)
			listed := origin + tt.path
			if tt.template != "" {
				goods.Bazaar["routeTemplate"], listed = tt.template, origin+tt.template
			}
			seller.Config.Handler = settling(souk, goods)
			seller.Start()
			defer seller.Close()

			harness.Run(buyer, "pay", "-X", regexp.MustCompile(`[A-Z]+`).FindString(tt.input), origin+tt.path)
			listing, err := (&demo.Market{URL: souk, Out: io.Discard}).AwaitListing(t.Context(), listed)
			must(t, err)
			page := string(harness.Get(souk + "/listings/" + listing.ID))
			command := regexp.MustCompile(`(?s)id="pay".*?<code>(.*?)</code>`).FindStringSubmatch(page)[1]
			paste(t, nil, tt.variables+html.UnescapeString(command), tt.want, "Paid")
		})
	}
}
