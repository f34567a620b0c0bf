// Package setting reads the values of environment variables and flags, and reports mistakes in them.
package setting

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// An Error is a mistake in a flag or an environment variable, so starting again will not help.
type Error struct{ Err error }

func (e Error) Error() string { return e.Err.Error() }

// Errorf returns an Error that begins with the name of the setting at fault.
func Errorf(name, format string, args ...any) error {
	return Error{fmt.Errorf("%s: %w", name, fmt.Errorf(format, args...))}
}

// Name returns a variable's full name, such as TESTNET_RPC_URL for the prefix testnet.
func Name(prefix, name string) string { return strings.ToUpper(prefix) + "_" + name }

// Unquote drops white space, and the quotes that a shell removes and docker's --env-file keeps.
func Unquote(text string) string {
	text = strings.TrimSpace(text)
	if last := len(text) - 1; last > 0 && text[0] == text[last] && (text[0] == '"' || text[0] == '\'') {
		return strings.TrimSpace(text[1:last])
	}
	return text
}

// List reads a setting that lists things, with commas or spaces between them.
func List(text string) []string { return strings.Fields(strings.ReplaceAll(text, ",", " ")) }

// DecodeText honours a byte-order mark, which Windows editors and shells write.
func DecodeText(data []byte) ([]byte, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return data, err
}

// ReadText reads a file that people may edit, as DecodeText does.
func ReadText(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return DecodeText(data)
}
