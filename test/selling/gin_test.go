package selling

import (
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"

	"github.com/souk402/souk/internal/gateway/gatewaytest"
	"github.com/souk402/souk/sdk/seller"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

func sellWithGin(s *seller.Seller, router *gin.Engine, route seller.Route, handlers ...gin.HandlerFunc) error {
	inner := gin.New()
	inner.Handle(route.Method, route.Path, handlers...)
	paid, err := s.Handler(route, inner)
	if err == nil {
		router.Handle(route.Method, route.Path, gin.WrapH(paid))
	}
	return err
}

func fitsGin(t *testing.T, s *shop) {
	adapter := regexp.MustCompile(`(?ms)^func sellWithGin.*?^}`).Find(harness.Must(os.ReadFile("gin_test.go")))
	if !strings.Contains(string(harness.Must(os.ReadFile("../../docs/selling-go.md"))), string(adapter)) {
		t.Error("the manual shows another adapter")
	}
	router := gin.New()
	harness.Check(sellWithGin(s.newSeller(), router, seller.Route{Method: "GET", Path: "/shelf/:item", Price: "0.01"}, func(c *gin.Context) {
		if s.runs.Add(1); c.Param("item") != "goods" || seller.From(c.Request.Context()).Payer != s.payer.Address() {
			c.Status(http.StatusNotFound)
			return
		}
		c.String(http.StatusOK, c.Param("item"))
		c.Writer.Flush()
	}))
	url := s.serve(router) + "/shelf/"
	payment := s.sign(url + "goods")
	s.wantRefusal(s.send(url+"nothing", payment), http.StatusNotFound, "")
	s.facilitator.Once("/settle", gatewaytest.Answer(http.StatusOK, `{"success":false,"errorReason":"insufficient_funds"}`))
	s.wantRefusal(s.send(url+"goods", payment), http.StatusPaymentRequired, x402.CodeInsufficientFunds)
	s.wantGoods(s.send(url+"goods", payment))
	s.wantTotals(price, 3)
}

func recoveredPanicLeaksNothing(t *testing.T, s *shop) {
	router := gin.New()
	router.Use(gin.RecoveryWithWriter(io.Discard))
	paid, err := s.newSeller().Handler(seller.Route{Unlisted: true, Price: "0.01"}, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.runs.Add(1) > 1 {
			goods(w, r)
			return
		}
		w.Header().Set("Download-Token", "secret")
		w.WriteHeader(http.StatusOK)
		panic("after the payment")
	}))
	harness.Check(err)
	router.GET("/", gin.WrapH(paid))
	url := s.serve(router) + "/"
	payment := s.sign(url)
	// A transport that reuses connections may repeat the request by itself.
	request := harness.Must(http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil))
	request.Header.Set(x402.HeaderPaymentSignature, harness.Must(x402.EncodeHeader(payment)))
	if response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request); err == nil {
		response.Body.Close()
		t.Fatalf("the headers left: %v", response.Header)
	}
	s.wantGoods(s.send(url, payment))
	s.wantTotals(price, 2)
}
