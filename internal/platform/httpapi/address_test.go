package httpapi

import (
	"net/http"
	"testing"
)

func TestClientAddress(t *testing.T) {
	for _, tt := range []struct {
		name, peer string
		hops       int
		forwarded  []string
		want       string
	}{
		{"no proxy, so the header is a lie", "192.0.2.1:9", 0, []string{"192.0.2.7"}, "192.0.2.1"},
		{"one proxy", "192.0.2.1:9", 1, []string{"192.0.2.66, 192.0.2.7"}, "192.0.2.7"},
		{"two proxies, two lines", "192.0.2.1:9", 2, []string{"192.0.2.66, 192.0.2.7:80", "192.0.2.2"}, "192.0.2.7"},
		{"fewer entries than proxies", "192.0.2.1:9", 2, []string{"192.0.2.66"}, "192.0.2.1"},
		{"not an address", "192.0.2.1:9", 1, []string{"unknown"}, "192.0.2.1"},
		{"IPv6", "[2001:db8:0:1:aa::5%eth0]:9", 0, nil, "2001:db8:0:1::/64"},
		{"IPv4 in IPv6", "[::ffff:192.0.2.1]:9", 0, nil, "192.0.2.1"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			request := &http.Request{RemoteAddr: tt.peer, Header: http.Header{"X-Forwarded-For": tt.forwarded}}
			if got := ClientAddress(request, tt.hops); got != tt.want {
				t.Errorf("got %s, want %s", got, tt.want)
			}
		})
	}
}
