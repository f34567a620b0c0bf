package app

import (
	"context"

	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/discovery/mcpserver"
	"github.com/souk402/souk/internal/platform/embedding"
)

// Search holds the settings of the embedding model.
type Search struct {
	SearchEmbeddings    bool   `env:"SEARCH_EMBEDDINGS" default:"true" negatable:"" help:"Rank by meaning as well as by words."`
	SearchModelDir      string `env:"SEARCH_MODEL_DIR" help:"Folder of the embedding model. By default, under the user's cache folder."`
	SearchModelDownload bool   `env:"SEARCH_MODEL_DOWNLOAD" default:"true" negatable:"" help:"Fetch the model from Hugging Face if the folder lacks it."`
	HFEndpoint          string `name:"hf-endpoint" env:"HF_ENDPOINT" default:"https://huggingface.co" help:"Hugging Face, or a mirror of it."`
}

func (s *Service) addDiscovery(ctx context.Context) error {
	if !s.has(RoleDiscovery) || !s.settings.BazaarEnabled {
		return nil
	}
	pool, err := s.pool(ctx, "discovery")
	if err != nil {
		return err
	}
	config := discovery.Config{Assets: s.assets()}
	if s.settings.SearchEmbeddings {
		config.LoadModel = s.settings.loadModel
	}
	s.discovery = discovery.New(pool, config)
	s.discovery.Routes(s.routes)
	mcpserver.Routes(s.routes, s.discovery, Version())
	s.ready.Add("search", s.discovery.Ready)
	s.background(s.discovery.Run)
	return nil
}

func (s Search) loadModel(ctx context.Context) (*embedding.Model, error) {
	return embedding.Load(ctx, embedding.Config{Dir: s.SearchModelDir, Download: s.SearchModelDownload, Endpoint: s.HFEndpoint})
}
