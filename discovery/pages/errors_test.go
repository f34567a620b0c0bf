package pages_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/souk402/souk/discovery/pages"
	"github.com/souk402/souk/internal/platform/httpapi"
)

func browse(path string) *http.Request {
	request := httptest.NewRequest(http.MethodGet, path, nil)
	request.Header.Set("Accept", "text/html,application/xhtml+xml,*/*;q=0.8")
	return request
}

func TestABrowserGetsAPageAndAProgramJSON(t *testing.T) {
	s := start(t)
	listing := "/listings/" + s.List(content("a", "1", 1)).String()
	for _, path := range []string{"/nowhere", "/assets/nothing.css", listing + "/recheck"} {
		s.send(browse(path), 404).says("There is no page at this address")
		var body map[string]httpapi.Error
		if status := s.Get(path, &body); status != 404 || body["error"].Code != httpapi.CodeNotFound {
			t.Errorf("%s: a program gets %d %v", path, status, body)
		}
	}
	for path, want := range map[string]string{
		"/check/?url=a": "/check?url=a", listing + "/": listing, "//other.example/": "/other.example", `/\other.example/`: "/%5Cother.example",
	} {
		if got := s.Request(browse(path)).Header().Get("Location"); got != want {
			t.Errorf("%s leads to %q, want %q", path, got, want)
		}
	}
	for _, path := range []string{"/", listing, "/check", "/reference", "/assets/souk.css"} {
		if answer := s.Request(httptest.NewRequest(http.MethodHead, path, nil)); answer.Code != 200 {
			t.Errorf("HEAD %s answers %d", path, answer.Code)
		}
	}
}

func TestARateLimitIsAStyledPage(t *testing.T) {
	s := start(t)
	s.Router = httpapi.NewRouter()
	pages.Routes(s.Router, pages.Config{}, func(c *gin.Context) {
		httpapi.Fail(c, &httpapi.Error{Status: 429, Code: httpapi.CodeRateLimited, RetryAfter: 7 * time.Second})
	})
	p := s.send(browse("/"), 429)
	p.says("Try again in 7 seconds")
	if style := s.Request(browse(attribute(p.where("rel", "stylesheet")[0], "href"))); !strings.HasPrefix(style.Header().Get("Content-Type"), "text/css") {
		t.Errorf("the style sheet answers %d", style.Code)
	}
}
