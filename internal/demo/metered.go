package demo

import (
	"cmp"
	"context"
	"fmt"
	"math/big"
	"net/http"
	"strconv"
	"strings"

	"github.com/souk402/souk/sdk/seller"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

const (
	story = "A lighthouse keeper counted the ships each night, and one night there was one too many."
	// pricePerWord is 0.001, in base units.
	pricePerWord = 10_000
)

var storyteller = sample{
	name: "Storyteller", description: "Streams a short story, and charges 0.001 for each word that it tells.",
	tags: []string{"text", "streaming"}, method: http.MethodGet, path: "/story", price: "0.05", options: []seller.Option{{Scheme: x402.SchemeUpto}},
	inputs:  []input{{"words", "How many words to tell, at most", "8"}},
	handler: tellStory,
}

// tellStory is a metered stream, as a language model's answer would be.
func tellStory(w http.ResponseWriter, r *http.Request) {
	limit, err := strconv.Atoi(cmp.Or(r.URL.Query().Get("words"), "8"))
	if err != nil || limit < 1 {
		http.Error(w, "words must be a number above zero", http.StatusBadRequest)
		return
	}
	sale, words := seller.From(r.Context()), strings.Fields(story)
	sale.Stream()
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	for i, word := range words[:min(limit, len(words))] {
		fmt.Fprint(w, word, " ")
		if http.NewResponseController(w).Flush() != nil {
			return
		}
		_ = sale.Charge(stellar.FormatUnits(big.NewInt(int64(i+1)*pricePerWord), stellar.ClassicDecimals)) // It is well formed.
	}
	fmt.Fprintln(w)
}

// ShowMetered opens a seller who charges for what was used, pays it, and returns its URL.
func (m *Market) ShowMetered(ctx context.Context) (string, error) {
	s, err := m.openShop(ctx, storyteller)
	if err != nil {
		return "", err
	}
	fmt.Fprintln(m.Out, "\nA metered seller streams its answer, and is then paid for what was used:")
	purchase, err := m.pay(ctx, s)
	if err != nil {
		return "", err
	}
	m.printPurchase(s.name, purchase)
	_, err = m.AwaitListing(ctx, s.url())
	return s.url(), err
}
