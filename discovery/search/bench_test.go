package search_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"

	"github.com/souk402/souk/discovery/search"
	"github.com/souk402/souk/internal/platform/embedding"
)

// A generator makes listings whose words are as unevenly used as a language's.
// Each vector lies near one of a few topics, so a query has thousands of fair matches.
type generator struct {
	random *rand.Rand
	zipf   *rand.Zipf
	topics [16][embedding.Dimensions]float32
}

func newGenerator() *generator {
	g := &generator{random: rand.New(rand.NewPCG(1, 1))}
	g.zipf = rand.NewZipf(g.random, 1.1, 4, 50_000)
	for i := range g.topics {
		for j := range g.topics[i] {
			g.topics[i][j] = float32(g.random.NormFloat64()) + 1.5
		}
	}
	return g
}

func (g *generator) text(words int) string {
	var text strings.Builder
	for range words {
		text.WriteString(letters(int(g.zipf.Uint64())) + " ")
	}
	return text.String()
}

func (g *generator) vector() embedding.Vector {
	values := g.topics[g.random.IntN(len(g.topics))]
	for i := range values {
		values[i] += float32(g.random.NormFloat64())
	}
	return embedding.NewVector(values[:])
}

func (g *generator) document(sellers int) search.Document {
	seller := g.random.IntN(sellers)
	return search.Document{
		Name: g.text(3), Description: g.text(20), Tags: strings.Fields(g.text(3)), Schema: g.text(12),
		Owner: fmt.Sprint(seller), Resource: fmt.Sprintf("https://seller%d.example/v1/%d", seller, g.random.IntN(100_000)),
	}
}

func liveMegabytes() float64 {
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	return float64(memory.HeapAlloc) / 1e6
}

func BenchmarkIndex(b *testing.B) {
	for _, tt := range []struct{ size, sellers int }{{1000, 100}, {10_000, 1000}, {50_000, 2000}, {50_000, 1}, {100_000, 2000}} {
		b.Run(fmt.Sprintf("%d listings of %d sellers", tt.size, tt.sellers), func(b *testing.B) {
			g, index, before := newGenerator(), search.New(), liveMegabytes()
			put := func(id int) {
				index.Put(uint32(id), g.document(tt.sellers).Analyze())
				index.SetVector(uint32(id), g.vector())
			}
			for id := range tt.size {
				put(id)
			}
			megabytes := liveMegabytes() - before
			b.Run("search", func(b *testing.B) {
				for b.Loop() {
					if len(index.Search(search.Query{Text: g.text(3), Vector: g.vector(), Limit: 20}).Hits) == 0 {
						b.Fatal("nothing was found")
					}
				}
			})
			b.Run("replace", func(b *testing.B) {
				for b.Loop() {
					put(g.random.IntN(tt.size))
				}
				b.ReportMetric(megabytes, "index-MB")
			})
		})
	}
}

// One owner's listings on many sites all tie, which is the most ordering that a search can ask for.
func BenchmarkTies(b *testing.B) {
	const size = 100_000
	for _, sites := range []int{1, 100, 5000} {
		index := search.New()
		for id := range size {
			index.Put(uint32(id), search.Document{Name: "Weather", Owner: "F", Resource: fmt.Sprintf("https://f%d.example/", id%sites)}.Analyze())
		}
		b.Run(fmt.Sprint(sites, " sites"), func(b *testing.B) {
			for b.Loop() {
				index.Search(search.Query{Text: "weather", Limit: 20})
			}
		})
	}
}
