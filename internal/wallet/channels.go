package wallet

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"math/big"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/internal/platform/privatefile"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// A payment channel has two files. Its terms are written durably, before any deposit. Its account changes twice
// in each call, so it is overwritten with no sync: the buyer recovers from one that is lost, torn or out of date.
const (
	termsSuffix   = ".json"
	accountSuffix = ".account"
)

// Channels lets a buyer that pays with this key use the wallet's payment channels.
func (w *Wallet) Channels(signer buyer.KeySigner) *buyer.Channels {
	return &buyer.Channels{Key: signer.SessionKey(), Store: w}
}

func (w *Wallet) channelDir() string { return filepath.Join(w.dir, "channels") }

func (w *Wallet) channelFile(id channel.ID, suffix string) string {
	return filepath.Join(w.channelDir(), id.String()+suffix)
}

// Channel implements [buyer.ChannelStore].
func (w *Wallet) Channel(id channel.ID) (record buyer.ChannelRecord, err error) {
	err = w.locked(func() error {
		record, err = w.readChannel(id)
		return err
	})
	return record, err
}

func (w *Wallet) readChannel(id channel.ID) (record buyer.ChannelRecord, _ error) {
	text, err := setting.ReadText(w.channelFile(id, termsSuffix))
	if errors.Is(err, fs.ErrNotExist) {
		return record, nil
	}
	if err == nil {
		err = json.Unmarshal(text, &record.Terms, x402.Lenient)
	}
	if err != nil {
		return buyer.ChannelRecord{}, fmt.Errorf("%s is damaged; restore your copy, since withdrawing alone needs it: %w", w.channelFile(id, termsSuffix), err)
	}
	text, err = os.ReadFile(w.channelFile(id, accountSuffix))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return buyer.ChannelRecord{}, err
	}
	// What follows the first line is the end of an earlier, longer one.
	if line, _, _ := bytes.Cut(text, []byte("\n")); json.Unmarshal(line, &record.Account, x402.Lenient) != nil {
		record.Account = buyer.ChannelAccount{}
	}
	return record, nil
}

// UpdateChannel implements [buyer.ChannelStore].
func (w *Wallet) UpdateChannel(id channel.ID, change func(*buyer.ChannelRecord) error) error {
	return w.locked(func() error {
		before, err := w.readChannel(id)
		if err != nil {
			return err
		}
		after := before
		if err := change(&after); err != nil {
			return err
		}
		if !reflect.DeepEqual(after.Terms, before.Terms) {
			text, err := json.Marshal(after.Terms, x402.Lenient) // Indenting would let a seller's deeply nested terms fill the disk.
			if err == nil {
				err = privatefile.Replace(w.channelFile(id, termsSuffix), append(text, '\n'))
			}
			if err != nil {
				return err
			}
		}
		was, is := before.Account.OnChain, after.Account.OnChain
		refunded := is.RefundNonce > was.RefundNonce && was.Balance.Exceeds(is.Balance)
		// An account from before a refund would have it recorded again.
		if err := w.writeAccount(id, after.Account, refunded); err != nil {
			return err
		}
		if refunded {
			if err := w.recordRefund(id, was.Balance.Sub(is.Balance)); err != nil {
				slog.Warn("a refund is missing from the wallet's record", "error", err)
			}
		}
		return nil
	})
}

func (w *Wallet) writeAccount(id channel.ID, account buyer.ChannelAccount, durably bool) error {
	line, err := json.Marshal(account, x402.Lenient)
	if err != nil {
		return err
	}
	// Truncating or renaming would make some file systems flush it.
	file, err := os.OpenFile(w.channelFile(id, accountSuffix), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if _, err = file.Write(append(line, '\n')); err == nil && durably {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// recordRefund takes what came back from a channel off its latest deposits, which frees it for the day. The caller holds the lock.
func (w *Wallet) recordRefund(id channel.ID, refund channel.Amount) error {
	names, err := w.recordFiles()
	if err != nil {
		return err
	}
	for i := len(names) - 1; i >= 0 && !refund.IsZero(); i-- {
		d := newDay(filepath.Join(w.recordDir(), names[i]))
		d.mention = []byte(id.String())
		if err := d.readMore(); err != nil {
			return err
		}
		for _, p := range slices.Backward(slices.SortedFunc(maps.Values(d.payments), byTime)) {
			if p.Channel != id || p.Status != Paid {
				continue
			}
			// A deposit with a ceiling has had a refund. An account that was restored from a copy can report that one again.
			if p.Ceiling != "" || refund.IsZero() {
				return nil
			}
			part := refund.Min(channel.NewAmount(p.amount))
			refund, p.Ceiling = refund.Sub(part), p.Price
			if err := w.write(p.costing(new(big.Int).Sub(p.amount, part.Int()))); err != nil {
				return err
			}
		}
	}
	return nil
}

// A Channel is a payment channel with its record.
type Channel struct {
	channel.Channel
	buyer.ChannelRecord
}

// isClosed reports whether the channel is not in use, and held nothing when it was last read.
func (c Channel) isClosed() bool {
	onChain := c.Account.OnChain
	return !c.InUse() && !c.Account.ReadAt.IsZero() && onChain.Escrow().IsZero() && onChain.WithdrawRequestedAt == 0
}

// IsEmpty reports whether the channel is closed, with no deposit that may have landed since it was read.
func (c Channel) IsEmpty() bool { return c.isClosed() && c.Account.Deposit == nil }

// ChannelsOf returns every channel that a payer has had, in the order of their ids.
func (w *Wallet) ChannelsOf(payer stellar.Address) (all []Channel, _ error) {
	files, err := os.ReadDir(w.channelDir())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, file := range files {
		var id channel.ID
		if name, ok := strings.CutSuffix(file.Name(), termsSuffix); !ok || id.UnmarshalText([]byte(name)) != nil {
			continue
		}
		record, err := w.Channel(id)
		if err != nil {
			return nil, err
		}
		c, err := record.Terms.Channel()
		if err != nil || c.ID != id {
			return nil, fmt.Errorf("%s no longer has the terms of its payment channel; restore your copy, since withdrawing alone needs it", w.channelFile(id, termsSuffix))
		}
		if c.Payer == payer {
			all = append(all, Channel{c, record})
		}
	}
	return all, nil
}
