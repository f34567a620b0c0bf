package selling

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk402/souk/internal/gateway/gatewaytest"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/seller"
	"github.com/souk402/souk/test/harness"
)

type harbour struct {
	Name string `json:"name"`
}

type tide struct {
	High string `json:"high"`
}

func (s *shop) sellTides(options ...seller.Option) (url string) {
	server := mcp.NewServer(&mcp.Implementation{Name: "tides"}, nil)
	url = s.serve(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil)) + "/mcp"
	harness.Check(seller.AddTool(s.newSeller(), server, seller.Tool{
		Tool: mcp.Tool{Name: "tide", Description: "The next high tide"}, URL: url, Price: "0.01", Options: options, Example: harbour{"Bergen"},
	}, func(ctx context.Context, _ *mcp.CallToolRequest, in harbour) (*mcp.CallToolResult, tide, error) {
		if s.runs.Add(1); in.Name != "Bergen" {
			return nil, tide{}, errors.New("no such harbour")
		}
		return nil, tide{"noon"}, seller.From(ctx).Charge("0.004")
	}))
	return url
}

func callTide(url, arguments string) buyer.Request {
	return buyer.Request{URL: url, Tool: &buyer.Tool{Name: "tide"}, Body: []byte(arguments)}
}

func toolIsSoldAndListed(t *testing.T, s *shop) {
	s.config.RetryFor = time.Nanosecond
	s.facilitator.Once("/settle", gatewaytest.LoseAnswer) // so that the buyer must call again
	url, b := s.sellTides(), s.buyer(s.payer)
	request := callTide(url, `{"name":"Bergen"}`)
	purchase := harness.Must(b.Pay(t.Context(), request))
	if !purchase.Paid() || !purchase.Response.Settlement().Success || !strings.Contains(string(purchase.Response.Body), `"high":"noon"`) {
		t.Errorf("%s, for %s", purchase.Summary(), purchase.Response.Body)
	}
	if replay := harness.Must(b.Send(t.Context(), request, purchase.Payment)); replay.Status != http.StatusPaymentRequired {
		t.Errorf("a replay got %s", replay.Body)
	}
	if item := s.awaitListing(t, s.config.PayTo); item.Resource != url || item.Description != "The next high tide" {
		t.Errorf("listed as %+v", item)
	}
	s.wantTotals(price, 2)
}

func toolErrorIsFree(t *testing.T, s *shop) {
	url := s.sellTides()
	for _, arguments := range []string{`{"name":"Madrid"}`, `{"name":7}`} {
		if purchase, err := s.buyer(s.payer).Pay(t.Context(), callTide(url, arguments)); err == nil || purchase.Payment == nil {
			t.Errorf("%s: want a demand and then an error, got %v", arguments, err)
		}
	}
	s.wantTotals(0, 1)
}
