package seller

import (
	"bufio"
	"context"
	"errors"
	"maps"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/souk402/souk/sdk/x402"
)

// HeaderCharge is another way for a handler to call [Sale.Charge]. Announcing it as a trailer calls [Sale.Stream].
const HeaderCharge = "X402-Charge"

// A paidWriter lets nothing of a successful answer out until it is paid for. It buffers nothing: the first write waits.
type paidWriter struct {
	next   http.ResponseWriter
	sale   *Sale
	cancel context.CancelCauseFunc // the handler's context

	started  bool // the handler has chosen its status
	served   bool // a successful answer has been let out
	begun    bool // more has been written than a status, which net/http holds back
	hijacked bool
	refusal  *Refusal // to be sent in place of the answer
	stream   *stream  // set if settlement comes last
}

// serve runs a sale's handler. If it returns a refusal, nothing has been written.
func serve(sale *Sale, handler http.Handler, next http.ResponseWriter, r *http.Request) (refusal *Refusal) {
	ctx, cancel := context.WithCancelCause(context.WithValue(r.Context(), saleKey{}, sale))
	defer cancel(nil)
	w, before := &paidWriter{next: next, sale: sale, cancel: cancel}, next.Header().Clone()
	returned := false
	defer func() {
		if w.stream != nil {
			w.stream.finish()
		} else if w.served && !returned && !w.hijacked {
			w.abort()
		}
		takeCharge(next.Header()) // A trailer that came too late is not the buyer's business either.
		sale.end(w.served)
		if refusal = w.refusal; refusal == nil {
			return
		}
		// A reverse proxy aborts when a write fails, and the buyer must still be told why.
		if value := recover(); value != nil && value != http.ErrAbortHandler { //nolint:errorlint // as net/http compares it
			panic(value)
		}
		clear(next.Header())
		maps.Copy(next.Header(), before)
	}()
	handler.ServeHTTP(w, r.WithContext(ctx))
	returned = true
	if !w.started && r.Context().Err() != nil {
		w.refusal = errUnknown // The handler gave up, which is no success.
	} else {
		w.WriteHeader(http.StatusOK)
	}
	return nil
}

// abort deals with a handler that panics after it has been paid. net/http then drops what it has buffered.
func (w *paidWriter) abort() {
	// The deadline keeps middleware that recovers from the panic from sending the answer's headers after all.
	if !w.begun && http.NewResponseController(w.next).SetWriteDeadline(time.Unix(1, 0)) == nil {
		w.served = false // The answer stays owed.
		return
	}
	w.Flush() // The buyer gets its receipt, and what there is of the answer.
}

func (w *paidWriter) Header() http.Header { return w.next.Header() }

// Unwrap lets an [http.ResponseController] set deadlines.
func (w *paidWriter) Unwrap() http.ResponseWriter { return w.next }

func (w *paidWriter) WriteHeader(status int) {
	// An informational answer is dropped, since it would show the handler's headers before they are paid for.
	if w.started || status < http.StatusOK && status != http.StatusSwitchingProtocols {
		return
	}
	if w.start(status) == nil {
		w.begun = status == http.StatusSwitchingProtocols // That one is sent at once.
		w.next.WriteHeader(status)
	}
}

func (w *paidWriter) Write(data []byte) (int, error) {
	if err := w.ready(); err != nil {
		return 0, err
	}
	n, err := w.next.Write(data)
	w.stream.noteWrite(err)
	return n, err
}

func (w *paidWriter) Flush() { _ = w.FlushError() }

func (w *paidWriter) FlushError() error {
	if err := w.ready(); err != nil {
		return err
	}
	err := http.NewResponseController(w.next).Flush()
	w.stream.noteWrite(err)
	return err
}

// Hijack settles first, as for any other successful answer.
func (w *paidWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if !w.started {
		_ = w.start(http.StatusSwitchingProtocols) // ready reports it
	}
	if err := w.ready(); err != nil {
		return nil, nil, err
	}
	if w.stream != nil {
		return nil, nil, errors.New("a metered stream cannot be hijacked")
	}
	w.hijacked = true
	return http.NewResponseController(w.next).Hijack()
}

func (w *paidWriter) ready() error {
	w.WriteHeader(http.StatusOK)
	if w.refusal != nil {
		return w.refusal
	}
	w.begun = true
	return w.stream.err()
}

// start decides whether the answer may leave, and cancels the handler if not.
func (w *paidWriter) start(status int) error {
	w.started = true
	if w.refusal = w.sale.refused(); w.refusal == nil && status < http.StatusBadRequest {
		w.refusal = w.pay(status)
		w.served = w.refusal == nil
	}
	if w.refusal != nil {
		w.cancel(w.refusal)
		return w.refusal
	}
	if !w.served {
		// The buyer may sign its next voucher as soon as it hears of the failure.
		if receipt := w.sale.cancel(); receipt != nil {
			w.Header().Set(x402.HeaderPaymentResponse, encodeSettlement(receipt))
		}
	}
	takeCharge(w.Header())
	return nil
}

func (w *paidWriter) pay(status int) *Refusal {
	header := w.Header()
	w.applyCharge()
	keepPrivate(header)
	if status != http.StatusSwitchingProtocols && w.wantsStream() {
		if w.sale.buyer.Err() != nil {
			return errUnknown // The buyer has had none of it, and would otherwise pay the ceiling for hanging up.
		}
		if w.stream = w.startStream(); w.stream != nil {
			return nil
		}
	}
	receipt, refusal := w.sale.settleForBuyer()
	if refusal == nil {
		header.Set(x402.HeaderPaymentResponse, encodeSettlement(receipt))
	}
	return refusal
}

// applyCharge moves any charge from the answer to the sale.
func (w *paidWriter) applyCharge() {
	if charge, ok := takeCharge(w.Header()); ok {
		if err := w.sale.Charge(charge); err != nil {
			w.sale.seller.config.Logger.ErrorContext(w.sale.buyer, "ignoring "+HeaderCharge, "error", err)
		}
	}
}

// takeCharge removes the charge from an answer's headers and trailers, and returns the last one.
func takeCharge(header http.Header) (charge string, ok bool) {
	for _, name := range []string{HeaderCharge, http.TrailerPrefix + HeaderCharge} {
		if values := header[name]; len(values) > 0 {
			charge, ok = values[len(values)-1], true
			delete(header, name)
		}
	}
	return charge, ok
}

// keepPrivate keeps a shared cache from giving a paid answer away.
func keepPrivate(header http.Header) {
	// CDNs and nginx obey these before Cache-Control.
	maps.DeleteFunc(header, func(name string, _ []string) bool {
		return strings.HasSuffix(name, "-Cache-Control") || name == "Surrogate-Control" || name == "X-Accel-Expires"
	})
	directives := []string{"private"}
	for _, directive := range listIn(header, "Cache-Control") {
		if name, _, _ := strings.Cut(strings.ToLower(directive), "="); name != "public" && name != "private" && name != "s-maxage" {
			directives = append(directives, directive)
		}
	}
	header.Set("Cache-Control", strings.Join(directives, ", "))
}

// listIn returns the items of a comma-separated header.
func listIn(header http.Header, name string) (items []string) {
	for _, value := range header.Values(name) {
		for item := range strings.SplitSeq(value, ",") {
			if item = strings.TrimSpace(item); item != "" {
				items = append(items, item)
			}
		}
	}
	return items
}
