// Package shorten cuts long text for display, and marks the cut with an ellipsis.
package shorten

// End keeps at most limit characters, the ellipsis included.
func End(text string, limit int) string {
	if runes := []rune(text); len(runes) > limit {
		return string(runes[:limit-1]) + "…"
	}
	return text
}

// Middle keeps length characters from the two ends, since texts that begin alike often end differently.
func Middle(text string, length int) string {
	if runes := []rune(text); len(runes) > length+1 {
		return string(runes[:length/2]) + "…" + string(runes[len(runes)-length/2:])
	}
	return text
}
