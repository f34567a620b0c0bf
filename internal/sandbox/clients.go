package sandbox

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/network"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/scval"
	"github.com/souk402/souk/internal/sandbox/soroban"
)

// Submit queues an envelope as sendTransaction would, and returns its hash. Any status but PENDING is an error.
func (n *Network) Submit(envelope xdr.TransactionEnvelope) (string, error) {
	tx, err := newTransaction(envelope, n.config.Passphrase)
	if err != nil {
		return "", err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	switch answer := n.admit(tx); answer.status {
	case statusPending:
		return hex.EncodeToString(tx.hash[:]), nil
	case statusError:
		code := answer.result.Result.Code
		if inner := answer.result.Result.InnerResultPair; inner != nil {
			code = inner.Result.Result.Code
		}
		return "", errors.New(code.String())
	default:
		return "", errors.New(answer.status)
	}
}

// Prepare simulates a call as it is authorized, and returns it as source's next transaction, signed and bidding so much.
func (n *Network) Prepare(source *keypair.Full, bid int64, op xdr.Operation, cosigners ...*keypair.Full) (xdr.TransactionEnvelope, error) {
	id := xdr.MustAddress(source.Address())
	invocation := soroban.Invocation{Operation: op.Body, Source: id}
	if op.SourceAccount != nil {
		invocation.Source = op.SourceAccount.ToAccountId()
	}
	n.mu.RLock()
	account := n.state[ledger.IDOf(ledger.AccountKey(id))]
	simulation := n.host.Simulate(n.state, n.latest().Sequence, n.latest().ClosedAt, invocation)
	n.mu.RUnlock()
	if account == nil {
		return xdr.TransactionEnvelope{}, fmt.Errorf("no account %s", source.Address())
	}
	if simulation.Failure != nil {
		return xdr.TransactionEnvelope{}, errors.New(simulation.Failure.Text())
	}
	return n.Sign(xdr.Transaction{
		SourceAccount: id.ToMuxedAccount(),
		Fee:           xdr.Uint32(int64(simulation.Data.ResourceFee) + bid),
		SeqNum:        account.Data.Account.SeqNum + 1,
		Operations:    []xdr.Operation{op},
		Ext:           xdr.TransactionExt{V: 1, SorobanData: &simulation.Data},
	}, append(cosigners, source)...), nil
}

// Sign puts a transaction in an envelope that each key has signed.
func (n *Network) Sign(tx xdr.Transaction, keys ...*keypair.Full) xdr.TransactionEnvelope {
	return Sign(n.config.Passphrase, tx, keys...)
}

// Sign is Network.Sign for the network with this passphrase.
func Sign(passphrase string, tx xdr.Transaction, keys ...*keypair.Full) xdr.TransactionEnvelope {
	return xdr.TransactionEnvelope{Type: xdr.EnvelopeTypeEnvelopeTypeTx, V1: &xdr.TransactionV1Envelope{
		Tx: tx, Signatures: sign(ledger.Must(network.HashTransaction(tx, passphrase)), keys...),
	}}
}

// Bump wraps a transaction, or the one inside another fee bump, so that payer bids so much per operation.
func (n *Network) Bump(envelope xdr.TransactionEnvelope, payer *keypair.Full, bid int64) xdr.TransactionEnvelope {
	return Bump(n.config.Passphrase, envelope, payer, bid)
}

// Bump is Network.Bump for the network with this passphrase.
func Bump(passphrase string, envelope xdr.TransactionEnvelope, payer *keypair.Full, bid int64) xdr.TransactionEnvelope {
	tx := ledger.Must(newTransaction(envelope, passphrase))
	bump := xdr.FeeBumpTransaction{
		FeeSource: xdr.MustMuxedAddress(payer.Address()),
		Fee:       xdr.Int64(tx.resourceFee() + bid*int64(len(tx.inner.Tx.Operations)+1)),
		InnerTx:   xdr.FeeBumpTransactionInnerTx{Type: xdr.EnvelopeTypeEnvelopeTypeTx, V1: tx.inner},
	}
	return xdr.TransactionEnvelope{Type: xdr.EnvelopeTypeEnvelopeTypeTxFeeBump, FeeBump: &xdr.FeeBumpTransactionEnvelope{
		Tx: bump, Signatures: sign(ledger.Must(network.HashFeeBumpTransaction(bump, passphrase)), payer),
	}}
}

func sign(hash [32]byte, keys ...*keypair.Full) []xdr.DecoratedSignature {
	signatures := make([]xdr.DecoratedSignature, len(keys))
	for i, key := range keys {
		signatures[i] = ledger.Must(key.SignDecorated(hash[:]))
	}
	return signatures
}

// Land has a stranger queue the call and authorization in an envelope, as
// anyone who has seen them can. It returns the stranger's hash.
func (n *Network) Land(envelope xdr.TransactionEnvelope) (string, error) {
	stranger := keypair.MustRandom()
	n.Fund(stranger.Address())
	const winningBid = 1_000_000
	own, err := n.Prepare(stranger, winningBid, xdr.Operation{Body: envelope.Operations()[0].Body})
	if err != nil {
		return "", err
	}
	return n.Submit(own)
}

// traffic is other people's transactions.
type traffic struct {
	senders []*keypair.Full
	bid     int64
}

// SetTraffic has strangers send this many USDC transfers for every ledger,
// shaped like x402 payments and bidding so much. They compete for its room.
func (n *Network) SetTraffic(transfers int, bid int64) {
	t := &traffic{bid: max(bid, baseFee)}
	for range transfers {
		key := keypair.MustRandom()
		n.Mint(n.USDC(), key.Address(), StartingBalance)
		t.senders = append(t.senders, key)
	}
	n.mu.Lock()
	n.traffic = t
	n.mu.Unlock()
	t.send(n)
}

func (t *traffic) send(n *Network) {
	for i, from := range t.senders {
		to := t.senders[(i+1)%len(t.senders)]
		address := scval.MustAddress(from.Address())
		call := soroban.Transfer(scval.Contract(n.usdc), address, scval.MustAddress(to.Address()), scval.Amount(1))
		authorization := soroban.Authorization{Address: address, Call: call, Nonce: rand.Int64(), Expiry: n.Latest().Sequence + 2*queueLedgers}
		if envelope, err := n.Prepare(to, t.bid, soroban.Operation(call, authorization.Sign(n.config.Passphrase, from))); err == nil {
			// A sender whose last transfer is still waiting is refused, and tries again after the next ledger.
			_, _ = n.Submit(envelope)
		}
	}
}
