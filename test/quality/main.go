// Quality scores Souk's ranking on judged sets, beside the baseline recipe in baseline.py.
//
//	go run ./test/quality
//
// It needs python3. The first run fetches two models, and installs
// requirements.txt in an environment under the user's cache folder.
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"path/filepath"

	"github.com/souk402/souk/internal/platform/embedding"
	"github.com/souk402/souk/internal/platform/sharedtest"
)

func main() {
	data := flag.String("data", filepath.Join(sharedtest.Root(), "..", "shared", "data", "search"),
		"folder of judged sets, each a folder with listings.jsonl, queries.jsonl and qrels.txt")
	runs := flag.String("runs", "", "folder to write the rankings to, as TREC runs")
	flag.Parse()
	log.SetFlags(0)

	comparisons, err := compare(context.Background(), *data)
	if err != nil {
		log.Fatal(err)
	}
	all := pool(comparisons)
	printRanking(comparisons)
	printLabels(append(comparisons, all))
	printRates(all)
	printTargets(comparisons, all)
	if *runs != "" {
		for _, c := range comparisons {
			if err := writeRuns(*runs, c); err != nil {
				log.Fatal(err)
			}
		}
	}
}

func loadModel(ctx context.Context) (*embedding.Model, error) {
	return embedding.Load(ctx, embedding.Config{Dir: os.Getenv("SEARCH_MODEL_DIR"), Download: true, Endpoint: os.Getenv("HF_ENDPOINT")})
}

func compare(ctx context.Context, data string) ([]comparison, error) {
	sets, err := readSets(data)
	if err != nil {
		return nil, err
	}
	model, err := loadModel(ctx)
	if err != nil {
		return nil, err
	}
	defer model.Close()
	comparisons := make([]comparison, len(sets))
	for i, s := range sets {
		c := &comparisons[i]
		c.set = s
		if c.baseline, err = runBaseline(ctx, s); err != nil {
			return nil, err
		}
		if c.hybrid, c.tiny, err = runSouk(s, model); err != nil {
			return nil, err
		}
		if c.lexical, _, err = runSouk(s, nil); err != nil {
			return nil, err
		}
	}
	return comparisons, nil
}
