package x402

// IsMetered reports whether a scheme's amount is a ceiling, of which the seller charges what a call used.
func IsMetered(scheme string) bool { return scheme == SchemeUpto }

// PriceText words a formatted amount as a price under a scheme: "0.05 USDC", or "up to 0.05 USDC" if it is metered.
func PriceText(scheme, amount string) string {
	if IsMetered(scheme) {
		return "up to " + amount
	}
	return amount
}
