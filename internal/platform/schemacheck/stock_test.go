package schemacheck

import (
	"os"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/internal/platform/sharedtest"
)

func TestAgreesWithTheStockPackages(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile(sharedtest.Path(t, "data/bazaar-vectors.json"))
	if err != nil {
		t.Fatal(err)
	}
	var vectors []struct {
		Name  string         `json:"name"`
		Kind  string         `json:"kind"`
		Input jsontext.Value `json:"input"`
		Stock jsontext.Value `json:"stock_result"`
	}
	if err := json.Unmarshal(text, &vectors); err != nil {
		t.Fatal(err)
	}
	c, compared := newChecker(t), 0
	for _, vector := range vectors {
		if vector.Kind != "declared" {
			continue
		}
		var input struct {
			Bazaar map[string]jsontext.Value `json:"bazaar"`
		}
		var stock struct {
			Schema struct {
				Valid bool `json:"valid"`
			} `json:"schema"`
		}
		if json.Unmarshal(vector.Input, &input) != nil || json.Unmarshal(vector.Stock, &stock) != nil {
			t.Fatalf("%s: unexpected shape", vector.Name)
		}
		err := c.Check(t.Context(), "testnet", input.Bazaar["schema"], input.Bazaar["info"])
		if (kindOf(t, err) == 0) != stock.Schema.Valid {
			t.Errorf("%s: got %v, stock says %s", vector.Name, err, vector.Stock)
		}
		compared++
	}
	if compared == 0 {
		t.Error("compared no vectors")
	}
}
