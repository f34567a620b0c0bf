package access

import (
	"sync"
	"testing"
	"time"

	"github.com/souk402/souk/internal/platform/postgres/pgtest"
)

func TestANewKeyWorksAtOnceAndGuessesShareQueries(t *testing.T) {
	t.Parallel()
	ctx, pool := t.Context(), pgtest.Pool(t)
	cache := newKeyCache(pool)
	if err := cache.refresh(ctx); err != nil {
		t.Fatal(err)
	}
	secret, err := CreateKey(ctx, pool, Key{Name: "shop", Network: "stellar:testnet"})
	if err != nil {
		t.Fatal(err)
	}
	if key, ok := cache.find(ctx, secret); !ok || key.Name != "shop" {
		t.Errorf("the new key gave %+v, %v", key, ok)
	}

	start, before := time.Now(), pool.Stat().AcquireCount()
	var guessers sync.WaitGroup
	for range 500 {
		guessers.Go(func() {
			if _, ok := cache.find(ctx, keyPrefix+"GUESS"); ok {
				t.Error("a guess was taken for a key")
			}
		})
	}
	guessers.Wait()
	if queries, most := pool.Stat().AcquireCount()-before, int64(time.Since(start)/readSpacing)+1; queries > most {
		t.Errorf("500 guesses made %d queries, want at most %d", queries, most)
	}
}
