package search

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/souk402/souk/internal/platform/embedding"
	"github.com/souk402/souk/internal/platform/seeded"
)

// Few words, so that texts collide. The stem of "loosed" is "loos", which is
// also a word here with another stem.
var phrases = rapid.Custom(func(t *rapid.T) string {
	vocabulary := strings.Fields("weather weathers whether wether price prices pricing prise loosed loos the 天气 getPrice")
	return strings.Join(rapid.SliceOfN(rapid.SampledFrom(vocabulary), 0, 6).Draw(t, "words"), " ")
})

// vectors are nil, or lie at various distances from one direction.
var vectors = rapid.Map(rapid.Uint64Range(0, 6), func(seed uint64) embedding.Vector {
	if seed == 0 {
		return nil
	}
	random, values := rand.New(rand.NewPCG(seed, 0)), make([]float32, embedding.Dimensions)
	for i := range values {
		values[i] = 4 + float32(seed)*float32(random.NormFloat64())
	}
	return embedding.NewVector(values)
})

type listing struct {
	document Document
	vector   embedding.Vector
}

var listings = rapid.Custom(func(t *rapid.T) listing {
	return listing{Document{
		Name: phrases.Draw(t, "name"), Description: phrases.Draw(t, "description"),
		Owner:    rapid.SampledFrom([]string{"", "A", "B"}).Draw(t, "owner"),
		Resource: rapid.SampledFrom([]string{"", "https://a.example/price", "https://b.example/", "%"}).Draw(t, "resource"),
	}, vectors.Draw(t, "vector")}
})

// drawHistory returns an index after many changes, and what it should now hold.
func drawHistory(t *rapid.T) (*Index, map[uint32]listing) {
	ix, held := New(), map[uint32]listing{}
	for range rapid.IntRange(0, 60).Draw(t, "changes") {
		id := rapid.Uint32Range(0, 20).Draw(t, "id") * 7
		if rapid.IntRange(0, 3).Draw(t, "change") == 3 {
			ix.Remove(id)
			delete(held, id)
			continue
		}
		held[id] = listings.Draw(t, "listing")
		ix.Put(id, held[id].document.Analyze())
		if held[id].vector != nil {
			ix.SetVector(id, held[id].vector)
		}
	}
	return ix, held
}

func drawQuery(t *rapid.T) Query {
	return Query{Text: phrases.Draw(t, "query"), Vector: vectors.Draw(t, "query vector"), Fill: rapid.Bool().Draw(t, "fill"), Limit: MaxResults}
}

func TestAnswersDependOnlyOnTheDocumentsHeld(t *testing.T) {
	t.Parallel()
	seeded.Check(t, func(t *rapid.T) {
		lived, held := drawHistory(t)
		fresh, original := New(), rapid.Permutation(slices.Sorted(maps.Keys(held))).Draw(t, "order")
		for id, was := range original {
			fresh.Put(uint32(id), held[was].document.Analyze())
			fresh.SetVector(uint32(id), held[was].vector)
		}

		query := drawQuery(t)
		if got, want := lived.Respell(query.Text, nil), fresh.Respell(query.Text, nil); got != want {
			t.Fatalf("respelt as %q and %q", got, want)
		}
		got := lived.Search(query)
		query.Compare = func(a, b uint32) int { return cmp.Compare(original[a], original[b]) }
		want := fresh.Search(query)
		for i, hit := range want.Hits {
			want.Hits[i].ID = original[hit.ID]
		}
		if !slices.Equal(got.Hits, want.Hits) || lived.Len() != len(held) {
			t.Fatalf("got %v, but a fresh index gives %v", got, want)
		}
	})
}

func TestHitsAreAllowedOrderedAndPageable(t *testing.T) {
	t.Parallel()
	seeded.Check(t, func(t *rapid.T) {
		ix, held := drawHistory(t)
		query, barred := drawQuery(t), rapid.Uint32Range(2, 5).Draw(t, "barred multiples")
		query.Among = NewSet(200)
		for id := range uint32(200) {
			if id%barred != 0 {
				query.Among.Add(id)
			}
		}
		all, seen := ix.Search(query), map[uint32]bool{}
		for i, hit := range all.Hits {
			if _, ok := held[hit.ID]; !ok || hit.ID%barred == 0 || seen[hit.ID] || (i > 0 && hit.outranks(all.Hits[i-1])) {
				t.Fatalf("hit %d of %v is gone, barred, repeated or out of order", i, all.Hits)
			}
			seen[hit.ID] = true
		}
		for query.Limit = range len(all.Hits) + 1 {
			page := ix.Search(query)
			if !slices.Equal(page.Hits, all.Hits[:query.Limit]) || page.More != (query.Limit < len(all.Hits)) {
				t.Fatalf("limit %d gave %v of %v", query.Limit, page, all.Hits)
			}
		}
	})
}

func TestFillingOnlyAddsWeakHits(t *testing.T) {
	t.Parallel()
	seeded.Check(t, func(t *rapid.T) {
		ix, _ := drawHistory(t)
		query := drawQuery(t)
		query.Fill = false
		plain := ix.Search(query).Hits
		query.Fill = true
		filled := ix.Search(query).Hits
		for _, hit := range filled {
			if hit.Strong && !slices.Contains(plain, hit) {
				t.Fatalf("filling added the strong hit %v to %v", hit, plain)
			}
		}
		for _, hit := range plain {
			if !slices.ContainsFunc(filled, func(h Hit) bool { return h.ID == hit.ID && h.Strong == hit.Strong }) {
				t.Fatalf("filling lost or relabelled %v: %v", hit, filled)
			}
		}
	})
}

func TestEveryDocumentIsFoundByItsOwnName(t *testing.T) {
	t.Parallel()
	seeded.Check(t, func(t *rapid.T) {
		ix, held := drawHistory(t)
		for id, l := range held {
			hits := ix.Search(Query{Text: l.document.Name, Vector: vectors.Draw(t, "query vector"), Limit: MaxResults}).Hits
			found := slices.ContainsFunc(hits, func(hit Hit) bool { return hit.ID == id })
			if found != (len(words(l.document.Name)) > 0) {
				t.Fatalf("%q gave %v, and is the name of %d", l.document.Name, hits, id)
			}
		}
	})
}

func TestRemovedDocumentsLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	seeded.Check(t, func(t *rapid.T) {
		ix, held := drawHistory(t)
		for id := range held {
			ix.Remove(id)
		}
		if len(ix.lexicon.numbers) > 0 || len(ix.lexicon.free) != len(ix.lexicon.entries) {
			t.Fatalf("left %v, with %d of %d entries free", ix.lexicon.numbers, len(ix.lexicon.free), len(ix.lexicon.entries))
		}
	})
}

func TestSite(t *testing.T) {
	t.Parallel()
	for resource, want := range map[string]string{
		"https://API.shop.co.uk.:8443/x": "shop.co.uk",
		"https://mine.vercel.app/":       "mine.vercel.app",
		"http://192.0.2.7:81/":           "192.0.2.7",
		"http://127.0.0.1:4021/":         "",
		"http://localhost/":              "",
		"mcp://tool.example/weather":     "",
	} {
		if got := site(Document{Resource: resource}.address()); got != want {
			t.Errorf("site(%q) = %q, want %q", resource, got, want)
		}
	}
}

func TestAnyTextCanBeIndexedAndFound(t *testing.T) {
	t.Parallel()
	texts := rapid.OneOf(rapid.String(), rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) }))
	seeded.Check(t, func(t *rapid.T) {
		text, ix := texts.Draw(t, "text"), New()
		for _, word := range words(text) {
			if word == "" || len(word) > maxWordBytes || !utf8.ValidString(word) {
				t.Fatalf("%q has the word %q", text, word)
			}
		}
		ix.Put(0, Document{Description: text, Resource: text, Schema: SchemaText([]byte(text))}.Analyze())
		if hits := ix.Search(Query{Text: ix.Respell(text, nil), Limit: 1}).Hits; len(hits) != min(len(words(text)), 1) {
			t.Fatalf("%q found %v", text, hits)
		}
	})
}

func TestVectorsThatAreGoneRaiseNoBar(t *testing.T) {
	t.Parallel()
	lived, fresh, vector := New(), New(), vectors.Filter(func(v embedding.Vector) bool { return v != nil }).Example(1)
	for _, ix := range []*Index{lived, fresh} {
		for id := range uint32(typicalCatalog) {
			ix.Put(id, Document{Name: "stocks"}.Analyze())
		}
		ix.Put(0, Document{Name: "weather"}.Analyze())
	}
	lived.SetVector(0, vector)
	lived.SetVector(0, nil)
	// So few of these words match that only the bar for words alone is met.
	query := Query{Text: "weather pizza tennis piano garden kitten", Vector: vector, Limit: 1}
	if got, want := lived.Search(query).Hits, fresh.Search(query).Hits; len(want) != 1 || !slices.Equal(got, want) {
		t.Errorf("found %v, and %v in a fresh index", got, want)
	}
}
