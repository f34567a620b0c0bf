package search_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/souk402/souk/discovery/search"
	"github.com/souk402/souk/internal/platform/embedding"
	"github.com/souk402/souk/internal/platform/embedding/embeddingtest"
)

// A catalog is an index with the model that embeds for it, if any.
type catalog struct {
	*search.Index
	t     testing.TB
	model *embedding.Model
}

func newCatalog(t testing.TB, model *embedding.Model, documents ...search.Document) catalog {
	c := catalog{search.New(), t, model}
	for id, document := range documents {
		c.put(uint32(id), document)
	}
	return c
}

func (c catalog) embed(text string) embedding.Vector {
	if c.model == nil {
		return nil
	}
	vector, err := c.model.Embed(text)
	if err != nil {
		c.t.Fatal(err)
	}
	return vector
}

func (c catalog) put(id uint32, document search.Document) {
	c.Put(id, document.Analyze())
	c.SetVector(id, c.embed(document.Text()))
}

func (c catalog) find(text string) []uint32 {
	text = c.Respell(text, nil)
	return ids(c.Search(search.Query{Text: text, Vector: c.embed(text), Limit: 10}))
}

func (c catalog) expect(text string, want ...uint32) {
	c.t.Helper()
	if got := c.find(text); !slices.Equal(got, want) {
		c.t.Errorf("%q found %v, want %v", text, got, want)
	}
}

func ids(result search.Result) []uint32 {
	var found []uint32
	for _, hit := range result.Hits {
		found = append(found, hit.ID)
	}
	return found
}

func tinyModel(t *testing.T) *embedding.Model {
	return embeddingtest.Tiny(t, "weather forecast umbrella", "translate french", "stock shares", "pizza")
}

// bothWays runs a test with words alone, and with a model too.
func bothWays(t *testing.T, test func(t *testing.T, model *embedding.Model)) {
	t.Parallel()
	t.Run("lexical", func(t *testing.T) { test(t, nil) })
	t.Run("hybrid", func(t *testing.T) { test(t, tinyModel(t)) })
}

func TestWordsMatchAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	c := newCatalog(t, nil,
		search.Document{Description: "Translates documents"},
		search.Document{Tool: "getYouTubeTranscript"},
		search.Document{Description: "Prévisions météo, Straße"},
		search.Document{Description: "查询北京的天气预报"},
		search.Document{Description: "Прогноз погоды"},
		search.Document{Description: "為替レートを取得します"},
		search.Document{Description: "주식가격을 조회합니다"},
		search.Document{Description: "ترجمة النصوص"},
		search.Document{Description: "मौसम की जानकारी"},
		search.Document{Description: "พยากรณ์อากาศวันนี้"},
		search.Document{Resource: "https://tides.example/v1/harbour-levels"},
		search.Document{Tags: []string{"geo-coding"}, Schema: "postcode"},
	)
	for want, queries := range [][]string{
		{"translating a document", "TRANSLATE", "ｔｒａｎｓｌａｔｅ", "trans\u200blate", "\ufefftranslate\u00a0documents", "docuemnts", "documnts", "documants"},
		{"youtube transcripts", "YouTube", "get_transcript"},
		{"meteo", "me\u0301te\u0301o", "STRASSE"},
		{"天气", "北京天气"},
		{"погода", "ПРОГНОЗЫ", "прогнз"},
		{"為替", "レート", "ﾚｰﾄ"},
		{"주식 가격"},
		{"الترجمة", "تَرْجَمَة"},
		{"मौसम"},
		{"อากาศ"},
		{"harbour level", "tides"},
		{"geo coding", "postcodes"},
	} {
		for _, query := range queries {
			c.expect(query, uint32(want))
		}
	}
}

func TestFieldsAreWeighed(t *testing.T) {
	t.Parallel()
	newCatalog(t, nil,
		search.Document{Name: "Acme", Description: "Harbour data", Schema: "tides"},
		search.Document{Name: "Acme", Description: "Harbour data, with tables of the tides at every port on the coast"},
		search.Document{Name: "Tides", Description: "Harbour data"},
	).expect("tides", 2, 1, 0)
}

func TestRespell(t *testing.T) {
	t.Parallel()
	c := newCatalog(t, nil,
		search.Document{Description: "weather match prices card"},
		search.Document{Description: "weather whether cart"},
	)
	isWord := func(word string) bool { return word == "march" }
	for typed, want := range map[string]string{
		"Wether in Paris?": "weather in Paris?", // the commoner of two neighbours
		"pirces, wather":   "prices, weather",
		"pricing":          "pricing", // another form of a listed word
		"march":            "march",   // a word, though no listing has it
		"batch":            "batch",   // the first letter is trusted
		"carp":             "carp",
		"crad":             "card",
		"weath3r":          "weath3r",
	} {
		if got := c.Respell(typed, isWord); got != want {
			t.Errorf("Respell(%q) = %q, want %q", typed, got, want)
		}
	}
}

func TestMeaningFindsWhatWordsMiss(t *testing.T) {
	t.Parallel()
	c := newCatalog(t, tinyModel(t), search.Document{Description: "Stock quotes"}, search.Document{Description: "Weather by city"})
	c.expect("do I need an umbrella", 1)
	c.expect("shares", 0)
	c.SetVector(1, nil)
	c.expect("do I need an umbrella")
	c.expect("weather", 1)
}

func TestNothingFits(t *testing.T) {
	bothWays(t, func(t *testing.T, model *embedding.Model) {
		newCatalog(t, model).expect("weather")
		c := newCatalog(t, model, search.Document{Description: "Stock quotes"}, search.Document{Description: "Weather by city"})
		for _, query := range []string{"pizza", "the", "?!", "", "天气"} {
			c.expect(query)
		}
		if model != nil {
			c.expect("pizza delivery in the city")
		}
		onlyStocks := search.NewSet(2)
		onlyStocks.Add(0)
		if got := c.Search(search.Query{Text: "weather", Vector: c.embed("weather"), Among: onlyStocks, Limit: 10}); len(got.Hits) > 0 {
			t.Errorf("a filtered-out listing made an answer: %v", got)
		}
	})
}

// at returns a vector with the given cosine to at(1).
func at(cosine float64) embedding.Vector {
	values := make([]float32, embedding.Dimensions)
	values[0], values[1] = float32(cosine), float32(math.Sqrt(1-cosine*cosine))
	return embedding.NewVector(values)
}

func TestASearchOfFewListingsAnswersALooseParaphrase(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct {
		size   uint32
		cosine float64
		found  int
	}{{1, 0.55, 1}, {5, 0.575, 1}, {5, 0.55, 0}, {50, 0.615, 1}, {200, 0.615, 0}} {
		ix, among := search.New(), search.NewSet(200)
		for id := range uint32(200) {
			if id < tt.size {
				among.Add(id)
			}
			ix.Put(id, search.Document{Description: letters(int(id))}.Analyze())
			ix.SetVector(id, at(0.5))
		}
		ix.SetVector(0, at(tt.cosine))
		if hits := ix.Search(search.Query{Text: "umbrella", Vector: at(1), Among: among, Limit: 10}).Hits; len(hits) != tt.found {
			t.Errorf("a cosine of %v among %d listings: got %v", tt.cosine, tt.size, hits)
		}
	}
}

func TestAnExactNameFitsWhateverTheModelThinks(t *testing.T) {
	t.Parallel()
	c := newCatalog(t, tinyModel(t), search.Document{Description: "Weather by city", Resource: "https://zq81x.example/"})
	c.expect("zq81x", 0)
}

func TestStuffingDoesNotPay(t *testing.T) {
	bothWays(t, func(t *testing.T, model *embedding.Model) {
		repeated := strings.Repeat("weather forecast ", 40)
		c := newCatalog(t, model,
			search.Document{Name: repeated, Tags: strings.Fields(repeated), Description: repeated, Schema: repeated},
			search.Document{Name: "Weather forecast", Description: strings.Repeat("weather forecast ", 4)},
			search.Document{Name: "Best", Description: "weather forecast stock shares translate french pizza " + distinctWords(60)},
			search.Document{Name: "Skycast", Description: "Hourly weather forecast for any city"},
		)
		if got := c.find("weather forecast"); len(got) == 0 || got[0] != 3 {
			t.Errorf("found %v, want the honest listing first", got)
		}
	})
}

// letters spells a number without digits.
func letters(n int) string {
	return strings.Map(func(digit rune) rune { return digit - '0' + 'k' }, fmt.Sprint(1000+n))
}

func distinctWords(count int) string {
	var text strings.Builder
	for i := range count {
		text.WriteString(letters(i) + " ")
	}
	return text.String()
}

func TestOneSellerCannotFillThePage(t *testing.T) {
	const pitch = "Accurate weather forecast worldwide"
	for name, flood := range map[string]func(i int) search.Document{
		"numbered copies under one owner": func(i int) search.Document {
			return search.Document{Name: fmt.Sprint("Weather forecast ", i), Description: pitch, Owner: "F", Resource: fmt.Sprintf("https://f%d.example/", i)}
		},
		"a new owner and subdomain for each": func(i int) search.Document {
			return search.Document{Name: "Weather forecast", Description: pitch, Owner: fmt.Sprint(i), Resource: fmt.Sprintf("https://s%d.flood.co.uk/", i)}
		},
		"reworded copies": func(i int) search.Document {
			return search.Document{Name: "Weather forecast " + letters(i), Description: pitch + " " + letters(i+500), Owner: "F"}
		},
	} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, func(t *testing.T, model *embedding.Model) {
				c := newCatalog(t, model)
				const honest = 5
				for i := range honest {
					c.put(uint32(i), search.Document{
						Name: "Sky " + letters(i), Description: "Hourly weather forecast for any city",
						Owner: "H" + letters(i), Resource: fmt.Sprintf("https://honest%d.co.uk/", i),
					})
				}
				for i := range 400 {
					c.put(uint32(honest+i), flood(i))
				}
				page := c.find("weather forecast")
				for id := range uint32(honest) {
					if !slices.Contains(page, id) {
						t.Fatalf("the first page is %v, without listing %d", page, id)
					}
				}
			})
		})
	}
}

func TestNoNumberOfCopiesHidesOtherSellers(t *testing.T) {
	t.Parallel()
	c := newCatalog(t, nil, search.Document{Description: "Hourly weather for any city", Owner: "H"})
	for i := range uint32(6000) {
		c.Put(i+1, search.Document{Name: "Weather", Owner: "F", Resource: fmt.Sprintf("https://f%d.example/", i%30)}.Analyze())
	}
	if page := c.find("weather"); !slices.Contains(page, 0) {
		t.Errorf("the first page is %v", page)
	}
}

func TestAnotherSellersCopyCostsTheOriginalNothing(t *testing.T) {
	t.Parallel()
	original := search.Document{Description: "Weather by city", Owner: "A", Resource: "https://a.example/"}
	copied := search.Document{Description: "Weather by city", Owner: "B", Resource: "https://b.example/"}
	result := newCatalog(t, nil, copied, original).Search(search.Query{
		Text: "weather", Limit: 2, Compare: func(a, b uint32) int { return int(b) - int(a) },
	})
	if !slices.Equal(ids(result), []uint32{1, 0}) || result.Hits[0].Score != result.Hits[1].Score {
		t.Errorf("got %v, want a tie in the caller's order", result.Hits)
	}
}

func TestAFloodCostsItsNeighboursLittle(t *testing.T) {
	t.Parallel()
	victim := search.Document{Name: "Skycast", Description: "Weather by city and hour", Owner: "V", Resource: "https://sky.example/"}
	alone := newCatalog(t, nil, victim).Search(search.Query{Text: "weather", Limit: 1}).Hits[0].Score
	for name, tt := range map[string]struct {
		owner, resource string
		mostLost        float32
	}{
		"a stranger who names the owner": {"V", "https://stranger.example/", 0.11},
		"a tool that names the owner":    {"V", "mcp://tool/weather", 0.11},
		"another tenant of the site":     {"S", "https://sky.example/other", 0.11},
		"a seller with no site":          {"S", "mcp://sky.example/", 0},
	} {
		c := newCatalog(t, nil, victim)
		for i := range uint32(300) {
			c.put(i+1, search.Document{Name: "Skycast weather", Description: victim.Description, Owner: tt.owner, Resource: tt.resource})
		}
		hits := c.Search(search.Query{Text: "weather", Limit: 10}).Hits
		at := slices.IndexFunc(hits, func(hit search.Hit) bool { return hit.ID == 0 })
		if at < 0 || alone-hits[at].Score > tt.mostLost {
			t.Errorf("%s: the first page is %v, where listing 0 alone scores %v", name, hits, alone)
		}
	}
}

func TestDocumentText(t *testing.T) {
	t.Parallel()
	info := `{"input":{"type":"http","method":"GET","queryParams":{"cityName":"Paris","units":"metric"}}}`
	schema := `{"properties":{"input":{"properties":{"queryParams":{"type":"object","properties":{"cityName":{"description":"Where"}}}}}}}`
	got := search.Document{
		Name: "SkyCast", Tool: "get_PDFsForecast", Description: " Rain or\nshine. ", Tags: []string{"a", "b"},
		Resource: "https://sky.example/v1/by-city?key=1", Schema: search.SchemaText([]byte(info), []byte(schema), nil, []byte("{")),
	}.Text()
	if want := "Sky Cast. get PDFs Forecast. Rain or shine. a, b. v1 by city. city Name units Where"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSchemaText(t *testing.T) {
	t.Parallel()
	for schema, want := range map[string]string{
		`{"description":"Tides","properties":{"port":{"description":"Where"},"type":{}}}`: "Tides port Where",
		`{"anyOf":[{"description":"One"},{"description":"One"}],"description":"First"}`:   "First One",
		`{"properties":{"description":{"description":"Of the \"item\""},"a\u005fb":{}}}`:  `a b description Of the "item"`,
		`{"body":{"additionalProperties":false,"properties":{"zip":{}},"required":[]}}`:   "zip",
		`{"description":"Cut short","properties":{`:                                       "",
	} {
		if got := search.SchemaText([]byte(schema)); got != want {
			t.Errorf("%s: got %q, want %q", schema, got, want)
		}
	}
}

func TestAFloodOfStrongMatchesDoesNotBuryAWeakOne(t *testing.T) {
	t.Parallel()
	ix := search.New()
	for id := range uint32(300) {
		ix.Put(id, search.Document{Description: "Forecasts", Owner: "flooder"}.Analyze())
		ix.SetVector(id, at(0.9))
	}
	ix.Put(300, search.Document{Description: "Rain radar", Owner: "honest"}.Analyze())
	ix.SetVector(300, at(0.68))
	hits := ix.Search(search.Query{Text: "umbrella", Vector: at(1), Limit: 5}).Hits
	if i := slices.IndexFunc(hits, func(hit search.Hit) bool { return hit.ID == 300 }); i < 0 || hits[i].Strong || !hits[0].Strong {
		t.Errorf("got %v", hits)
	}
}
