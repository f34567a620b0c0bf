package sandbox

import (
	"cmp"
	"net/http"
	"strconv"

	"github.com/stellar/go-stellar-sdk/amount"
	"github.com/stellar/go-stellar-sdk/strkey"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
)

const maxFaucetAmount = 1_000_000 * Unit

func badRequest(w http.ResponseWriter, detail string) {
	writeJSON(w, http.StatusBadRequest, encodeJSON(map[string]any{"title": "Bad Request", "status": http.StatusBadRequest, "detail": detail}))
}

// friendbot creates an account, and like the real one refuses to do so twice.
func (n *Network) friendbot(w http.ResponseWriter, r *http.Request) {
	switch address := r.FormValue("addr"); {
	case !strkey.IsValidEd25519PublicKey(address):
		badRequest(w, "addr must be a G address")
	case !n.scheduleAccount(address):
		badRequest(w, "account already funded to starting balance")
	default:
		writeJSON(w, http.StatusOK, encodeJSON(map[string]any{"successful": true, "ledger": n.Latest().Sequence}))
	}
}

// SetFriendbotDelay makes Friendbot's accounts appear this many ledgers after its answer.
// The real one submits through another server, which the RPC may trail.
func (n *Network) SetFriendbotDelay(ledgers uint32) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.friendbotDelay = ledgers
}

// scheduleAccount reports false if the account exists or is already scheduled.
func (n *Network) scheduleAccount(address string) (scheduled bool) {
	n.setUp(func(draft *ledger.Draft) {
		exists := draft.Get(ledger.IDOf(ledger.AccountKey(xdr.MustAddress(address)))) != nil
		if scheduled = !exists && n.scheduledAccounts[address] == 0; scheduled {
			n.scheduledAccounts[address] = draft.Sequence + n.friendbotDelay
			n.fundScheduled(draft)
		}
	})
	return scheduled
}

func (n *Network) fundScheduled(draft *ledger.Draft) {
	for address, due := range n.scheduledAccounts {
		if due <= draft.Sequence {
			fund(draft, xdr.MustAddress(address))
			delete(n.scheduledAccounts, address)
		}
	}
}

// faucet gives any holder a token, with the account and trustline that it needs.
func (n *Network) faucet(w http.ResponseWriter, r *http.Request) {
	address := r.FormValue("addr")
	token, known := n.token(r.FormValue("asset"))
	units, err := amount.ParseInt64(cmp.Or(r.FormValue("amount"), "100"))
	switch {
	case !strkey.IsValidEd25519PublicKey(address) && !strkey.IsValidContractAddress(address) && !strkey.IsValidMuxedAccountEd25519PublicKey(address):
		badRequest(w, "addr must be a G, C or M address")
	case !known:
		badRequest(w, "asset must be USDC, XLM or the address of a token on this network")
	case err != nil || units < 0 || units > maxFaucetAmount:
		badRequest(w, "amount must be a number from 0 to 1000000, with at most 7 decimals")
	default:
		n.Mint(token, address, units)
		writeJSON(w, http.StatusOK, encodeJSON(map[string]string{
			"address": address, "asset": token, "balance": strconv.FormatInt(n.Balance(token, address), 10),
		}))
	}
}
