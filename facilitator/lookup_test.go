package facilitator

import (
	"testing"

	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/sdk/stellar"
)

func TestListsDoNotReadPastOtherSettlements(t *testing.T) {
	const history = 5000
	w, r := begin(t)
	retired := w.NewAccount(0).Address()
	w.exec(`ALTER TABLE payments SET (autovacuum_enabled = false)`)
	w.exec(`
		WITH past AS (
		    INSERT INTO payments (id, network, payer, nonce, digest, asset, pay_to, recipient, amount, simulated_ledger, expiration_ledger,
		                             subject, subject_budget, max_timeout_seconds, scheme, state, transaction_hash, transfer_index, ledger, finished_at)
		    SELECT lpad(to_hex(i), 32, '0')::uuid, $1, $2, i, '', $3, CASE WHEN i = $7::integer / 2 THEN $6 ELSE paid END, paid, 1, i, i,
		           'public', 0, 60, 'exact', 'settled', i::text, 0, i + 1, now()
		    FROM generate_series(1, $7::integer) AS i, LATERAL (SELECT CASE WHEN i < $7::integer / 2 THEN $5 ELSE $4 END AS paid) AS party
		    RETURNING id, transaction_hash),
		links AS (INSERT INTO payment_transactions SELECT id, id FROM past)
		INSERT INTO transactions SELECT id, 1, transaction_hash, transaction_hash, 1, 1, 1, '' FROM past`,
		stellar.Testnet.ID, w.buyer.Address(), w.USDC(), w.seller, retired, muxed(w.seller, 7), history)
	w.exec(`ANALYZE`)
	for query, want := range map[string]int{
		"payTo=" + retired:                              2,
		"payTo=" + muxed(w.seller, 7):                   1,
		"payTo=" + w.seller + "&network=stellar:pubnet": 0,
	} {
		var page settlementPage
		if r.ask(keyless, "/settlements?limit=2&"+query, "", &page); len(page.Items) != want {
			t.Errorf("%s: got %d settlements, want %d", query, len(page.Items), want)
		}
	}

	// A backend reports its counts as it ends.
	r.stop()
	r.store.Pool.Close()
	w.db.Reset()
	waitfor.True(t, "the backends to end", func() bool { return w.count(`pg_stat_activity WHERE datname = current_database()`) == 1 })
	var read int
	w.check(w.db.QueryRow(t.Context(), `SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'payments'`).Scan(&read))
	// The foreign key reads each seeded row once.
	if read -= history; read <= 0 || read > history/10 {
		t.Errorf("three short lists read %d rows", read)
	}
}
