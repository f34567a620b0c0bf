package setting

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/strkey"
)

// A Secret is a setting that may come from a file: NAME_FILE=path, or --name=@path.
type Secret string

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Secret) UnmarshalText(text []byte) error {
	path, fromFile := strings.CutPrefix(string(text), "@")
	if !fromFile {
		*s = Secret(text)
		return nil
	}
	data, err := os.ReadFile(kong.ExpandPath(path))
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		// What was given as a path may be the secret itself, so it is not repeated.
		return fmt.Errorf("cannot read its file (%w); give the path of a file that holds it", failure.Err)
	}
	if data, err = DecodeText(data); err != nil {
		return fmt.Errorf("%s is not text: %w", path, err)
	}
	if *s = Secret(Unquote(string(data))); *s == "" {
		return fmt.Errorf("%s is empty", path)
	}
	return nil
}

// Keypair reads the named setting as a Stellar secret key.
func (s Secret) Keypair(name string) (*keypair.Full, error) {
	key, err := keypair.ParseFull(string(s))
	switch {
	case err == nil:
		return key, nil
	case s == "":
		return nil, Errorf(name, "set it, or %s_FILE, to a secret key", name)
	case strkey.IsValidEd25519PublicKey(string(s)):
		return nil, Errorf(name, "that is an account's address; give its secret key, which starts with S")
	case strings.Contains(string(s), "/"):
		return nil, Errorf(name, "it is not a secret key; a file's path goes in %s_FILE", name)
	case isSecretKey(string(s)):
		return nil, Errorf(name, "its checksum is wrong, so the key was mistyped")
	}
	return nil, Errorf(name, "it is not a secret key, which is 56 characters that start with S, with nothing around them")
}

// ReadKeyFile reads a file that holds a Stellar secret key. If there is no file, the error is [fs.ErrNotExist].
func ReadKeyFile(path string) (*keypair.Full, error) {
	var seed Secret
	if err := seed.UnmarshalText([]byte("@" + path)); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	key, err := keypair.ParseFull(string(seed))
	if err != nil {
		return nil, fmt.Errorf("%s does not hold a secret key", path)
	}
	return key, nil
}

// isSecretKey goes by shape alone, since a key with one wrong letter is still a secret.
func isSecretKey(word string) bool {
	return len(word) == 56 && word[0] == 'S' && !strings.ContainsFunc(word, notBase32)
}

func notBase32(r rune) bool { return (r < 'A' || r > 'Z') && (r < '2' || r > '7') }

// ContainsSecretKey reports whether text has a word that looks like a Stellar secret key.
func ContainsSecretKey(text string) bool {
	return slices.ContainsFunc(strings.FieldsFunc(text, notBase32), isSecretKey)
}
