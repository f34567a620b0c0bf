package prepaidclient

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/souk402/souk/sdk/httpclient"
)

func TestAWithdrawalWithNoVerdictMayHaveStarted(t *testing.T) {
	for name, tt := range map[string]struct {
		answer    http.HandlerFunc
		uncertain bool
	}{
		"the answer is lost":  {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, true},
		"a proxy gives up":    {func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusGatewayTimeout) }, true},
		"it is refused":       {func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusPaymentRequired) }, false},
		"balances are frozen": {func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			service := httptest.NewServer(tt.answer)
			defer service.Close()
			_, err := (&Wallet{API: httpclient.API{URL: service.URL}}).Withdraw(t.Context(), "1")
			if err == nil || strings.Contains(err.Error(), "may have started") != tt.uncertain {
				t.Errorf("got %v", err)
			}
		})
	}
}
