package embedding

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/souk402/souk/internal/platform/pinned"
)

const (
	// Name is the model's name on Hugging Face. Its licence is Apache-2.0.
	Name = "ibm-granite/granite-embedding-30m-english"

	revision = "9b5b096411652ec1189c68fcfb90d0a82c5b45af"
)

type modelFile struct {
	name string
	pinned.File
}

var modelFiles = []modelFile{
	{TokenizerFile, pinned.File{Size: 1_355_881, SHA256: "33465117406b9007673e8ba283f7f1383d9b5094df947481af60eec94ed7d7bd"}},
	{WeightsFile, pinned.File{Size: 60_602_024, SHA256: "3b1fcdc9c5eb954f603bc386474e321505ff29c6c67f21e3aa8db3d2d1a533cf"}},
}

// Config says where the model comes from.
type Config struct {
	// Dir holds the model's files. The default is souk/models/<Name> in the user's cache folder.
	Dir string
	// Download allows fetching the files that Dir lacks.
	Download bool
	// Endpoint is Hugging Face or a mirror of it. The default is https://huggingface.co.
	Endpoint string
}

// Load opens the model called Name, after checking its files against pinned
// hashes. It never replaces a file that it finds, which may be someone's own.
func Load(ctx context.Context, config Config) (*Model, error) {
	if config.Dir == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return nil, fmt.Errorf("find a folder for the search model: %w", err)
		}
		config.Dir = filepath.Join(cache, "souk", "models", filepath.FromSlash(Name))
	}
	for _, file := range modelFiles {
		if err := file.ensure(ctx, config); err != nil {
			return nil, err
		}
	}
	return Open(config.Dir, revision[:16])
}

func (f modelFile) ensure(ctx context.Context, config Config) error {
	path := filepath.Join(config.Dir, f.name)
	err := f.Check(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && config.Download:
		hub := strings.TrimSuffix(cmp.Or(config.Endpoint, "https://huggingface.co"), "/")
		if err := f.Download(ctx, hub+"/"+Name+"/resolve/"+revision+"/"+f.name, path); err != nil {
			return fmt.Errorf("download %s of %s: %w", f.name, Name, err)
		}
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s is missing and downloads are off: copy it from %s on Hugging Face", path, Name)
	case err != nil:
		return fmt.Errorf("%s cannot be used as part of %s (%w): remove or replace it", path, Name, err)
	}
	return nil
}
