package seller

import (
	"errors"
	"fmt"

	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/upto"
	"github.com/souk402/souk/sdk/x402"
)

// A scheme is what a seller must know of a way to pay. The facilitator knows the rest.
type scheme struct {
	// spends names all that a payload may spend, in the same way however the payload is encoded.
	spends func(x402.Payload) ([]string, error)
	// metered is set if the price is a ceiling, and the handler chooses the charge.
	metered bool
}

var schemes = map[string]scheme{
	x402.SchemeExact: {spends: exactSpends},
	x402.SchemeUpto:  {spends: uptoSpends, metered: true},
}

func exactSpends(payload x402.Payload) ([]string, error) {
	invocation, err := stellar.ParseInvocation(payload.Transaction())
	if err != nil {
		return nil, err
	}
	return nonces(invocation.Auth)
}

func uptoSpends(payload x402.Payload) ([]string, error) {
	_, entry, err := upto.Parse(payload.Payload)
	if err != nil {
		return nil, err
	}
	return nonces([]stellar.AuthEntry{entry})
}

// nonces names every signed entry, since a buyer could put a decoy wherever we looked for just one.
func nonces(entries []stellar.AuthEntry) (names []string, _ error) {
	for _, entry := range entries {
		if entry.IsSigned() {
			names = append(names, fmt.Sprint(entry.Signer, "/", entry.Nonce))
		}
	}
	if names == nil {
		return nil, errors.New("not signed")
	}
	return names, nil
}
