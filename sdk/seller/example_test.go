package seller_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"

	"github.com/souk402/souk/sdk/seller"
	"github.com/souk402/souk/sdk/x402"
)

func Example() {
	ctx := context.Background()
	s, err := seller.New(ctx, seller.Config{
		Facilitator: &x402.Client{URL: "http://127.0.0.1:8080"},
		PayTo:       os.Getenv("PAY_TO"),
		Name:        "Weather",
	})
	if err != nil {
		log.Fatal(err)
	}
	paid, err := s.Handler(seller.Route{
		Method: "GET", Path: "/weather/{city}", Price: "0.01",
		Description: "Current weather for a city",
		PathParams:  seller.Shape{Example: map[string]any{"city": "Oslo"}},
		Output:      seller.Shape{Example: map[string]any{"celsius": 4}},
	}, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		log.Println(seller.From(r.Context()).Payer, "asks about", r.PathValue("city"))
		fmt.Fprint(w, `{"celsius":4}`)
	}))
	if err != nil {
		log.Fatal(err)
	}
	http.Handle("GET /weather/{city}", paid)
}
