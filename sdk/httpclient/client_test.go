package httpclient

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
)

func TestARedirectIsReturnedAndNotFollowed(t *testing.T) {
	server := httptest.NewServer(http.RedirectHandler("/elsewhere", http.StatusTemporaryRedirect))
	defer server.Close()
	response, err := New(Options{}).Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusTemporaryRedirect {
		t.Errorf("got %s", response.Status)
	}
}

func TestACustomDialTurnsTheProxyOff(t *testing.T) {
	dial := func(context.Context, string, string) (net.Conn, error) { return nil, net.ErrClosed }
	if New(Options{Dial: dial}).Transport.(*http.Transport).Proxy != nil || New(Options{}).Transport.(*http.Transport).Proxy == nil {
		t.Error("want the environment's proxy with the default dialer, and with no other")
	}
}

func TestOnlyAFailedDialCountsAsNotSent(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	get := func() error {
		response, err := New(Options{}).Get(server.URL)
		if err == nil {
			response.Body.Close()
		}
		return err
	}
	if err := get(); err == nil || NotSent(err) {
		t.Errorf("a dropped connection: %v", err)
	}
	server.Close()
	if err := get(); !NotSent(err) {
		t.Errorf("a refused connection: %v", err)
	}
}

func TestIsSecure(t *testing.T) {
	for text, want := range map[string]bool{
		"https://example.com": true, "http://127.0.0.1:80": true, "http://[::1]": true, "http://LocalHost": true,
		"http://example.com": false, "http://10.0.0.1": false, "http://shop.localhost": false,
		"http://127.0.0.1.example.com": false, "http://localhost@example.com": false, "ftp://localhost": false,
	} {
		if u, err := url.Parse(text); err != nil || IsSecure(u) != want {
			t.Errorf("%s: want %v (%v)", text, want, err)
		}
	}
}
