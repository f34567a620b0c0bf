package paywall

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	stdpath "path"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/unicode/norm"
	"pgregory.net/rapid"

	"github.com/souk402/souk/internal/openapi"
	"github.com/souk402/souk/internal/platform/seeded"
)

// table lists the more specific routes first, as an upstream must.
var table = []struct {
	method, path string
	price        int
}{
	{"GET", "/v1/health", 0},
	{"GET", "/v1/reports/export", 9},
	{"GET", "/v1/reports/sample", 0},
	{"POST", "/v1/reports/merge", 8},
	{"GET", "/v1/reports/{id}", 2},
	{"HEAD", "/v1/reports/{id}", 1},
	{"POST", "/v1/reports/{id}", 1},
	{"DELETE", "/v1/reports/{id}", 5},
	{"GET", "/v1/reports/{id}/status", 0},
	{"GET", "/v1/charts/{name}.svg", 7},
	{"GET", "/v1/charts/{name}.png", 3},
	{"GET", "/v1/charts/{name}", 0},
	{"GET", "/v1/kits/", 4},
	{"GET", "/v1/public/{file}", 0},
}

// priced answers with what a request would have had to pay, once it has read the body.
func priced(price int) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(io.Discard, r.Body); err != nil {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		w.Header().Set("Price", strconv.Itoa(price))
	})
}

// newTestRouter refuses other routes if their price is negative.
func newTestRouter(otherPrice int) *router {
	t := &router{}
	for _, row := range table {
		o := openapi.Operation{Method: row.method, Path: row.path, BasePath: "/v1"}
		t.routes = append(t.routes, newRoute(o, amount(strconv.Itoa(row.price)), priced(row.price)))
	}
	if otherPrice >= 0 {
		t.other, t.otherPrice = priced(otherPrice), amount(strconv.Itoa(otherPrice))
	}
	return t
}

// ask returns the price that a request line is charged, or else the status of its refusal. forwarded is its target as the upstream gets it.
func ask(t *router, line string) (answer int, forwarded string) {
	request, err := http.ReadRequest(bufio.NewReader(strings.NewReader(line + " HTTP/1.1\r\nHost: example.com\r\n\r\n")))
	if err != nil {
		return http.StatusBadRequest, ""
	}
	recorder := httptest.NewRecorder()
	t.ServeHTTP(recorder, request)
	if price, err := strconv.Atoi(recorder.Header().Get("Price")); err == nil {
		return price, request.URL.RequestURI()
	}
	return recorder.Code, ""
}

func TestRouting(t *testing.T) {
	refusing, freeing := newTestRouter(-1), newTestRouter(0)
	// Each pair is the price or the status, when other routes are refused and when they are free.
	for line, want := range map[string][2]int{
		"GET /v1/reports/7":                    {2, 2},
		"GET /v1/reports/export?x=1":           {9, 9},
		"GET /v1/reports/%65xport":             {9, 9},
		"GET http://other/v1/reports/export":   {9, 9},
		"GET /v1/reports/sample":               {0, 0},
		"GET /v1/reports/SAMPLE":               {2, 2},
		"GET /v1/reports/S%C3%A3o%20Paulo;1":   {2, 2},
		"GET /v1/reports/C%23":                 {2, 2},
		"GET /v1/reports/50%25":                {2, 2},
		"GET /v1/reports/exporter":             {2, 2},
		"GET /v1/charts/a.b.png":               {3, 3},
		"GET /v1/reports/7?payment_method=x":   {2, 2},
		"HEAD /v1/health":                      {0, 0},
		"GET /v1/reports/7?a_method=&_method=": {400, 400},
		"GET /docs":                            {404, 0},
		"OPTIONS /docs":                        {404, 0},
		"GET /v1/reports/EXPORT":               {400, 400},
		"GET /v1/reports/export.json":          {400, 400},
		"GET /v1/reports/export;x":             {400, 400},
		"GET /v1/reports/merge":                {400, 400},
		"HEAD /v1/reports/export":              {400, 400},
		"GET /v1/reports/7%3F/status":          {400, 400},
		"GET /v1/public/..%2Freports%2F7":      {400, 400},
		"GET /v1/public/%252e%252e":            {400, 400},
		"GET /v1/health/../reports/7":          {400, 400},
		"GET //v1/reports/7":                   {400, 400},
		"POST /v1/reports/7?%5Fmethod=DELETE":  {400, 400},
		"CONNECT example.com:443":              {400, 400},
		"GET /v1/reports/7/":                   {404, 404},
		"GET /v1/kits":                         {404, 404},
		"GET /reports/7":                       {404, 404},
		"GET /v1/reports/7/any/thing":          {404, 404},
		"HEAD /v1/kits/":                       {405, 405},
		"OPTIONS /v1/kits/":                    {405, 405},
		"get /v1/kits/":                        {405, 405},
	} {
		refused, _ := ask(refusing, line)
		freed, _ := ask(freeing, line)
		if got := [2]int{refused, freed}; got != want {
			t.Errorf("%s: got %v, want %v", line, got, want)
		}
	}
}

func TestTheDearestOfAmbiguousRoutesIsCharged(t *testing.T) {
	for _, prices := range [][2]int{{1, 2}, {2, 1}} {
		r := &router{}
		for i, path := range []string{"/{a}/b", "/a/{b}"} {
			r.routes = append(r.routes, newRoute(openapi.Operation{Method: "GET", Path: path}, amount(strconv.Itoa(prices[i])), priced(prices[i])))
		}
		if got, _ := ask(r, "GET /a/b"); got != 2 {
			t.Errorf("prices %v: got %d", prices, got)
		}
	}
}

func replacing(pattern, with string) func(string) string {
	expression := regexp.MustCompile(pattern)
	return func(path string) string { return expression.ReplaceAllString(path, with) }
}

func decode(path string) string {
	decoded, _ := url.PathUnescape(path)
	return cmp.Or(decoded, path)
}

// habits are what one server or another does to a path before it routes, in a likely order.
var habits = []func(string) string{
	decode, decode, norm.NFKC.String,
	replacing(`\\`, "/"), replacing(`(?s)[?#\x00].*`, ""), replacing(`;[^/]*`, ""), replacing(`;.*`, ""), replacing(`//+`, "/"),
	stdpath.Clean, replacing(`\s*/\s*`, "/"), strings.TrimSpace, replacing(`[. ]+$`, ""), replacing(`\.json$`, ""),
	strings.ToLower, func(path string) string { return strings.ToLower(strings.ToUpper(path)) },
}

// An upstream is a model of a server. Each bit of habits turns one on.
type upstream struct {
	habits                                      int
	anySlash, anyBase, upperMethod, headRunsGet bool
}

var tablePatterns = func() (patterns []*regexp.Regexp) {
	for _, row := range table {
		patterns = append(patterns, regexp.MustCompile("^"+regexp.MustCompile(`\\\{\w+\\\}`).ReplaceAllString(regexp.QuoteMeta(row.path), "[^/]+")+"$"))
	}
	return patterns
}()

// price returns that of the route which the upstream would run, or 0.
func (u upstream) price(method, target string) int {
	path, _, _ := strings.Cut(target, "?")
	for i, habit := range habits {
		if u.habits>>i&1 == 1 {
			path = habit(path)
		}
	}
	if u.upperMethod {
		method = strings.ToUpper(method)
	}
	if u.anyBase && !strings.HasPrefix(path, "/v1/") {
		path = "/v1" + path
	}
	for i, row := range table {
		matches := tablePatterns[i].MatchString
		samePath := matches(path) || u.anySlash && (matches(path+"/") || matches(strings.TrimSuffix(path, "/")))
		ownHead := row.path == "/v1/reports/{id}"
		if samePath && (row.method == method || u.headRunsGet && method == "HEAD" && row.method == "GET" && !ownHead) {
			return row.price
		}
	}
	return 0
}

// misspell returns a request for one of the table's routes, with a few changes that some server ignores.
func misspell(t *rapid.T) (method, target string) {
	row := rapid.SampledFrom(table).Draw(t, "route")
	method = rapid.SampledFrom([]string{row.method, row.method, row.method, "HEAD", "OPTIONS", "GET", "POST", strings.ToLower(row.method)}).Draw(t, "method")
	target = openapi.Parameter.ReplaceAllString(row.path, rapid.SampledFrom([]string{"7", "export", "a.svg", "merge"}).Draw(t, "value"))
	for range rapid.IntRange(0, 2).Draw(t, "changes") {
		at := rapid.IntRange(0, len(target)-1).Draw(t, "at")
		before, character, after := target[:at], target[at:at+1], target[at+1:]
		end := at + strings.IndexByte(target[at:]+"/", '/')
		suffix := rapid.SampledFrom([]string{
			"/", "/.", "/x/..", "/x/..;", "/%2e", ";x", ";x.png", ".json", ".", "%20", "%09", "%00", "%3F", "%23", "#", "%3B", "%5C", "%E2%80%83",
			"%3F/status", ";/status", "%23.png", "%2F",
		}).Draw(t, "suffix")
		target = rapid.SampledFrom([]string{
			target + suffix, target[:end] + suffix + target[end:], target[:end] + suffix + target[end:],
			before + strings.ToUpper(character) + after,
			before + fmt.Sprintf("%%%02x", character) + after,
			before + fmt.Sprintf("%%25%02x", character) + after,
			before + url.PathEscape(string(rune(character[0])+0xFEE0)) + after, // full width
			strings.NewReplacer("i", "%C4%B1", "k", "%E2%84%AA").Replace(target),
			strings.Replace(target, "/v1/", "/", 1),
			strings.Replace(target, "/v1/", "/v1/public/../", 1),
			"/v1/public/" + url.PathEscape(".."+strings.TrimPrefix(target, "/v1")),
			"/v1/public/" + strings.ReplaceAll(".."+strings.TrimPrefix(target, "/v1"), "/", `\`),
		}).Draw(t, "target")
	}
	return method, target
}

func TestNoSpellingReachesADearerRoute(t *testing.T) {
	routers := []*router{newTestRouter(-1), newTestRouter(0), newTestRouter(3)}
	var reachedPaid, refusedPaid int
	seeded.Check(t, func(t *rapid.T) {
		for range 60 {
			method, target := misspell(t)
			charged, forwarded := ask(rapid.SampledFrom(routers).Draw(t, "router"), method+" "+target)
			for range 4 {
				// Few habits at once, and many, each find what the other misses.
				bits := rapid.Uint32().Draw(t, "habits")*2654435761 | rapid.SampledFrom([]uint32{0, 1, 1<<32 - 1}).Draw(t, "more")
				u := upstream{int(bits), bits>>20&1 == 1, bits>>21&1 == 1, bits>>22&1 == 1, bits>>23&1 == 1}
				switch price := u.price(method, cmp.Or(forwarded, target)); {
				case price > charged:
					t.Fatalf("%s %s is charged %d, and %+v runs a route that costs %d", method, target, charged, u, price)
				case price > 0 && forwarded != "":
					reachedPaid++
				case price > 0:
					refusedPaid++
				}
			}
		}
	})
	if reachedPaid < 1000 || refusedPaid < 1000 {
		t.Errorf("only %d spellings of a paid route were passed on, and %d refused", reachedPaid, refusedPaid)
	}
}

func TestMethodFieldInABody(t *testing.T) {
	const form, multipart, json = "application/x-www-form-urlencoded", "multipart/form-data; boundary=b", "application/json"
	padding := strings.Repeat("a", 3*maxMethodFieldBytes)
	for _, tt := range []struct {
		path, contentType, body string
		refused                 bool
	}{
		{"/v1/reports/7", form, "_method=DELETE", true},
		{"/v1/reports/7", "", "a=" + padding + "&%5f%6Dethod=DELETE", true},
		{"/v1/reports/7", form, "+.method=DELETE", true},
		{"/v1/reports/7", multipart, "--b\r\nContent-Disposition: form-data; name=\"_method\"\r\n\r\nDELETE", true},
		{"/v1/reports/7", multipart, "--b\r\nContent-Disposition: form-data; NAME=_method\r\n\r\nDELETE", true},
		{"/v1/reports/7", json, `{"\u005Fm\u0065thod":"DELETE"}`, true},
		{"/v1/reports/7", form, "payment_method=card&%20%2Emetho%64%5B%5D=DELETE", true},
		{"/v1/reports/7", multipart, `name="\_\m\ethod"`, true},
		{"/v1/reports/7", form, "[_method]=DELETE", true},
		{"/v1/reports/7", form, "a=1&[%5B%5D_method=DELETE", true},
		{"/v1/reports/7", form, "%u005Fmethod=DELETE", true},
		{"/v1/reports/7", form + "; charset=windows-1252", "jq=[.method]", false},
		{"/v1/reports/7", form, "a=1&%5B_method%5D=DELETE", true},
		{"/v1/reports/7", json + "; charset=utf-16le", "{\x00}\x00", true},
		{"/v1/reports/7", json + "; charset=utf-8; charset=utf-7", "{}", true},
		{"/v1/reports/7", json + `; charset="UTF-8"`, "{}", false},
		{"/v1/reports/7", form, "payment_method=" + padding + "&method=a", false},
		{"/v1/reports/7", json, `{"text":"call the .method now, or _method then"}`, false},
		{"/v1/reports/7", "image/png", "_method=DELETE", false},
		{"/v1/reports/merge", form, "_method=DELETE", false}, // No other method costs more.
	} {
		request := httptest.NewRequest(http.MethodPost, tt.path, iotest.OneByteReader(strings.NewReader(tt.body)))
		request.Header.Set("Content-Type", tt.contentType)
		recorder := httptest.NewRecorder()
		if newTestRouter(-1).ServeHTTP(recorder, request); (recorder.Code == http.StatusBadRequest) != tt.refused {
			t.Errorf("%q: got %d", tt.body, recorder.Code)
		}
	}
}

func FuzzRouter(f *testing.F) {
	f.Add("GET", "/v1/public/..%2freports/export;x", 1<<20-1)
	r := newTestRouter(0)
	f.Fuzz(func(t *testing.T, method, target string, bits int) {
		if strings.ContainsAny(method+target, " \r\n") {
			return
		}
		charged, forwarded := ask(r, method+" "+target)
		if price := (upstream{bits, true, true, true, true}).price(method, forwarded); price > charged {
			t.Errorf("%s %s is charged %d, and reaches a route that costs %d", method, forwarded, charged, price)
		}
	})
}

// FuzzMethodField checks that a form in which a parser finds the field is refused, however it is read.
func FuzzMethodField(f *testing.F) {
	f.Add("a=1&%5Fmethod=PUT")
	f.Fuzz(func(t *testing.T, body string) {
		form, _ := url.ParseQuery(body)
		_, err := io.ReadAll(&methodFieldGuard{ReadCloser: io.NopCloser(iotest.OneByteReader(strings.NewReader(body)))})
		if form.Get("_method") != "" && err == nil {
			t.Errorf("%q passed", body)
		}
	})
}
