package main

import (
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/bazaar/history"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

const (
	price = 10_000
	day   = 24 * time.Hour
)

// A size is how much a database holds. One listing has all the versions.
type size struct{ settlements, listings, versions int }

// The busy payer and seller are party to half of the settlements, and the busy seller has
// a tenth of the listings. The rare seller has the oldest settlement and the newest listing.
var busyPayer, busySeller, rareSeller = key("busy payer"), key("busy seller"), key("rare seller")

func key(name string) *keypair.Full {
	return harness.Must(keypair.FromRawSeed(sha256.Sum256([]byte(name))))
}

// seedCatalog leaves no check or reading of facts planned, so no worker resolves or requests these hosts.
func (db *database) seedCatalog(s size) {
	topics := []string{"weather forecast", "token price", "image caption", "web search", "text translation", "company filing", "flight status"}
	contents := make([]bazaar.Content, s.listings)
	for i := range contents {
		payTo := stellar.AccountAddress(sha256.Sum256(fmt.Append(nil, i/20))).String()
		if i%10 == 0 {
			payTo = busySeller.Address()
		} else if i == s.listings-1 {
			payTo = rareSeller.Address()
		}
		contents[i] = listed(fmt.Sprintf("https://shop%d.example.com/item%d", i/20, i), payTo)
		contents[i].Description = fmt.Sprintf("The %s for region %d", topics[i%len(topics)], i%997)
	}
	ids := harness.Must(bazaartest.Seed(db.ctx, db.Pool, contents))
	revisions := make([]bazaar.Content, s.versions)
	for i := range revisions {
		revisions[i] = contents[0]
		revisions[i].Description = fmt.Sprint("The weather forecast, edition ", i)
	}
	harness.Check(bazaartest.Revise(db.ctx, db.Pool, ids[0], revisions...))
	harness.Check(harness.Must(history.NewSequencer(db.ctx, db.Pool, history.Keyring{Dir: db.Dir + "/log"})).Drain(db.ctx))
}

func listed(resource, payTo string) bazaar.Content {
	return bazaar.Content{Resource: resource, Kind: bazaar.HTTP, Method: "GET", Accepts: []x402.Requirements{option(payTo)}}
}

func option(payTo string) x402.Requirements {
	return x402.Requirements{
		Scheme: x402.SchemeExact, Network: stellar.Testnet.ID, Asset: stellar.Testnet.USDC, PayTo: payTo,
		Amount: fmt.Sprint(price), MaxTimeoutSeconds: 300, Extra: x402.SponsoredFees(),
	}
}

// A past is some payments, numbered from first and spread evenly between two ages.
type past struct {
	first, count   int
	oldest, newest time.Duration
}

// pastPayments inserts a past as retention would have left it, or else with nothing removed yet.
const pastPayments = `
	WITH past AS (
		SELECT i, at, (lpad(to_hex((extract(epoch FROM at) * 1000)::bigint), 12, '0') || lpad(to_hex(i), 20, '0'))::uuid AS id,
		       encode(sha256(int4send(i)), 'hex') AS hash, @whole OR at > now() - interval '6 days' AS recent,
		       CASE WHEN i = 1 THEN @rare WHEN i % 2 = 0 THEN @busy ELSE rpad('G' || i % 5003, 56, 'S') END AS seller
		FROM generate_series(@first::integer, @first + @count - 1) i,
		     LATERAL (SELECT now() - @oldest::interval + (@oldest - @newest::interval) * ((i - @first)::float8 / @count) AS at) t
	), paid AS (
		INSERT INTO settlements (id, network, payer, nonce, digest, asset, pay_to, recipient, amount, simulated_ledger, expiration_ledger, created_at,
			subject, subject_budget, client, max_timeout_seconds, resource, state, transaction, transfer_index, ledger, finished_at, collected_at)
		SELECT id, @network, CASE WHEN i % 4 < 2 THEN @payer ELSE rpad('G' || i % 50021, 56, 'P') END, i, int4send(i), @asset, seller, seller, 10000, 1, 60, at,
			'keyless', 0, CASE WHEN recent THEN '127.0.0.1' END, 60, CASE WHEN recent THEN '{}'::bytea END, 'settled', hash, 0,
			2 + 99000::bigint * (i - @first) / @count, at, at FROM past
	), sent AS (
		INSERT INTO submissions SELECT id, 1, hash, reverse(hash), 30000, 200, 1, '' FROM past
	)
	INSERT INTO catalog_sales (network, transaction, identity, code, settled_at)
	SELECT @network, hash, '', '', at FROM past WHERE @whole OR at > now() - interval '29 days'`

func (p past) arguments(whole bool) pgx.NamedArgs {
	return pgx.NamedArgs{
		"first": p.first, "count": p.count, "oldest": p.oldest, "newest": p.newest, "whole": whole,
		"payer": busyPayer.Address(), "busy": busySeller.Address(), "rare": rareSeller.Address(), "network": stellar.Testnet.ID, "asset": stellar.Testnet.USDC,
	}
}

// seedPayments builds the plain indexes after the rows and skips the foreign key, which is several times quicker.
func (db *database) seedPayments(count int) {
	harness.Check(pgx.BeginFunc(db.ctx, db.Pool, func(tx pgx.Tx) error {
		var drop, create string
		harness.Check(tx.QueryRow(db.ctx, `
			SELECT string_agg('DROP INDEX ' || indexname, ';'), string_agg(indexdef, ';') FROM pg_indexes
			WHERE tablename IN ('settlements', 'submissions') AND indexname NOT IN (SELECT conname FROM pg_constraint)`).Scan(&drop, &create))
		harness.Must(tx.Exec(db.ctx, `SET LOCAL session_replication_role = replica; SET LOCAL maintenance_work_mem = '256MB'; SET LOCAL work_mem = '512MB';`+drop))
		harness.Must(tx.Exec(db.ctx, pastPayments, past{first: 1, count: count, oldest: 89 * day, newest: time.Hour}.arguments(false)))
		_, err := tx.Exec(db.ctx, create)
		return err
	}))
}
