package seller

import (
	"errors"
	"fmt"

	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/upto"
	"github.com/souk402/souk/sdk/x402"
)

// An authorization is what a seller must know of a payment. The facilitator knows the rest.
type authorization struct {
	// spends names all that the payment may spend, in the same way however it is encoded.
	spends  []string
	voucher *channel.Payload // nil except under batch-settlement
}

// schemes has the reader of each scheme's payload. Its errors complete the sentence "The payment is …".
var schemes = map[string]func(x402.Payload) (authorization, error){
	x402.SchemeExact: readExact,
	x402.SchemeUpto:  readUpto,
	x402.SchemeBatch: readVoucher,
}

func readExact(payload x402.Payload) (authorization, error) {
	invocation, err := stellar.ParseInvocation(payload.Transaction())
	if err != nil {
		return authorization{}, err
	}
	return readEntries(invocation.Auth...)
}

func readUpto(payload x402.Payload) (authorization, error) {
	_, entry, err := upto.Parse(payload.Payload)
	if err != nil {
		return authorization{}, err
	}
	return readEntries(entry)
}

// readEntries names every signed entry, since a buyer could put a decoy wherever we looked for just one.
func readEntries(entries ...stellar.AuthEntry) (a authorization, _ error) {
	for _, entry := range entries {
		if entry.IsSigned() {
			a.spends = append(a.spends, fmt.Sprint(entry.Signer, "/", entry.Nonce))
		}
	}
	if a.spends == nil {
		return a, errors.New("not signed")
	}
	return a, nil
}
