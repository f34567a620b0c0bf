package market

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/sdk/x402"
)

// Sale returns a settled payment by a new payer for the goods' first option.
func (m *Market) Sale(goods *Goods) x402.Sale {
	id := uuid.New()
	return x402.Sale{
		ID: id, Transaction: logformat.Digest(id[:]).String(), Ledger: 1000, SettledAt: m.Now(), Payer: Account(),
		Amount: goods.Accepts[0].Amount, Requirements: goods.Accepts[0], Version: x402.Version, Resource: JSON(goods.Resource), Extensions: JSON(goods.Extensions),
	}
}

// Commit does what the facilitator does in the transaction that records a success.
func (m *Market) Commit(catalog *bazaar.Catalog, sales ...x402.Sale) {
	m.t.Helper()
	for _, sale := range sales {
		m.sales.Store(sale.ID, sale)
	}
	m.must(pgx.BeginFunc(m.t.Context(), m.Pool, func(tx pgx.Tx) error { return catalog.Enqueue(m.t.Context(), tx, sales...) }))
}

// Settle does what the facilitator does with a sale. It returns the outcome that the
// seller is told, asking again while an overloaded machine leaves it in progress.
func (m *Market) Settle(sale x402.Sale) (outcome bazaar.Outcome) {
	m.t.Helper()
	m.Commit(m.Catalog, sale)
	waitfor.True(m.t, "an outcome", func() bool {
		outcome = m.Outcome(m.Record(m.t.Context(), sale))
		return outcome.Code != bazaar.CodeInProgress
	})
	return outcome
}

// Buy pays for the goods, and waits for whatever that sets off.
func (m *Market) Buy(goods *Goods) bazaar.Outcome {
	m.t.Helper()
	outcome := m.Settle(m.Sale(goods))
	m.AwaitIdle()
	return outcome
}

// Outcome decodes an EXTENSION-RESPONSES header.
func (m *Market) Outcome(header string) bazaar.Outcome {
	m.t.Helper()
	var responses map[string]bazaar.Outcome
	if header != "" {
		m.must(x402.DecodeHeader(header, &responses))
	}
	return responses["bazaar"]
}

// Listing reads a listing.
func (m *Market) Listing(id uuid.UUID) bazaar.Listing {
	m.t.Helper()
	listing, err := bazaar.Get(m.t.Context(), m.Pool, id)
	m.must(err)
	return listing
}

// Records returns a listing's history, having checked that it is gapless, chained,
// true to the content it shows, and ends at the listing's current state.
func (m *Market) Records(id uuid.UUID) (records []logformat.Record) {
	m.t.Helper()
	var (
		leaf, content []byte
		previous      logformat.Hash
		current       string
	)
	rows, _ := m.Pool.Query(m.t.Context(), `
		SELECT record, content, concat_ws(' ', l.version, owner, state, trust) FROM public_versions v JOIN listings l ON id = listing_id
		WHERE id = $1 ORDER BY v.version`, id)
	_, err := pgx.ForEachRow(rows, []any{&leaf, &content, &current}, func() error {
		record, err := logformat.ParseRecord(leaf)
		if record.Version != len(records)+1 || record.Previous != previous || content != nil && logformat.Digest(content) != record.ContentDigest {
			return fmt.Errorf("version %d is out of place: %s", len(records)+1, leaf)
		}
		records, previous = append(records, record), logformat.LeafHash(leaf)
		return err
	})
	m.must(err)
	if len(records) == 0 {
		m.t.Fatalf("there is no listing %s", id)
	}
	if last := records[len(records)-1]; fmt.Sprint(last.Version, " ", last.Owner, " ", last.State, " ", last.Trust) != current {
		m.t.Fatalf("the listing is %s, and its last version %+v", current, last)
	}
	return records
}

// Expect fails the test unless the listing is in the state, by way of versions with these causes.
func (m *Market) Expect(id uuid.UUID, state bazaar.State, causes ...bazaar.Cause) bazaar.Listing {
	m.t.Helper()
	var got []string
	for _, record := range m.Records(id) {
		got = append(got, record.Cause)
	}
	listing := m.Listing(id)
	if listing.State != state || fmt.Sprint(got) != fmt.Sprint(causes) {
		m.t.Fatalf("%s is %s by %v, want %s by %v; its check is %+v", listing.Content.Resource, listing.State, got, state, causes, listing.Check)
	}
	return listing
}

// Post sends a request to the sellers' routes, and decodes the answer into each of the targets.
func (m *Market) Post(path string, body any, targets ...any) *httptest.ResponseRecorder {
	m.t.Helper()
	request := httptest.NewRequestWithContext(m.t.Context(), http.MethodPost, path, bytes.NewReader(JSON(body)))
	request.Header.Set("Content-Type", "application/json")
	answer := httptest.NewRecorder()
	m.API.ServeHTTP(answer, request)
	for _, target := range targets {
		m.must(json.Unmarshal(answer.Body.Bytes(), target))
	}
	return answer
}

// ExpectRefusal fails the test unless a POST is refused with this status and code.
func (m *Market) ExpectRefusal(path string, body any, status int, code string) {
	m.t.Helper()
	if answer := m.Post(path, body); answer.Code != status || !strings.Contains(answer.Body.String(), `"code":"`+code+`"`) {
		m.t.Errorf("POST %s answered %d %s, want %d %s", path, answer.Code, answer.Body, status, code)
	}
}

// RecheckAndWait asks for a recheck as anyone can, and waits for it.
func (m *Market) RecheckAndWait(id uuid.UUID) {
	m.t.Helper()
	if answer := m.Post("/discovery/resources/"+id.String()+"/recheck", nil); answer.Code != http.StatusAccepted {
		m.t.Fatalf("recheck answered %d %s", answer.Code, answer.Body)
	}
	m.AwaitIdle()
}
