package wallet

import (
	"errors"
	"strings"
	"testing"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/sdk/stellar"
)

func TestANewWalletHasSmallLimits(t *testing.T) {
	w := At(t.TempDir())
	onPubnet := spendOf(1)
	onPubnet.Chain.Network = stellar.Pubnet
	expectLimit(t, w.Check(onPubnet), LimitPubnet)
	expectLimit(t, w.reserve(onPubnet), LimitPubnet)
	expectLimit(t, w.Check(spendOf(tenth+1)), LimitPerCall)
	expectLimit(t, w.reserve(spendOf(tenth+1)), LimitPerCall)
	for range 10 {
		expectLimit(t, w.reserve(spendOf(tenth)), "")
	}
	expectLimit(t, w.reserve(spendOf(1)), LimitPerDay)

	setLimits(t, w, Limits{PerCall: "0.1", PerDay: "0.5", Pubnet: true})
	expectLeft(t, w, 0)
	expectLimit(t, w.reserve(onPubnet), "") // Each network is counted apart.
}

func TestLimitsAsPeopleWriteThem(t *testing.T) {
	for text, pays := range map[string]bool{
		`{}`: true, `{"perCall":".1"}`: true, "\uFEFF{\r\n\"perDay\": \"0.10\"\r\n}\r\n": true, `{"allowed":null}`: true,
		`{"perCall":"0"}`: false, `{"perDay":"0"}`: false, `{"perDay":"0.0999999"}`: false,
		// A mistake must not fall back to the defaults.
		``: false, `{"perDay":5}`: false, `{"perDay":"0,5"}`: false, `{"perDay":"$5"}`: false, `{"perDay":"-1"}`: false, `{"perDay":null}`: false,
		`{"perCall":""}`: false, `{"per_day":"0"}`: false, `{"perDay":"0","perDay":"5"}`: false, `{"allowed":"shop.example"}`: false,
	} {
		w := At(t.TempDir())
		writeFile(t, w.limitsFile(), text)
		if err := w.reserve(spendOf(tenth)); (err == nil) != pays {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestEditedLimitsAreShownOnlyAsTheyApply(t *testing.T) {
	w := At(t.TempDir())
	writeFile(t, w.limitsFile(), `{"allowed":["https://Shop.example/"]}`)
	if limits, err := w.Limits(); err != nil || limits.Allowed[0] != "shop.example" {
		t.Errorf("got %v, %v", limits, err)
	}
	writeFile(t, w.limitsFile(), `{"perCall":"0,01"}`)
	if _, err := w.Limits(); err == nil || !strings.Contains(err.Error(), "0,01") {
		t.Errorf("got %v", err)
	}
}

func TestARunningWalletObeysTheFileAndNothingElse(t *testing.T) {
	w := At(t.TempDir())
	writeFile(t, w.limitsFile(), `{"allowed":["shoe.example"]}`)
	for range 2 {
		must(w.Limits()).Allowed[0] = "shop.example"
		expectLimit(t, w.Check(spendOf(1)), LimitAllowed)
	}
	writeFile(t, w.limitsFile(), `{"allowed":["shop.example"]}`)
	expectLimit(t, w.Check(spendOf(1)), "")
	writeFile(t, w.limitsFile(), `{"allowed":["shop.example"]]`)
	for range 2 {
		if err := w.Check(spendOf(1)); err == nil {
			t.Error("damaged limits let a payment pass")
		}
	}
}

func TestParseAllowed(t *testing.T) {
	account, secret := payee.String(), keypair.MustRandom().Seed()
	for text, want := range map[string]string{
		" API.Example.com. ": "api.example.com", "https://user:pw@api.example.com/v1?key=1": "api.example.com", "api.example.com/v1": "api.example.com",
		"localhost:8080": "localhost:8080", "bücher.example": "xn--bcher-kva.example",
		"127.0.0.1": "127.0.0.1", "::1": "::1", "[0:0::1]": "::1", "http://[::1]:80/": "[::1]:80",
		account + "\n": account, stellar.Testnet.USDC: stellar.Testnet.USDC,

		"": "", "*": "", "*.example.com": "", "a.example,b.example": "", "a.example b.example": "", "https://": "", "example.com:http": "",
		account[:55]: "", account[:55] + "A": "", strings.ToLower(account): "", secret: "", strings.ToLower(secret): "",
	} {
		got, err := ParseAllowed(text)
		if got != want || (err != nil) != (want == "") || err != nil && strings.Contains(err.Error(), secret) {
			t.Errorf("%q: got %q, %v, want %q", text, got, err, want)
		}
	}
}

func TestOnlyAnAllowedHostOrPayeeIsPaid(t *testing.T) {
	limits := Limits{PerCall: "1", Allowed: []string{"shop.example", "api.example:443", "::1", payer.String()}}
	for url, want := range map[string]string{
		"https://SHOP.example./a": "", "http://shop.example:8080": "", "https://api.example": "", "http://[::1]:1": "",
		"http://api.example": LimitAllowed, "https://a.shop.example": LimitAllowed, "https://shop.example.other.example": LimitAllowed,
		"https://shop.example@other.example": LimitAllowed, "https://other.example/shop.example": LimitAllowed, "": LimitAllowed,
	} {
		t.Run(url, func(t *testing.T) {
			spend := spendOf(1)
			spend.Request.URL = url
			expectLimit(t, limits.check(spend), want)
			spend.To = stellar.MuxedAddress(payer.Key(), 7)
			expectLimit(t, limits.check(spend), want)
			spend.To = payer
			expectLimit(t, limits.check(spend), "")
		})
	}
}

func TestPrepaidMaxIsTheLowerLimit(t *testing.T) {
	w := At(t.TempDir())
	setLimits(t, w, Limits{PerCall: "0.1", PerDay: "1", Allowed: []string{"shop.example"}})
	for own, want := range map[string]string{"": "0.1", "5": "0.1", "0.01": "0.01", "0,01": ""} {
		if got, err := w.PrepaidMax("https://shop.example", own, false); got != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %q, %v", own, got, err)
		}
	}
	if _, err := w.PrepaidMax("https://shop.example", "", true); !errors.Is(err, errPubnet) {
		t.Errorf("on pubnet, got %v", err)
	}
	_, err := w.PrepaidMax("https://other.example", "", false)
	expectLimit(t, err, LimitAllowed)
}
