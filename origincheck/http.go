package origincheck

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"strings"
	"syscall"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/sdk/x402"
)

// Why a resource gave no payment demand.
const (
	CodeUnreachable    bazaar.Code = "origin_unreachable"
	CodeNotPublic      bazaar.Code = "origin_not_public"
	CodeUnavailable    bazaar.Code = "origin_unavailable"
	CodeGone           bazaar.Code = "origin_gone"
	CodeRedirect       bazaar.Code = "origin_redirect"
	CodeHTTPSOnly      bazaar.Code = "origin_https_only"
	CodeProbeRefused   bazaar.Code = "origin_probe_refused"
	CodeNoPaymentAsked bazaar.Code = "origin_no_payment_asked"
	// CodeHeaderOversized is only a warning, unless the headers are too large for Souk as well.
	CodeHeaderOversized bazaar.Code = "origin_header_oversized"
)

const (
	// nodeHeaderBytes is all the response headers that a Node client takes.
	nodeHeaderBytes = 16 << 10
	headerFix       = "Shorten the schemas and examples in the bazaar extension."
	paywallFirstFix = "Run the payment middleware before input validation and authentication."
)

// askEmpty sends the request with no input.
func (p *Prober) askEmpty(ctx context.Context, t target) answer {
	a := p.send(ctx, emptyCall(t.Operation, t.URL))
	if a.demand == nil && t.location.Scheme == "http" {
		return p.tryHTTPS(ctx, t, a)
	}
	return a
}

// tryHTTPS explains the failure of an http:// URL that a site behind a TLS proxy gave as its own.
func (p *Prober) tryHTTPS(ctx context.Context, t target, a answer) answer {
	suspect := a.problem.Code == CodeRedirect || a.problem.Code == CodeUnreachable
	if !suspect || t.location.Origin != "http://"+t.location.Host || p.spend(1, t) != nil {
		return a
	}
	secure := "https://" + t.location.Host + t.location.Path
	if p.send(ctx, emptyCall(t.Operation, secure)).demand != nil {
		a.problem = bazaar.Problem{Code: CodeHTTPSOnly, Fix: rules.ProxyFix,
			Reason: "The resource's URL starts with http://, but it asks for payment only at " + secure + "."}
	}
	return a
}

// send makes one request and reads only its headers.
func (p *Prober) send(ctx context.Context, c call) answer {
	req, err := http.NewRequestWithContext(ctx, c.method, c.url, bytes.NewReader(c.body))
	if err != nil {
		return answerForError(err)
	}
	// Stock middleware shows a paywall page, with no header, to what looks like a browser.
	req.Header.Set("Accept", "application/json")
	if c.contentType != "" {
		req.Header.Set("Content-Type", c.contentType)
	}
	resp, err := p.http.Do(req)
	if err != nil {
		return answerForError(err)
	}
	defer resp.Body.Close()
	return answerForStatus(resp.StatusCode, resp.Header)
}

// answerForError explains a request that got no answer. It quotes no error, since those can name our own network's addresses.
func answerForError(err error) answer {
	const reachFix = "Make the resource reachable from the internet, and let the user agent souk-origin-check through."
	_, badName := errors.AsType[*net.DNSError](err)
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	netErr, _ := errors.AsType[net.Error](err)
	switch {
	case errors.Is(err, outbound.ErrNotPublic):
		return unsent(CodeNotPublic, "Remove the private addresses from its public DNS records.", "The host's name resolves to an address that is not public.")
	case badName:
		return unsent(CodeUnreachable, "Check its DNS records.", "The host's name does not resolve.")
	case badCertificate:
		return unsent(CodeUnreachable, "Serve a current certificate for this name, with its whole chain.", "The host's TLS certificate is not valid.")
	case netErr != nil && netErr.Timeout():
		return transientFailure(0, CodeUnreachable, "Answer an unpaid request before doing any slow work.",
			"The resource did not answer in time: %v over HTTP, %v over MCP.", httpTimeout, mcpTimeout)
	case errors.Is(err, syscall.ECONNREFUSED):
		return unsent(CodeUnreachable, "Start the server, and check the port.", "The host refused the connection.")
	case strings.Contains(err.Error(), "response headers exceeded"):
		return finalFailure(0, CodeHeaderOversized, headerFix, "The answer's headers are over %d bytes.", maxHeaderBytes)
	default:
		return transientFailure(0, CodeUnreachable, reachFix, "The connection to the host failed.")
	}
}

func unsent(code bazaar.Code, fix, reason string) answer {
	a := transientFailure(0, code, fix, "%s", reason)
	a.unsent = true
	return a
}

// answerForStatus decides what a status means. A failure that may be temporary is retried; any other is final.
func answerForStatus(status int, header http.Header) answer {
	switch {
	case status == http.StatusPaymentRequired:
		return answerFor402(header)
	case status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status >= 500:
		return transientFailure(status, CodeUnavailable, "See the server's log for the user agent souk-origin-check.", "The resource answered %d.", status)
	case status == http.StatusNotFound || status == http.StatusGone || status == http.StatusMethodNotAllowed:
		return finalFailure(status, CodeGone, "If it is still for sale, check its path and its method.", "The resource answered %d.", status)
	case status == http.StatusBadRequest || status == http.StatusUnsupportedMediaType || status == http.StatusUnprocessableEntity:
		return finalFailure(status, CodeProbeRefused, paywallFirstFix+" Or declare an example that passes it.",
			"The resource answered %d before it asked for payment.", status)
	case status >= 300 && status < 400:
		return finalFailure(status, CodeRedirect, "Souk follows no redirect: make resource.url the final URL.",
			"The resource answered %d, pointing to %.200q.", status, header.Get("Location"))
	case status >= 200 && status < 300:
		return finalFailure(status, CodeNoPaymentAsked, "Put the payment middleware in front of this path and method.",
			"The resource answered %d without asking for payment.", status)
	default:
		return finalFailure(status, CodeNoPaymentAsked, paywallFirstFix+" Let the user agent souk-origin-check past any bot filter.",
			"The resource answered %d instead of 402.", status)
	}
}

func answerFor402(header http.Header) answer {
	const status = http.StatusPaymentRequired
	value := header.Get(x402.HeaderPaymentRequired)
	if value == "" {
		return finalFailure(status, rules.CodeDemandMalformed, "Use x402 version 2, which puts the demand in that header, and let it through any proxy.",
			"The 402 has no PAYMENT-REQUIRED header.")
	}
	a := answer{status: status}
	if demand, err := x402.DecodeBase64(value); err == nil {
		a.demand = demand
	} else {
		a = finalFailure(status, rules.CodeDemandMalformed, "Encode the JSON in standard base64.", "The PAYMENT-REQUIRED header is not base64.")
	}
	a.digest = logformat.Digest([]byte(value))

	var written bytes.Buffer
	if _ = header.Write(&written); written.Len() > nodeHeaderBytes {
		a.warnings = append(a.warnings, *rules.NewProblem(CodeHeaderOversized, headerFix,
			"The 402's headers are %d bytes. Node clients fail past %d with UND_ERR_HEADERS_OVERFLOW.", written.Len(), nodeHeaderBytes))
	}
	return a
}
