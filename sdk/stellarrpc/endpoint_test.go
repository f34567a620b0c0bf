package stellarrpc

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestHeadersGoToTheirOwnNodeAndIntoNoError(t *testing.T) {
	const key = "abc+def/ghi=="
	refusing := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Api-Key") != key || r.Header.Get("Authorization") != "Bearer s3cret-token" || r.RequestURI != "/v1" {
			t.Errorf("%s came with %v", r.RequestURI, r.Header)
		}
		fmt.Fprintf(w, `{"error":{"code":401,"message":"unknown: %s %s"}}`, r.Header.Get("X-Api-Key"), r.Header.Get("Authorization"))
	}))
	defer refusing.Close()
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Api-Key")+r.Header.Get("Authorization") != "" {
			t.Errorf("another provider was sent %v", r.Header)
		}
		healthy(w, r)
	}))
	defer other.Close()

	url := refusing.URL + "/v1#x-api-key=" + key + "&Authorization=Bearer%20s3cret-token"
	both, _ := New("test", url, other.URL)
	if _, err := both.Health(t.Context()); err != nil {
		t.Error(err)
	}
	alone, _ := New("test", url)
	if _, err := alone.Health(t.Context()); err == nil || strings.Contains(err.Error(), "def") || strings.Contains(err.Error(), "s3cret") {
		t.Errorf("got %v", err)
	}
	for _, fragment := range []string{"s3cret", "a:b=s3cret", "key=s3cret%0d%0aHost:x"} {
		if _, err := New("test", other.URL+"#"+fragment); err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got %v", fragment, err)
		}
	}
}

func TestPlainHTTPStaysOnAPrivateNetwork(t *testing.T) {
	for host, private := range map[string]bool{
		"127.0.0.1": true, "10.1.2.3": true, "192.168.0.9": true, "[fd00::1]": true, "[::ffff:172.16.0.1]": true,
		"192.0.2.1": false, "169.254.0.1": false, "[2001:db8::1]": false,
	} {
		_, written := New("test", "http://"+host+":8000")
		dialled := requirePrivate("tcp", host+":8000", nil)
		if errors.Is(written, ErrPlainHTTP) == private || errors.Is(dialled, ErrPlainHTTP) == private {
			t.Errorf("%s: got %v as a URL, and %v as a name's address", host, written, dialled)
		}
	}
	named, err := New("test", "http://stellar-rpc:8000")
	if err != nil || named.nodes[0].transport.(*http.Transport).Proxy != nil {
		t.Errorf("a name was refused, or would go through a proxy: %v", err)
	}
}
