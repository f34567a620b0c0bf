package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/internal/platform/embedding"
	"github.com/souk402/souk/internal/platform/postgres/embedded"
	"github.com/souk402/souk/test/harness"
)

// seed returns a database with a catalog of the given size, and its vectors.
func (c corpus) seed(ctx context.Context, model *embedding.Model, size int) *harness.Database {
	db := harness.NewDatabase(ctx, embedded.Throwaway)
	vectors, listings := c.vectors(model), make([]bazaartest.Listing, size)
	for i := range listings {
		listings[i] = c.listing(i)
	}
	ids := must(bazaartest.SeedListings(ctx, db.Pool, listings...))
	columns := []string{"listing_id", "model", "digest", "vector"}
	must(db.Pool.CopyFrom(ctx, pgx.Identifier{"search_vectors"}, columns, pgx.CopyFromSlice(size, func(i int) ([]any, error) {
		digest := sha256.Sum256([]byte(discovery.Document(&listings[i].Content, "").Text()))
		return []any{ids[i], model.ID(), digest[:], vectors[i%len(vectors)]}, nil
	})))
	must(db.Pool.Exec(ctx, `VACUUM ANALYZE`))
	return db
}

func (c corpus) text(i int) string {
	return discovery.Document(new(c.listing(i).Content), "").Text()
}

// vectors returns one real embedding for each original. Its variants reuse it:
// scanning costs the same, and embedding them all would take many minutes.
func (c corpus) vectors(model *embedding.Model) [][]byte {
	path := filepath.Join(must(os.UserCacheDir()), "souk", fmt.Sprintf("bench-%x.vectors", sha256.Sum256([]byte(model.ID()+c.text(0)))))
	all, _ := os.ReadFile(path)
	if len(all) != len(c.originals)*embedding.Dimensions {
		log.Printf("embedding %d originals", len(c.originals))
		all = nil
		for i := range c.originals {
			all = append(all, must(model.Embed(c.text(i)))...)
		}
		harness.Check(os.WriteFile(path, all, 0o600))
	}
	return slices.Collect(slices.Chunk(all, embedding.Dimensions))
}

// embeddingRate is how many listings one core embeds in a second.
func (c corpus) embeddingRate(model *embedding.Model) float64 {
	const sample = 100
	began := time.Now()
	for i := range sample {
		must(model.Embed(c.text(i * len(c.originals) / sample)))
	}
	return sample / time.Since(began).Seconds()
}
