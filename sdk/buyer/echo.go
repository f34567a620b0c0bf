package buyer

import (
	"crypto/rand"
	"reflect"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/sdk/x402"
)

const extensionPaymentIdentifier = "payment-identifier"

// echo copies into the payment what it must repeat of the challenge. Stock sellers
// compare it with their own, and a Bazaar lists the resource from it.
func (p *Payment) echo(challenge x402.PaymentRequired) (err error) {
	if p.Payload.Extensions, err = withPaymentIdentifier(challenge.Extensions); err != nil {
		return err
	}
	if challenge.Source == nil {
		p.Payload.Resource, err = json.Marshal(challenge.Resource)
		return err
	}
	p.Payload.Resource = challenge.Source.Resource
	for _, option := range challenge.Source.Options() {
		if reflect.DeepEqual(option.Requirements, p.Payload.Accepted) {
			p.Unknown = option.Unknown
			break
		}
	}
	return nil
}

// withPaymentIdentifier adds an id if the seller declares that extension, even as
// optional: it lets the seller recognise a payment that is sent again.
func withPaymentIdentifier(extensions jsontext.Value) (_ jsontext.Value, err error) {
	var declared map[string]jsontext.Value
	var extension struct {
		Info map[string]jsontext.Value `json:"info"`
		Rest jsontext.Value            `json:",embed"`
	}
	// Whatever cannot be read as that extension is echoed as it is.
	_ = json.Unmarshal(extensions, &declared, x402.Lenient)
	_ = json.Unmarshal(declared[extensionPaymentIdentifier], &extension, x402.Lenient)
	if extension.Info == nil || extension.Info["id"] != nil {
		return extensions, nil
	}
	extension.Info["id"] = jsontext.Value(`"pay_` + rand.Text() + `"`)
	if declared[extensionPaymentIdentifier], err = json.Marshal(extension, x402.Lenient, json.Deterministic(true)); err != nil {
		return nil, err
	}
	return json.Marshal(declared, x402.Lenient, json.Deterministic(true))
}

// message returns what the seller is sent. It is to be written with [x402.Lenient].
func (p *Payment) message() any {
	return struct {
		x402.Payload
		Accepted x402.Option `json:"accepted"`
	}{p.Payload, x402.Option{Requirements: p.Payload.Accepted, Unknown: p.Unknown}}
}
