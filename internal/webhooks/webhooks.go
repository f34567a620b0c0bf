// Package webhooks tells sellers of their payments and listings, as Standard Webhooks specifies.
//
// An event is stored as a message in the database transaction that causes it, so none is lost. Messages
// are sent by River jobs, one for each webhook that has any due. A webhook therefore holds one worker at
// most, however long its backlog, and those that are slow or failing have a queue of their own.
package webhooks

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/internal/platform/ratelimit"
	"github.com/souk402/souk/sdk/httpclient"
)

// Codes for a request about webhooks that is refused.
const (
	CodeNotFound = "webhook_not_found"
	CodeExists   = "webhook_exists"
	CodeLimit    = "webhook_limit_reached"
)

const (
	maxPerSeller = 5
	maxURLBytes  = 1000
	secretBytes  = 32
	// requestTimeout is the least that the specification recommends.
	requestTimeout = 15 * time.Second
)

// A Seller owns webhooks on one network.
type Seller struct {
	Network string
	// ID is an account, which hears of the payments to it, or an API key's subject, which hears of those sent with it.
	ID string
	// ListingsOf is the account that owns, or the key whose payments made, the listings that it hears of.
	ListingsOf string
}

// A Registration says where to send which events.
type Registration struct {
	URL    string   `json:"url"`
	Events []string `json:"events"` // all, if empty
}

// A Webhook is a registration, and how its deliveries are going.
type Webhook struct {
	ID uuid.UUID `json:"id"`
	Registration
	Seller    string    `json:"seller"`
	Network   string    `json:"network"`
	CreatedAt time.Time `json:"createdAt"`
	// Secret is given only when the webhook is made.
	Secret string `json:"secret,omitzero" db:"-"`

	Disabled    bool       `json:"disabled"`
	Pending     int64      `json:"pending"`
	Dropped     int64      `json:"dropped"`
	DeliveredAt *time.Time `json:"lastDeliveredAt,omitzero"`
	LastError   string     `json:"lastError,omitzero"`
}

// A Service keeps sellers' webhooks and delivers their messages.
type Service struct {
	pool          *pgxpool.Pool
	policy        outbound.Policy
	client        *http.Client
	registrations *ratelimit.Limiter
}

// New returns a service that reaches sellers only through the guard.
func New(pool *pgxpool.Pool, guard outbound.Config) *Service {
	guard.Timeout, guard.IdleConnsPerHost, guard.UserAgent = requestTimeout, batchSize, "Souk-Webhooks"
	guard.MaxBodyBytes, guard.MaxHeaderBytes = 16<<10, 16<<10
	return &Service{pool: pool, policy: guard.Policy, client: outbound.NewClient(guard), registrations: ratelimit.New()}
}

func (s *Service) check(r Registration) error {
	address, err := url.Parse(r.URL)
	switch {
	case err != nil || len(r.URL) > maxURLBytes || address.User != nil || strings.ContainsFunc(r.URL, unicode.IsControl):
		return httpapi.BadRequest(fmt.Sprintf("url must be a URL of at most %d bytes, with no user or password.", maxURLBytes))
	case !httpclient.IsSecure(address):
		return httpapi.BadRequest("url must start with https://.")
	case slices.ContainsFunc(r.Events, func(event string) bool { return !slices.Contains(Events, event) }):
		return httpapi.BadRequest("events may hold only " + strings.Join(Events, ", ") + ".")
	}
	if err := s.policy.CheckHost(address.Hostname()); err != nil {
		return httpapi.BadRequest(fmt.Sprintf("url is refused: %v.", err))
	}
	return nil
}

// add stores a webhook, which gets every event committed afterwards. Its errors are fit for httpapi.Fail.
func (s *Service) add(ctx context.Context, seller Seller, r Registration) (Webhook, error) {
	if err := s.check(r); err != nil {
		return Webhook{}, err
	}
	secret := make([]byte, secretBytes)
	rand.Read(secret)
	hook := Webhook{ID: uuid.New(), Seller: seller.ID, Network: seller.Network, Secret: "whsec_" + base64.StdEncoding.EncodeToString(secret)}
	hook.URL = r.URL
	hook.Events = slices.DeleteFunc(slices.Clone(Events), func(event string) bool { return len(r.Events) > 0 && !slices.Contains(r.Events, event) })

	err := pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtext('souk webhooks ' || $1))`, seller.ID); err != nil {
			return err
		}
		rows, _ := tx.Query(ctx, `SELECT url FROM webhooks WHERE seller = $1 AND network = $2`, seller.ID, seller.Network)
		switch urls, err := pgx.CollectRows(rows, pgx.RowTo[string]); {
		case err != nil:
			return err
		case slices.Contains(urls, r.URL):
			return &httpapi.Error{Status: http.StatusConflict, Code: CodeExists, Reason: "You have a webhook with this URL. Remove it to get a new secret."}
		case len(urls) >= maxPerSeller:
			return &httpapi.Error{Status: http.StatusConflict, Code: CodeLimit, Reason: fmt.Sprintf("A seller may have %d webhooks. Remove one first.", maxPerSeller)}
		}
		return tx.QueryRow(ctx, `
			INSERT INTO webhooks (id, network, seller, listings_of, url, events, secret) VALUES ($1, $2, $3, $4, $5, $6, $7) RETURNING created_at`,
			hook.ID, seller.Network, seller.ID, seller.ListingsOf, hook.URL, hook.Events, secret).Scan(&hook.CreatedAt)
	})
	return hook, err
}

func (s *Service) list(ctx context.Context, seller Seller) ([]Webhook, error) {
	rows, _ := s.pool.Query(ctx, `
		SELECT id, url, events, seller, network, created_at, disabled, dropped, delivered_at, last_error,
		       (SELECT count(*) FROM webhook_messages WHERE webhook_id = w.id) AS pending
		FROM webhooks w WHERE seller = $1 AND network = $2 ORDER BY created_at`, seller.ID, seller.Network)
	return pgx.CollectRows(rows, pgx.RowToStructByName[Webhook])
}

var errNotFound = &httpapi.Error{Status: http.StatusNotFound, Code: CodeNotFound, Reason: "You have no webhook with this id."}

// remove leaves the webhook's messages for prune, since nothing sends them any more.
func (s *Service) remove(ctx context.Context, seller Seller, id uuid.UUID) error {
	err := s.pool.QueryRow(ctx, `DELETE FROM webhooks WHERE id = $1 AND seller = $2 AND network = $3 RETURNING id`, id, seller.ID, seller.Network).Scan(&id)
	if errors.Is(err, pgx.ErrNoRows) {
		return errNotFound
	}
	return err
}
