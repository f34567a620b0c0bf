package app

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/platform/setting"
)

// testnetSponsorKey reads the key under DATA_DIR, and makes it there first if need be.
func (s Storage) testnetSponsorKey() (*keypair.Full, error) {
	dir, err := s.Dir()
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, "testnet-sponsor.key")
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err := writeOnce(path, keypair.MustRandom().Seed()+"\n"); err != nil {
			return nil, err
		}
	}
	var seed setting.Secret
	if err := seed.UnmarshalText([]byte("@" + path)); err != nil {
		return nil, err
	}
	key, err := keypair.ParseFull(string(seed))
	if err != nil {
		return nil, fmt.Errorf("%s does not hold a secret key", path)
	}
	return key, nil
}

// writeOnce creates a private file whole, unless another process has just done so.
func writeOnce(path, content string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), ".key-*")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.WriteString(content)
	if err = errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Link(draft.Name(), path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
