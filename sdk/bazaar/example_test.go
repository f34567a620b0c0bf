package bazaar_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/souk402/souk/sdk/bazaar"
)

func ExampleClient_Search() {
	server := startBazaar()
	defer server.Close()

	client := bazaar.Client{URL: server.URL}
	page, err := client.Search(context.Background(), "weather forecast", bazaar.Query{Network: "stellar:testnet", MaxPrice: "0.05"})
	if err != nil {
		log.Panic(err)
	}
	for _, item := range page.Resources {
		// To pay no more than this, and no one else, give item.Accepts to a buyer as its Listed.
		fmt.Println(item.Souk.Method, item.Resource, item.Souk.Options[0].Price)
	}
	// Output: GET https://weather.example/forecast 0.01 USDC
}

func ExampleClient_All() {
	server := startBazaar()
	defer server.Close()

	client := bazaar.Client{URL: server.URL}
	for item, err := range client.All(context.Background(), bazaar.Query{}) {
		if err != nil {
			log.Panic(err)
		}
		fmt.Println(item.Type, item.Resource)
	}
	// Output:
	// http https://weather.example/forecast
	// mcp https://maps.example/mcp
}

func ExampleClient_Follow() {
	server := startBazaar()
	defer server.Close()

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	client, cursor := bazaar.Client{URL: server.URL}, "" // An empty cursor starts at the beginning.
	err := client.Follow(ctx, cursor, time.Minute, func(page bazaar.ChangePage) error {
		for _, change := range page.Changes {
			fmt.Println(change.Action, "version", change.Version)
		}
		cursor = page.Cursor // Store it with the changes, to resume from it.
		stop()               // A real copy of the catalog would keep following.
		return nil
	})
	if !errors.Is(err, context.Canceled) {
		log.Panic(err)
	}
	// Output:
	// put version 1
	// remove version 2
}

// startBazaar gives the examples fixed answers.
func startBazaar() *httptest.Server {
	const (
		weather = `{"type":"http","resource":"https://weather.example/forecast","souk":{"method":"GET","options":[{"price":"0.01 USDC"}]}}`
		maps    = `{"type":"mcp","resource":"https://maps.example/mcp"}`
	)
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, map[string]string{
			"/discovery/search":    `{"resources":[` + weather + `]}`,
			"/discovery/resources": `{"items":[` + weather + `,` + maps + `]}`,
			"/discovery/changes":   `{"changes":[{"action":"put","version":1},{"action":"remove","version":2}],"cursor":"2"}`,
		}[r.URL.Path])
	}))
}
