package discovery

import (
	"bytes"
	"context"
	"errors"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/internal/platform/embedding"
	"github.com/souk402/souk/internal/platform/embedding/embeddingtest"
	"github.com/souk402/souk/internal/platform/waitfor"
)

func tinyModel(t *testing.T) *embedding.Model {
	return embeddingtest.Tiny(t, "weather umbrella", "stocks shares")
}

func TestSearchIsLexicalAndSaysSoUntilTheModelIsThere(t *testing.T) {
	t.Parallel()
	c, model, arrived := newCatalog(t), tinyModel(t), make(chan struct{})
	c.seed(sale("a", "Weather"), sale("b", "Stocks"))
	r := c.idleReplica(func(ctx context.Context) (*embedding.Model, error) {
		select {
		case <-arrived:
		case <-ctx.Done():
		}
		return model, nil
	}).start()
	found := r.search("weather")
	if names(found.Resources) != "a" || !found.PartialResults || found.Souk.Method != Lexical || found.Souk.Degraded != ModelLoading {
		t.Errorf("while loading: got %q, %+v", names(found.Resources), found.Souk)
	}
	close(arrived)
	r.awaitReadiness("hybrid")
	found = r.search("umbrella")
	if names(found.Resources) != "a" || found.PartialResults || found.Souk.Method != Hybrid || found.Souk.Degraded != "" {
		t.Errorf("with the model: got %q, %+v", names(found.Resources), found.Souk)
	}

	broken := c.idleReplica(func(context.Context) (*embedding.Model, error) { return nil, errors.New("no such file") }).start()
	broken.awaitReadiness("lexical: model_unavailable")
	if found := broken.search("weather"); names(found.Resources) != "a" || found.Souk.Degraded != ModelUnavailable {
		t.Errorf("with no model: got %q, %+v", names(found.Resources), found.Souk)
	}
}

func TestEachTextIsEmbeddedOnce(t *testing.T) {
	t.Parallel()
	c, model := newCatalog(t), tinyModel(t)
	must(c.pool.Exec(t.Context(), `
		CREATE SEQUENCE writes;
		CREATE FUNCTION count_write() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM nextval(''writes''); RETURN NULL; END';
		CREATE TRIGGER counted AFTER INSERT OR UPDATE ON search_vectors FOR EACH ROW EXECUTE FUNCTION count_write()`))
	replicas := []replica{c.semanticReplica(model), c.semanticReplica(model)}
	expectWrites := func(when string, want int) {
		t.Helper()
		for _, r := range replicas {
			r.catchUp()
			r.awaitReadiness("hybrid")
		}
		var got int
		if must(0, c.pool.QueryRow(t.Context(), `SELECT last_value FROM writes`).Scan(&got)); got != want {
			t.Fatalf("%s: %d vectors written, want %d", when, got, want)
		}
	}
	contents := weatherSales(20)
	ids := c.seed(contents...)
	expectWrites("with two replicas", 20)
	replicas = append(replicas, c.semanticReplica(model))
	expectWrites("after a third starts", 20)

	contents[0].Accepts[0].Amount, contents[0].Accepts[0].PayTo = "2", seller(99)
	c.revise(ids[0], contents[0])
	expectWrites("after a new price and owner", 20)

	contents[0].Description = "Stocks"
	c.revise(ids[0], contents[0])
	expectWrites("after a new description", 21)
	if got := names(replicas[2].search("shares").Resources); got != "s0" {
		t.Errorf("found %q", got)
	}

	replicas = []replica{c.semanticReplica(embeddingtest.Tiny(t, "another model"))}
	expectWrites("with another model", 41)
}

func TestTheStoredVectorIsThatOfTheListingsText(t *testing.T) {
	t.Parallel()
	model, content := embeddingtest.Tiny(t), tool("a", "Described")
	content.ServiceName, content.Tags, content.Extensions = "Named", []string{"tagged"}, []string{"other"}
	content.Bazaar.Schema = jsontext.Value(`{"properties":{"zip":{"description":"Postal code"}}}`)
	c := newCatalog(t)
	c.seed(content)
	c.semanticReplica(model)
	var stored []byte
	waitfor.True(t, "a vector", func() bool {
		return c.pool.QueryRow(t.Context(), `SELECT vector FROM search_vectors`).Scan(&stored) == nil
	})
	if want := must(model.Embed(Document(&content, "").Text())); !bytes.Equal(stored, want) {
		t.Error("the vector was made from other text")
	}
}
