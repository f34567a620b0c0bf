package x402

// IsMetered reports whether a scheme's amount is a ceiling, of which the seller charges what a call used.
func IsMetered(scheme string) bool { return scheme == SchemeUpto }

// IsInstant reports whether a scheme's calls wait for no ledger. Their value reaches the seller later, many calls at a time.
func IsInstant(scheme string) bool { return scheme == SchemeBatch }

// PriceText words a formatted amount as a price under a scheme: "0.05 USDC", or "up to 0.05 USDC" if it is metered.
func PriceText(scheme, amount string) string {
	if IsMetered(scheme) {
		return "up to " + amount
	}
	return amount
}

// InstantNote returns what follows a price in a list of options, to tell an instant one from its twin: " (instant)", or "".
func InstantNote(scheme string) string {
	if IsInstant(scheme) {
		return " (instant)"
	}
	return ""
}
