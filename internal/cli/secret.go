package cli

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
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A secret is a setting that may come from a file: NAME_FILE=path, or --name=@path.
type secret string

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *secret) UnmarshalText(text []byte) error {
	path, fromFile := strings.CutPrefix(string(text), "@")
	if !fromFile {
		*s = secret(text)
		return nil
	}
	data, err := os.ReadFile(kong.ExpandPath(path))
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		// What was given as a path may be the secret itself, so it is not repeated.
		return fmt.Errorf("cannot read its file (%w); give the path of a file that holds it", failure.Err)
	}
	if data, err = decodeText(data); err != nil {
		return fmt.Errorf("%s is not text: %w", path, err)
	}
	if *s = secret(unquote(string(data))); *s == "" {
		return fmt.Errorf("%s is empty", path)
	}
	return nil
}

// keypair reads the named setting as a Stellar secret key.
func (s secret) keypair(setting string) (*keypair.Full, error) {
	key, err := keypair.ParseFull(string(s))
	switch {
	case err == nil:
		return key, nil
	case s == "":
		return nil, badSetting(setting, "set it, or %s_FILE, to a secret key", setting)
	case strkey.IsValidEd25519PublicKey(string(s)):
		return nil, badSetting(setting, "that is an account's address; give its secret key, which starts with S")
	case strings.Contains(string(s), "/"):
		return nil, badSetting(setting, "it is not a secret key; a file's path goes in %s_FILE", setting)
	case isSecretKey(string(s)):
		return nil, badSetting(setting, "its checksum is wrong, so the key was mistyped")
	}
	return nil, badSetting(setting, "it is not a secret key, which is 56 characters that start with S, with nothing around them")
}

// isSecretKey goes by shape alone, since a key with one wrong letter is still a secret.
func isSecretKey(word string) bool {
	return len(word) == 56 && word[0] == 'S' && !strings.ContainsFunc(word, notBase32)
}

func notBase32(r rune) bool { return (r < 'A' || r > 'Z') && (r < '2' || r > '7') }

func refuseSecretKeys(args []string) error {
	if slices.ContainsFunc(strings.FieldsFunc(strings.Join(args, " "), notBase32), isSecretKey) {
		return settingError{errors.New("a secret key on the command line is visible to other users; " +
			"put it in the setting's environment variable, or in a file and pass @FILE")}
	}
	return nil
}

// decodeText honours a byte-order mark, which Windows editors and shells write.
func decodeText(data []byte) ([]byte, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return data, err
}
