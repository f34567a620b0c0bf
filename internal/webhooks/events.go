package webhooks

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/sdk/stellar"
)

// The types of event.
const (
	PaymentSettled   = "payment.settled"
	ListingPublished = "listing.published"
	ListingWithdrawn = "listing.withdrawn"
)

// Events lists every type.
var Events = []string{PaymentSettled, ListingPublished, ListingWithdrawn}

// An event is a message's body, and who may hear of it.
type event struct {
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	Data      any       `json:"data"`

	network string
	sellers []string
}

type paymentData struct {
	ID          uuid.UUID `json:"id"`
	Network     string    `json:"network"`
	Scheme      string    `json:"scheme"`
	Payer       string    `json:"payer"`
	PayTo       string    `json:"payTo"`
	Asset       string    `json:"asset"`
	Amount      string    `json:"amount"`
	Calls       int64     `json:"calls"`
	Transaction string    `json:"transaction"`
	Ledger      uint32    `json:"ledger"`
}

// EnqueuePayments stores, in the transaction that settles them, the messages about these payments. It is a facilitator.SettledHook.
func EnqueuePayments(ctx context.Context, tx pgx.Tx, settled []*store.Payment) error {
	events := make([]event, len(settled))
	for i, p := range settled {
		events[i] = event{
			Type: PaymentSettled, Timestamp: p.FinishedAt.UTC(),
			Data: paymentData{
				ID: p.ID, Network: p.Network, Scheme: p.Scheme, Payer: p.Payer, PayTo: p.PayTo, Asset: p.Asset, Amount: p.Amount,
				Calls: p.Calls, Transaction: p.TransactionHash, Ledger: p.Ledger,
			},
			network: p.Network, sellers: []string{stellar.MustAddress(p.PayTo).Base().String(), p.Subject},
		}
	}
	return enqueue(ctx, tx, "seller", events)
}

type listingData struct {
	ID       uuid.UUID `json:"id"`
	Version  int       `json:"version"`
	Network  string    `json:"network"`
	Owner    string    `json:"owner"`
	Resource string    `json:"resource"`
	Method   string    `json:"method,omitzero"`
	ToolName string    `json:"toolName,omitzero"`
	Code     string    `json:"code,omitzero"`
	Reason   string    `json:"reason,omitzero"`
}

// EnqueueListings stores, in the transaction that makes them, the messages about these transitions.
func EnqueueListings(ctx context.Context, tx pgx.Tx, transitions []bazaar.Transition) error {
	events := make([]event, len(transitions))
	for i, t := range transitions {
		data := listingData{ID: t.Listing, Version: t.Version, Network: t.Network, Owner: t.Owner, Resource: t.Resource, Code: t.Code, Reason: t.Reason}
		if t.Kind == rules.MCP {
			data.ToolName = t.Operation
		} else {
			data.Method = t.Operation
		}
		events[i] = event{Type: ListingWithdrawn, Timestamp: t.At.UTC(), Data: data, network: t.Network, sellers: []string{t.Owner, string(t.Sender)}}
		if t.Published {
			events[i].Type = ListingPublished
		}
	}
	return enqueue(ctx, tx, "listings_of", events)
}

// enqueue finds webhooks by the given column. For sellers who have none, that one indexed read is all. It waits for no row's lock.
func enqueue(ctx context.Context, tx pgx.Tx, column string, events []event) error {
	var sellers []string
	for _, e := range events {
		sellers = append(sellers, e.sellers...)
	}
	type subscriber struct {
		ID              uuid.UUID
		Network, Seller string
		Events          []string
	}
	rows, _ := tx.Query(ctx, `SELECT id, network, `+column+`, events FROM webhooks WHERE `+column+` = ANY ($1) AND NOT disabled`, sellers)
	subscribers, err := pgx.CollectRows(rows, pgx.RowToStructByPos[subscriber])
	if err != nil {
		return fmt.Errorf("find webhooks: %w", err)
	}

	var webhooks []uuid.UUID
	var bodies [][]byte
	for _, s := range subscribers {
		for _, e := range events {
			if s.Network == e.network && slices.Contains(e.sellers, s.Seller) && slices.Contains(s.Events, e.Type) {
				body, err := json.Marshal(e, jsontext.AllowInvalidUTF8(true))
				if err != nil {
					return fmt.Errorf("encode %s: %w", e.Type, err)
				}
				webhooks, bodies = append(webhooks, s.ID), append(bodies, body)
			}
		}
	}
	if len(bodies) == 0 {
		return nil
	}
	if _, err := tx.Exec(ctx, `INSERT INTO webhook_messages (webhook_id, body) SELECT * FROM unnest($1::uuid[], $2::bytea[])`, webhooks, bodies); err != nil {
		return fmt.Errorf("store webhook messages: %w", err)
	}
	return nil
}
