package prepaid

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/prepaid/mcpbilling"
	"github.com/souk402/souk/internal/prepaid/registry"
)

const manyRows = 10_000

// oneConnection lets a test read Postgres's own count of the work that the service does.
func oneConnection(w *world) {
	config := must(pgxpool.ParseConfig(w.database))
	config.MaxConns = 1
	w.db = must(pgxpool.NewWithConfig(w.t.Context(), config))
	w.config.Pool = w.db
	w.t.Cleanup(w.db.Close)
}

func (w *world) wantFewRowsRead(table, what string, work func()) {
	w.t.Helper()
	read := func() int64 {
		w.exec(`SELECT pg_stat_force_next_flush()`)
		return w.count(`SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = $1`, table)
	}
	before := read()
	work()
	if rows := read() - before; rows > manyRows/10 {
		w.t.Errorf("%s read %d rows of %s", what, rows, table)
	}
}

func TestPruningReadsOnlyWhatIsOld(t *testing.T) {
	w := newWorld(t, oneConnection)
	// Old and new rows share pages, as they do once pruning has freed space.
	const at = `now() - CASE WHEN n % 100 = 0 THEN interval '2 years' ELSE n * interval '1 second' END`
	must(w.db.Exec(t.Context(), `INSERT INTO prepaid_tokens (id, caller, payee, amount, created_at, expires_at)
		SELECT gen_random_uuid(), 'a', 'b', 1, `+at+`, now() FROM generate_series(1, $1) n`, manyRows))
	must(w.db.Exec(t.Context(), `INSERT INTO prepaid_receipts SELECT n, gen_random_uuid(), '', n, n, `+at+`, 0, 0, '', '' FROM generate_series(1, $1) n`, manyRows))
	w.check(registry.Prune(t.Context(), w.db))
	w.check(mcpbilling.Prune(t.Context(), w.db))
	w.exec(`VACUUM ANALYZE prepaid_tokens, prepaid_receipts`)
	w.wantFewRowsRead("prepaid_tokens", "pruning", func() { w.check(registry.Prune(t.Context(), w.db)) })
	w.wantFewRowsRead("prepaid_receipts", "pruning", func() { w.check(mcpbilling.Prune(t.Context(), w.db)) })
	if left := w.count(`SELECT (SELECT count(*) FROM prepaid_tokens) + (SELECT count(*) FROM prepaid_receipts)`); left != 2*manyRows*99/100 {
		t.Errorf("%d rows are left", left)
	}
}

func TestTokenRoutesReadLittleOfALongHistory(t *testing.T) {
	for _, stage := range []string{"settled", "open"} {
		t.Run(stage, func(t *testing.T) {
			w := newWorld(t, oneConnection)
			u, payee := w.newUser(dollar), w.newUser(0)
			must(w.db.Exec(t.Context(), `INSERT INTO prepaid_tokens (id, caller, payee, amount, stage, created_at, expires_at)
				SELECT gen_random_uuid(), $1, 'b', 1, $3, at, at FROM generate_series(1, $2) n, LATERAL (SELECT now() - n * interval '1 minute' AS at) t`,
				u.address, manyRows, stage))
			w.exec(`ANALYZE prepaid_tokens`)
			w.wantFewRowsRead("prepaid_tokens", "authorizing", func() { w.authorize(u, payee, "1") })
			for _, status := range []string{"", "authorized", "consumed", "settling", "settled", "released", "expired", "failed"} {
				w.wantFewRowsRead("prepaid_tokens", "status="+status, func() { w.get(myTokensPath+"?status="+status, u.Bearer).want(200) })
			}
		})
	}
}

func TestAnAccountStoresOnlySoMuchInADay(t *testing.T) {
	w := newWorld(t, func(w *world) { w.config.DailyStorageMB = 1 })
	seller := w.openTool(mcpbilling.ProtocolJSONRPC, func(rw http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(rw, `{"result":"%s"}`, strings.Repeat("x", 600<<10))
	})
	hoarder, other := w.newUser(dollar), w.newUser(dollar)
	for _, key := range []string{"a", "b"} {
		w.call(hoarder, echoCall).want(200) // This reply is not kept.
		w.call(hoarder, echoCall, keyHeader, key).want(200)
	}
	w.call(hoarder, echoCall).want(429, "PREPAID_LIMIT_REACHED")
	w.post(mcpbilling.Path+"/meter", hoarder.consumer, echoCall).want(429, "1 MB a day")
	w.post(authorizePath, hoarder.Bearer, object{"target_agent_did": seller.did, "amount": "0.1"}).want(429, "1 MB a day")

	w.call(hoarder, echoCall, keyHeader, "b").want(200)
	w.post(withdrawalsPath, hoarder.Bearer, object{"amount": "0.9"}, keyHeader, "c").want(202)
	w.call(other, echoCall).want(200)
}
