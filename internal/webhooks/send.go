package webhooks

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/google/uuid"

	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/sdk/httpclient"
)

// An endpoint is where one webhook's messages go.
type endpoint struct {
	URL      string
	Secret   []byte
	Failures int
}

type message struct {
	ID       uuid.UUID
	Body     []byte
	Attempts int
}

// A result is how one attempt ended.
type result struct {
	problem    string // for the seller to read; empty if the message was delivered
	gone       bool
	retryAfter time.Duration
}

// sign returns the webhook-signature header.
func sign(secret []byte, id, timestamp string, body []byte) string {
	mac := hmac.New(sha256.New, secret)
	mac.Write([]byte(id + "." + timestamp + "."))
	mac.Write(body)
	return "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
}

func (s *Service) send(ctx context.Context, to endpoint, m message) result {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, to.URL, bytes.NewReader(m.Body))
	if err != nil {
		return result{problem: explain(err)}
	}
	id, timestamp := "msg_"+m.ID.String(), strconv.FormatInt(time.Now().Unix(), 10)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Webhook-Id", id)
	request.Header.Set("Webhook-Timestamp", timestamp)
	request.Header.Set("Webhook-Signature", sign(to.Secret, id, timestamp, m.Body))
	response, err := s.client.Do(request)
	if err != nil {
		return result{problem: explain(err)}
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body) // Only so that the connection can be used again.
	if response.StatusCode/100 == 2 {
		return result{}
	}
	retryAfter, _ := httpclient.RetryAfter(response.Header, time.Now())
	return result{problem: fmt.Sprintf("It answered %d.", response.StatusCode), gone: response.StatusCode == http.StatusGone, retryAfter: retryAfter}
}

// explain leaves out the error's own text, which can name our addresses and quote what the host sent.
func explain(err error) string {
	_, unresolved := errors.AsType[*net.DNSError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case errors.Is(err, outbound.ErrNotPublic):
		return "Its host is not public."
	case unresolved:
		return "Its host name did not resolve."
	case untrusted:
		return "Its TLS certificate is not valid."
	case os.IsTimeout(err):
		return "It did not answer in time."
	}
	return "The connection failed."
}
