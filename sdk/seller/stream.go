package seller

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/souk402/souk/sdk/x402"
)

// cutAfter returns how long a stream may run, given the time left to call /settle. The rest is for repeating that call.
func cutAfter(timeLeft time.Duration) time.Duration {
	return timeLeft - min(timeLeft/4, 10*time.Second)
}

// ErrStreamCut is the error of a metered stream's writes, and the cause of its context's end, once its authorization is about to expire.
var ErrStreamCut = errors.New("the stream was cut, since its payment's authorization is about to expire")

// A stream is a metered answer that is settled after its last byte.
type stream struct {
	w      *paidWriter
	timer  *time.Timer
	ending sync.Once
	cut    atomic.Bool
	broken atomic.Bool // a write failed
}

// wantsStream reports whether the handler has asked for its answer to be settled last.
func (w *paidWriter) wantsStream() bool {
	sale := w.sale
	sale.mu.Lock()
	defer sale.mu.Unlock()
	announced := slices.ContainsFunc(listIn(w.Header(), "Trailer"), func(name string) bool { return strings.EqualFold(name, HeaderCharge) })
	return sale.Metered() && !sale.asked && (sale.stream || announced)
}

// startStream returns nil if the answer must be settled before its first byte after all, and so costs
// the ceiling: a stream that could not be cut in time, or one that a deposit has yet to fund.
func (w *paidWriter) startStream() *stream {
	sale, header := w.sale, w.Header()
	sale.mu.Lock()
	defer sale.mu.Unlock()
	left, p := time.Until(sale.cutAt), sale.claim.progress
	if p.sent || left <= 0 || p.reserved != nil && p.reserved.Deposit != nil {
		sale.charge = nil
		return nil
	}
	header.Del("Content-Length") // HTTP/1.1 has trailers only without one.
	header.Add("Trailer", x402.HeaderPaymentResponse)
	p.streamed = true
	s := &stream{w: w}
	// This runs beside the handler, which may be stuck on a buyer who has stopped reading.
	s.timer = time.AfterFunc(left, func() { s.ending.Do(s.expire) })
	return s
}

func (s *stream) expire() {
	hungUp := s.hungUp()
	s.cut.Store(true)
	s.w.cancel(ErrStreamCut)
	// The answer breaks off, so that the buyer cannot take it for a whole one.
	_ = http.NewResponseController(s.w.next).SetWriteDeadline(time.Now())
	s.settle(hungUp)
}

// finish returns once the stream is settled, whether or not it was cut.
func (s *stream) finish() {
	s.timer.Stop()
	s.ending.Do(func() {
		s.w.applyCharge()
		if settlement := s.settle(s.hungUp()); settlement != nil {
			s.w.Header().Set(x402.HeaderPaymentResponse, encodeSettlement(settlement))
		}
	})
}

func (s *stream) hungUp() bool { return s.broken.Load() || s.w.sale.buyer.Err() != nil }

func (s *stream) settle(hungUp bool) *x402.SettleResponse {
	sale := s.w.sale
	if hungUp {
		sale.mu.Lock()
		sale.charge = nil
		sale.mu.Unlock()
	}
	// The buyer has been served, so its leaving is no reason to stop asking.
	ctx := context.WithoutCancel(sale.buyer)
	receipt, refusal := sale.settle(ctx)
	if refusal != nil {
		sale.seller.config.Logger.ErrorContext(ctx, "a stream was served and not settled", "payer", sale.Payer, "error", refusal)
		return refusal.settlement
	}
	return receipt
}

// err and noteWrite accept a nil stream, which is any other answer.
func (s *stream) err() error {
	if s != nil && s.cut.Load() {
		return ErrStreamCut
	}
	return nil
}

func (s *stream) noteWrite(err error) {
	if s != nil && err != nil {
		s.broken.Store(true)
	}
}
