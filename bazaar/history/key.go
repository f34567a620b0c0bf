package history

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/mod/sumdb/note"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/internal/platform/privatefile"
)

// A Keyring is what a replica holds outside the database, where whoever can
// rewrite the log cannot reach it. Its fields are in order of preference.
type Keyring struct {
	// Secret is the signing key itself, as 64 hexadecimal digits.
	Secret string
	// Shared are secrets that replicas have in common. A key derived from one needs no set-up.
	Shared []string
	// Dir keeps a key that had to be made at random, and the last checkpoint seen.
	Dir string
}

// A KeyError says why the configured signing key cannot be used. Its text follows the name of the setting.
type KeyError string

func (e KeyError) Error() string { return "LOG_SIGNING_KEY: " + string(e) }

const (
	errNoKey KeyError = "set it to what `souk log export-key` prints with the settings and DATA_DIR that started this log, " +
		"or change keys with `souk log replace-key`"
	errOtherKey KeyError = "it is not the key that signs this log; set the right one, or change keys with `souk log replace-key`"
)

// An identity is all that the database knows of the key.
type identity struct {
	// publicKey is in the form that verifiers pin.
	publicKey string
	// salt gives each log a key of its own from the same shared secret.
	salt string
}

type signingKey struct {
	note.Signer
	identity
	secret string
}

// parseKey reads an Ed25519 seed. The log is named after the public key, so a
// name needs no setting and no two logs share one.
func parseKey(secret, salt string) (signingKey, error) {
	seed, err := hex.DecodeString(secret)
	if err != nil || len(seed) != ed25519.SeedSize {
		return signingKey{}, KeyError("it must be 64 hexadecimal digits, such as `openssl rand -hex 32` prints")
	}
	fingerprint := logformat.Digest(ed25519.NewKeyFromSeed(seed)[ed25519.SeedSize:])
	private, public, err := note.GenerateKey(bytes.NewReader(seed), fmt.Sprintf("souk-%x", fingerprint[:8]))
	if err != nil {
		return signingKey{}, err
	}
	signer, err := note.NewSigner(private)
	return signingKey{Signer: signer, identity: identity{publicKey: public, salt: salt}, secret: secret}, err
}

func deriveKey(from, salt string) (signingKey, error) {
	seed, err := hkdf.Key(sha256.New, []byte(from), []byte(salt), "souk history log", ed25519.SeedSize)
	if err != nil {
		return signingKey{}, err
	}
	return parseKey(hex.EncodeToString(seed), salt)
}

// newKey returns the key for a new log, or to replace a log's present one.
func (k Keyring) newKey() (signingKey, error) {
	salt := rand.Text()
	switch {
	case k.Secret != "":
		return parseKey(k.Secret, salt)
	case len(k.Shared) > 0:
		return deriveKey(k.Shared[0], salt)
	}
	key, err := deriveKey(rand.Text()+rand.Text(), salt)
	if err == nil {
		err = k.write(key.identity, ".key", key.secret+"\n")
	}
	return key, err
}

// find returns the key of an existing log.
func (k Keyring) find(log identity) (signingKey, error) {
	if k.Secret != "" {
		key, err := parseKey(k.Secret, log.salt)
		if err == nil && key.identity != log {
			err = errOtherKey
		}
		return key, err
	}
	for _, shared := range k.Shared {
		if key, err := deriveKey(shared, log.salt); err != nil || key.identity == log {
			return key, err
		}
	}
	if key, err := parseKey(strings.TrimSpace(k.read(log, ".key")), log.salt); err == nil && key.identity == log {
		return key, nil
	}
	return signingKey{}, errNoKey
}

// file uses a hash of the public key as the name, since text from the database is not safe in a path.
func (k Keyring) file(log identity, extension string) string {
	return filepath.Join(k.Dir, logformat.Digest([]byte(log.publicKey)).String()[:16]+extension)
}

// read returns "" if there is no such file.
func (k Keyring) read(log identity, extension string) string {
	data, _ := os.ReadFile(k.file(log, extension))
	return string(data)
}

func (k Keyring) write(log identity, extension, text string) error {
	if err := privatefile.Replace(k.file(log, extension), []byte(text)); err != nil {
		return fmt.Errorf("write under DATA_DIR: %w", err)
	}
	return nil
}

// ExportKey returns the log's signing key, in the form that LOG_SIGNING_KEY takes.
func ExportKey(ctx context.Context, pool *pgxpool.Pool, keys Keyring) (string, error) {
	h, err := readHead(ctx, pool, "")
	if err != nil {
		return "", err
	}
	key, err := keys.find(h.identity)
	return key.secret, err
}
