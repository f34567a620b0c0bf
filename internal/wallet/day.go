package wallet

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/big"
	"os"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/sdk/stellar"
)

// A day is one file of the record, as far as it has been read.
type day struct {
	path string
	// mention, if set, leaves out the lines that lack this text.
	mention []byte
	// Reading goes on from lastLine. If that is no longer at offset, the owner has edited the file.
	offset   int64
	lastLine []byte

	payments, pending byNonce
	// minutes has the payments that are not Unpaid, so that a window's sum need not visit each.
	minutes map[minuteKey]*minute
}

// byNonce holds payments by their nonce, which is random.
type byNonce map[int64]*Payment

// A purse is an asset on a network. Each has the daily limit to itself.
type purse struct {
	network string
	asset   stellar.Address
}

func (p *Payment) purse() purse { return purse{p.Network.ID, p.Asset} }

type minuteKey struct {
	purse
	start int64 // in Unix seconds
}

type minute struct {
	payments byNonce
	total    big.Int
}

func minuteOf(t time.Time) int64 { return t.Truncate(time.Minute).Unix() }

func newDay(path string) *day {
	return &day{path: path, payments: byNonce{}, pending: byNonce{}, minutes: map[minuteKey]*minute{}}
}

func (d *day) readMore() error {
	file, err := os.Open(d.path)
	if err != nil {
		return err
	}
	defer file.Close()
	found := make([]byte, len(d.lastLine))
	if n, _ := file.ReadAt(found, d.offset); !bytes.Equal(found[:n], d.lastLine) {
		*d = *newDay(d.path)
	}
	at, err := file.Seek(d.offset, io.SeekStart)
	for lines := bufio.NewReader(file); err == nil; {
		var line []byte
		line, err = lines.ReadBytes('\n')
		if text := bytes.TrimSpace(line); len(text) > 0 && bytes.Contains(text, d.mention) {
			if err := d.readLine(text); err != nil {
				return fmt.Errorf("nothing is paid until the damaged line in %s is mended or deleted: %w", d.path, err)
			}
			d.offset, d.lastLine = at, line
		}
		at += int64(len(line))
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (d *day) readLine(line []byte) error {
	p := &Payment{amount: new(big.Int)}
	err := json.Unmarshal(line, p)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return nil // A crash cut it short. Nothing was signed for it.
	}
	if err == nil && p.Amount != "0" {
		p.amount, err = stellar.ParseAmount(p.Amount)
	}
	if err == nil {
		d.put(p)
	}
	return err
}

// put adds a payment, in place of any earlier line of it.
func (d *day) put(p *Payment) {
	if earlier := d.payments[p.Nonce]; earlier != nil && earlier.Status != Unpaid {
		m := d.minuteFor(earlier)
		m.total.Sub(&m.total, earlier.amount)
		delete(m.payments, p.Nonce)
		delete(d.pending, p.Nonce)
	}
	d.payments[p.Nonce] = p
	if p.Status == Pending {
		d.pending[p.Nonce] = p
	}
	if p.Status != Unpaid {
		m := d.minuteFor(p)
		m.total.Add(&m.total, p.amount)
		m.payments[p.Nonce] = p
	}
}

func (d *day) minuteFor(p *Payment) *minute {
	key := minuteKey{p.purse(), minuteOf(p.Time)}
	if d.minutes[key] == nil {
		d.minutes[key] = &minute{payments: byNonce{}}
	}
	return d.minutes[key]
}

// spent sums a purse's payments that were made after start, or that can still land after a ledger.
func (d *day) spent(from purse, start time.Time, ledger uint32) *big.Int {
	sum, first := new(big.Int), minuteOf(start)
	for key, m := range d.minutes {
		if key.purse == from && key.start > first {
			sum.Add(sum, &m.total)
		}
	}
	if m := d.minutes[minuteKey{from, first}]; m != nil {
		for _, p := range m.payments {
			if p.Time.After(start) {
				sum.Add(sum, p.amount)
			}
		}
	}
	// An old payment can still land if the network has stood still since.
	for _, p := range d.pending {
		if p.purse() == from && !p.Time.After(start) && ledger != 0 && p.SignedLedger <= ledger && ledger < p.ExpirationLedger {
			sum.Add(sum, p.amount)
		}
	}
	return sum
}
