package stellarfacts

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/BurntSushi/toml"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Accounts are those that a stellar.toml names. It need not name any.
type Accounts struct {
	// Claimed is the top-level ACCOUNTS, the only one that SEP-1 defines.
	Claimed []string
	// Misplaced are in an ACCOUNTS written below a table's header, which TOML makes part of that table.
	Misplaced []string
}

// ParseAccounts reads a stellar.toml.
func ParseAccounts(file []byte) (Accounts, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), file)
	if err != nil {
		return Accounts{}, err
	}
	if err := checkNesting(text); err != nil {
		return Accounts{}, err
	}
	// A map, because the decoder would match a struct's field in any case.
	var fields map[string]any
	if err := toml.Unmarshal(text, &fields); err != nil {
		return Accounts{}, err
	}
	if _, isList := fields["ACCOUNTS"].([]any); !isList && fields["ACCOUNTS"] != nil {
		return Accounts{}, errors.New(`ACCOUNTS must be a list, such as ["G…"]`)
	}
	accounts := Accounts{Claimed: accountsIn(fields)}
	for _, field := range fields {
		tables, _ := field.([]map[string]any)
		if table, ok := field.(map[string]any); ok {
			tables = append(tables, table)
		}
		for _, table := range tables {
			accounts.Misplaced = append(accounts.Misplaced, accountsIn(table)...)
		}
	}
	return accounts, nil
}

func accountsIn(table map[string]any) (accounts []string) {
	listed, _ := table["ACCOUNTS"].([]any)
	for _, item := range listed {
		if account, ok := item.(string); ok {
			accounts = append(accounts, strings.TrimSpace(account))
		}
	}
	return accounts
}

const (
	maxNesting  = 8
	maxKeyBytes = 256
)

// tomlToken matches a string of any of the four kinds, a comment, or punctuation.
var tomlToken = regexp.MustCompile(`(?s)"""(?:\\.|[^\\])*?"{3,5}|'{3}.*?'{3,5}|"(?:\\.|[^"\\\n])*"|'[^'\n]*'|#[^\n]*|[][{}=,.\n]`)

// checkNesting refuses keys that are deeper or longer than SEP-1 has any use for.
// The decoder copies a key's whole path for each key below it, so 100 KB of them would take it gigabytes.
func checkNesting(text []byte) error {
	var (
		depth, dots, keyStart int
		inValue               bool
	)
	for _, span := range tomlToken.FindAllIndex(text, -1) {
		mark := text[span[0]]
		endsKey := mark == '=' || mark == ']' && !inValue
		switch mark {
		case '[', '{':
			depth++
		case ']', '}':
			depth = max(0, depth-1)
		case '.':
			dots++
		case '=':
			inValue = true
		case '\n':
			inValue = inValue && depth > 0
		}
		if depth > maxNesting || dots > maxNesting || endsKey && span[0]-keyStart > maxKeyBytes {
			return fmt.Errorf("at byte %d, keys nest over %d deep or run over %d bytes", span[0], maxNesting, maxKeyBytes)
		}
		if strings.IndexByte("[]{}=,\n", mark) >= 0 {
			dots, keyStart = 0, span[1]
		}
	}
	return nil
}
