package outbound_test

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"

	"pgregory.net/rapid"

	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/internal/platform/seeded"
)

func TestCheckHost(t *testing.T) {
	t.Parallel()
	public := []string{
		"example.com", "API.Example.COM.", "bücher.example", "localhost.example.com", "notlocal.dev", "my_api.example.org",
		"8.8.8.8", "0x08080808", "100.128.0.1", "172.32.0.1", "2606:4700::1111", "[2606:4700::1111]",
	}
	loopback := []string{
		"localhost", "LOCALHOST.", "api.localhost", "ｌｏｃａｌｈｏｓｔ", "127.0.0.1", "127.9.9.9", "[::1]",
		"127.1", "2130706433", "0x7f000001", "0177.0.0.1", "127.0.0.1.", "１２７.0.0.1",
	}
	refused := []string{
		"", ".", "intranet", "intranet.", "printer.local", "printer.local..", "db.INTERNAL", "nas.home.arpa", "home.arpa", "tv.lan",
		"0.0.0.0", "10.0.0.1", "100.64.0.1", "169.254.0.7", "172.16.0.1", "192.0.0.8", "192.0.2.1", "192.88.99.1", "192.168.1.1",
		"198.18.0.1", "198.51.100.1", "203.0.113.1", "224.0.0.1", "240.0.0.1", "255.255.255.255", "0xa.1", "1.2.3.4.5",
		"::", "fc00::1", "fe80::1", "fec0::1", "ff02::1", "100::1", "2001::1", "2001:db8::1", "3fff::1", "2002:a00:1::1",
		"64:ff9b::a00:1", "::ffff:10.0.0.1", "::ffff:127.0.0.1", "::ffff:0:a00:1", "::10.0.0.1", "2606:4700::1111%eth0", "::1%lo",
		"a@example.com", "example.com/x", "example.com:80", "exa\tmple.com", "exa mple.com",
	}
	check := func(policy outbound.Policy, hosts []string, admitted bool) {
		for _, host := range hosts {
			if err := policy.CheckHost(host); errors.Is(err, outbound.ErrNotPublic) == admitted || (err == nil) != admitted {
				t.Errorf("%+v: host %q gave %v", policy, host, err)
			}
		}
	}
	for _, allow := range []bool{false, true} {
		policy := outbound.Policy{AllowLoopback: allow}
		check(policy, public, true)
		check(policy, loopback, allow)
		check(policy, refused, false)
	}
}

func TestEverySpellingOfAnAddressIsJudgedAlike(t *testing.T) {
	t.Parallel()
	seeded.Check(t, func(t *rapid.T) {
		a := rapid.SampledFrom([]byte{0, 8, 10, 100, 127, 169, 172, 192, 198, 224}).Draw(t, "a")
		b, c, d := rapid.Byte().Draw(t, "b"), rapid.Byte().Draw(t, "c"), rapid.Byte().Draw(t, "d")
		whole := uint32(a)<<24 | uint32(b)<<16 | uint32(c)<<8 | uint32(d)
		var policy outbound.Policy
		want := policy.CheckAddr(netip.AddrFrom4([4]byte{a, b, c, d})) == nil
		for _, host := range []string{
			fmt.Sprint(whole), fmt.Sprintf("%#x", whole), fmt.Sprintf("%#o.%#o.%#x.%d", a, b, c, d), fmt.Sprintf("%d.%d", a, whole&0xffffff),
		} {
			if got := policy.CheckHost(host) == nil; got != want {
				t.Fatalf("%q admitted: %v, want %v", host, got, want)
			}
		}
	})
}
