package embedding_test

import (
	"strings"
	"testing"

	"github.com/souk402/souk/internal/platform/embedding"
)

func BenchmarkEmbed(b *testing.B) {
	model, err := embedding.Load(b.Context(), embedding.Config{})
	if err != nil {
		b.Skipf("needs the model in its default folder: %v", err)
	}
	defer model.Close()
	const sentence = "current weather and a forecast for any city in the world. "
	for name, text := range map[string]string{"query": "weather in paris", "sentence": sentence, "listing": strings.Repeat(sentence, 5)} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if _, err := model.Embed(text); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(len(model.Tokens(text))), "tokens")
		})
	}
}
