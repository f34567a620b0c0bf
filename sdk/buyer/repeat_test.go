package buyer

import (
	"net"
	"net/http"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/httpclient"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// These tests drop a reused connection after the seller has read a paid GET, which net/http then repeats by itself.

func TestAPaymentTakenBeforeARestartIsSentUntilTheSellerIsBack(t *testing.T) {
	d := newDeal(t, stellar.Testnet)
	var refusals atomic.Int32
	var settled atomic.Bool
	d.HTTP = httpclient.New(httpclient.Options{Dial: (&net.Dialer{Control: func(string, string, syscall.RawConn) error {
		if refusals.Add(-1) >= 0 {
			return syscall.ECONNREFUSED
		}
		return nil
	}}).DialContext})
	url := d.serve(func(w http.ResponseWriter, r *http.Request) {
		if payload, paid := d.paymentIn(w, r); paid && settled.Swap(true) {
			goods(w, r)
		} else if paid {
			d.settle(payload)
			refusals.Store(maxLostAnswers)
			panic(http.ErrAbortHandler)
		}
	})
	purchase, err := d.Buyer.Pay(t.Context(), Request{Method: http.MethodGet, URL: url})
	if err != nil || !purchase.Paid() || string(purchase.Response.Body) != "goods" {
		t.Errorf("got %v", err)
	}
}

func TestARefusalOfTheRepeatDoesNotShowThatAVoucherWasFree(t *testing.T) {
	d := newChannelDeal(t)
	d.open("0.05")
	var sent atomic.Int32
	d.answerWith(func(w http.ResponseWriter, _ channel.Payload) {
		if sent.Add(1) == 1 {
			panic(http.ErrAbortHandler)
		}
		d.refuse(w, x402.CodeVoucherExpired, channel.Correction{})
	})
	if purchase, err := d.buy(); err == nil || purchase.Channel.Charge != nil || sent.Load() != 2 {
		t.Errorf("got %v, after %d vouchers", err, sent.Load())
	}
}
