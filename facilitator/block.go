package facilitator

import (
	"cmp"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/sdk/x402"
)

// checkBlocks refuses to sponsor a payment for a blocked account. Its callers still look
// for the payment's record, so that one which was sent before the block is answered.
func (n *network) checkBlocks(p *scheme.Payment, caller access.Caller) error {
	if err := n.blockOn(p, caller); err != nil {
		return cmp.Or(p.CheckSignature(), err)
	}
	return nil
}

func (n *network) blockOn(p *scheme.Payment, caller access.Caller) error {
	blocked := n.config.Blocked
	// Souk pays only prepaid withdrawals and out of payment channels, and a block must not trap anyone's money.
	if len(blocked.Accounts()) == 0 || caller.IsPayer {
		return nil
	}
	for _, account := range []string{p.From.Base().String(), p.To.Base().String(), caller.Owner} {
		if blocked.Has(account) {
			return scheme.Refuse(x402.CodeAccountBlocked, "The operator has blocked %s, and sponsors none of its payments.", account)
		}
	}
	return nil
}
