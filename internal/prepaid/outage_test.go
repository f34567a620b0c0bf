package prepaid

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/prepaid/mcpbilling"
	"github.com/souk402/souk/internal/prepaid/prepaidclient"
)

// interrupt ends the connections of the next two statements that cause an event, such as "DELETE ON a_table".
func (w *world) interrupt(event string) {
	w.exec(fmt.Sprintf(`
		CREATE SEQUENCE %[1]s; -- which no rollback resets
		CREATE FUNCTION %[1]s() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
			IF nextval('%[1]s') <= 2 THEN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(60); END IF;
			RETURN NULL;
		END$$;
		CREATE TRIGGER %[1]s BEFORE %[2]s EXECUTE FUNCTION %[1]s()`, "outage_"+rand.Text(), event))
}

func TestAFailedCallFreesItsKeyAndItsHoldThroughADatabaseRestart(t *testing.T) {
	w := newWorld(t)
	var working atomic.Bool
	w.openTool(mcpbilling.ProtocolJSONRPC, func(rw http.ResponseWriter, r *http.Request) {
		if working.Load() {
			bareEcho(rw, r)
		}
	})
	consumer := w.newUser(4 * cent)
	w.interrupt("DELETE ON prepaid_holds")
	w.interrupt("DELETE ON prepaid_replies")

	w.call(consumer, echoCall, keyHeader, "k").want(502)
	w.wantBalance(consumer, 4*cent)
	working.Store(true)
	w.call(consumer, echoCall, keyHeader, "k").want(200)
}

func TestWorkThatOutlastsADatabaseRestartIsPaidFor(t *testing.T) {
	w := newWorld(t)
	operator := pgtest.Open(t, w.database)
	seller := w.openTool(mcpbilling.ProtocolJSONRPC, func(rw http.ResponseWriter, r *http.Request) {
		must(operator.Exec(t.Context(), `
			SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()`))
		bareEcho(rw, r)
	})
	w.call(w.newUser(4*cent), echoCall).want(200)
	w.db.Reset()
	w.wantBalance(seller, 25*cent/10)
}

// A lossyConn breaks when Postgres acknowledges the insert that brings insertsLeft to zero. That insert has committed.
type lossyConn struct {
	net.Conn
	insertsLeft *atomic.Int32
}

func (c lossyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if bytes.Contains(p[:n], []byte("INSERT 0 1")) && c.insertsLeft.Add(-1) == 0 {
		return 0, errors.Join(io.ErrUnexpectedEOF, c.Close())
	}
	return n, err
}

func TestAKeyIsFreedIfItsClaimGoesUnacknowledged(t *testing.T) {
	var insertsLeft atomic.Int32
	w := newWorld(t, func(w *world) {
		config := w.db.Config()
		config.ConnConfig.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			return lossyConn{conn, &insertsLeft}, err
		}
		w.config.Pool = must(pgxpool.NewWithConfig(t.Context(), config))
		t.Cleanup(w.config.Pool.Close)
	})
	w.openTool(mcpbilling.ProtocolJSONRPC, bareEcho)
	consumer := w.newUser(4 * cent)

	insertsLeft.Store(1)
	w.call(consumer, echoCall, keyHeader, "k").want(500)
	w.call(consumer, echoCall, keyHeader, "k").want(200)
}

func TestTheGatewayRecordsFinishedWorkThroughADatabaseRestart(t *testing.T) {
	w := newWorld(t)
	s, payer := w.openShop(false, nil), w.newUser(dollar)
	w.interrupt("UPDATE OF token ON a2a_served")
	w.interrupt("INSERT ON a2a_owners")

	hire, err := payer.Hire(t.Context(), prepaidclient.Order{AgentURL: s.url, Text: "task fail", Timeout: time.Minute})
	if err == nil || hire.Paid {
		t.Fatalf("got %+v, %v", hire, err)
	}
	w.awaitDebts(0)
	if w.count(`SELECT count(*) FROM a2a_owners`) == 0 {
		t.Error("the task has no owner, so its payer cannot read it")
	}
}
