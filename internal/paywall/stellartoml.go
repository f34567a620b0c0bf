package paywall

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/souk402/souk/stellarfacts"
)

const (
	tomlPath = "/.well-known/stellar.toml"
	// maxTOMLBytes is SEP-1's limit.
	maxTOMLBytes = 100 << 10
	tomlTimeout  = 2 * time.Second
	// tomlLifetime keeps this free path from being a way to load the upstream.
	tomlLifetime = 10 * time.Second
)

// A stellarTOML serves the upstream's stellar.toml or, if it has none, one that claims the payee.
type stellarTOML struct {
	client          *http.Client
	upstream, payee string

	mu      sync.Mutex
	file    []byte // nil if the upstream failed
	expires time.Time
}

func (s *stellarTOML) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	file := s.current(context.WithoutCancel(r.Context()))
	if file == nil {
		refuse(w, errUpstream)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("Access-Control-Allow-Origin", "*") // as SEP-1 requires
	_, _ = w.Write(file)
}

func (s *stellarTOML) current(ctx context.Context) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Now().After(s.expires) {
		// Through an outage the last file stands. Ours could hide accounts that the upstream's claims.
		if file, err := s.fetch(ctx); err != nil {
			slog.WarnContext(ctx, "cannot ask the upstream for its stellar.toml", "error", err)
		} else {
			s.file, s.expires = file, time.Now().Add(tomlLifetime)
		}
	}
	return s.file
}

func (s *stellarTOML) fetch(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, tomlTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.upstream+tomlPath, nil)
	if err != nil {
		return nil, err
	}
	response, err := s.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusInternalServerError {
		return nil, fmt.Errorf("it answered %s", response.Status)
	}
	file, err := io.ReadAll(io.LimitReader(response.Body, maxTOMLBytes+1))
	if err != nil {
		return nil, err
	}
	// A route that takes every path answers 200 too, with something that is for sale.
	accounts, notTOML := stellarfacts.ParseAccounts(file)
	if response.StatusCode != http.StatusOK || notTOML != nil || len(file) > maxTOMLBytes || len(bytes.TrimSpace(file)) == 0 {
		return fmt.Appendf(nil, "ACCOUNTS = [%q]\n", s.payee), nil
	}
	if !slices.Contains(accounts.Claimed, s.payee) && !bytes.Equal(file, s.file) {
		slog.WarnContext(ctx, "the upstream's stellar.toml does not claim the payee; add it to ACCOUNTS", "payee", s.payee)
	}
	return file, nil
}
