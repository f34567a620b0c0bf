// Package terminal keeps other people's text from acting on a terminal or a shell.
package terminal

import (
	"fmt"
	"strings"
	"unicode"
)

// Text returns untrusted text as one printable line. White space becomes a
// space; escape sequences and direction overrides lose their control characters.
func Text(text string) string { return strings.Map(printable, text) }

func printable(r rune) rune {
	switch {
	case unicode.IsSpace(r):
		return ' '
	case acts(r):
		return unicode.ReplacementChar
	}
	return r
}

func acts(r rune) bool { return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) }

// JSON escapes the control characters that JSON lets a string hold as they are.
// The value is unchanged.
func JSON(encoded []byte) string {
	var escaped strings.Builder
	for _, r := range string(encoded) {
		if r >= ' ' && acts(r) {
			fmt.Fprintf(&escaped, `\u%04x`, r)
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}

// plain holds the characters that mean nothing to a shell.
const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_@%+:,./-"

// Quote returns untrusted text as a single word of a POSIX shell command.
func Quote(text string) string {
	if text != "" && strings.Trim(text, plain) == "" {
		return text
	}
	return "'" + strings.ReplaceAll(Text(text), "'", `'\''`) + "'"
}
