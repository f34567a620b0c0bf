-- +goose Up

-- Each part of a replica that acts on its commits reports here every second. After a
-- failover, the rows name those whose word is needed that nothing was lost.
CREATE TABLE witnesses (
    id          uuid PRIMARY KEY,
    reports     bigint NOT NULL,
    timeline    text NOT NULL, -- on which it last reported
    reported_at timestamptz NOT NULL
) WITH (fillfactor = 20);

-- What is known of this database's past.
CREATE TABLE database_state (
    only_row   boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    run        text NOT NULL,
    timeline   text NOT NULL,
    -- Times are rounded up to a second, since they are compared with ledgers' close times.
    noticed_at timestamptz NOT NULL DEFAULT 'epoch', -- when this run was first seen
    undecided  boolean NOT NULL DEFAULT false, -- the timeline changed, and witnesses have yet to report
    lost_at    timestamptz NOT NULL DEFAULT 'epoch' -- commits before this may be missing
);

-- +goose StatementBegin
-- A run ends when the server restarts, another takes over, or the tables are restored from a dump.
CREATE FUNCTION database_run() RETURNS text LANGUAGE sql STABLE AS $$
    SELECT extract(epoch FROM pg_postmaster_start_time())::text || '/' || 'database_state'::regclass::oid::text
$$;

-- A timeline outlives a restart, which loses no commit. It ends at a promotion or a restore.
CREATE FUNCTION database_timeline() RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    -- pg_control_checkpoint() would show a promotion only after the next checkpoint.
    RETURN concat_ws('/', (pg_control_system()).system_identifier, left(pg_walfile_name(pg_current_wal_lsn()), 8), 'database_state'::regclass::oid);
EXCEPTION WHEN object_not_in_prerequisite_state OR feature_not_supported OR insufficient_privilege THEN
    -- Aurora hides its write-ahead log, so there any restart counts as a failover.
    RETURN database_run();
END $$;

CREATE FUNCTION next_second() RETURNS timestamptz LANGUAGE sql AS $$
    SELECT date_trunc('second', clock_timestamp()) + interval '1 second'
$$;

-- Locks the state, and records a change of run or timeline.
CREATE FUNCTION database_notice() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM database_state FOR UPDATE;
    UPDATE database_state SET run = database_run(), noticed_at = next_second() WHERE run <> database_run();
    IF NOT FOUND THEN
        RETURN;
    END IF;
    UPDATE database_state SET timeline = database_timeline(), undecided = true WHERE timeline <> database_timeline();
    IF NOT FOUND THEN
        RETURN;
    END IF;
    -- A witness acts only within 30 s of its last report. These were silent for a minute before the
    -- newest report that survives, so all that they acted on survives too, and nobody need wait for them.
    DELETE FROM witnesses WHERE reported_at < (SELECT max(reported_at) FROM witnesses) - interval '1 minute';
    UPDATE database_state SET undecided = false, lost_at = noticed_at WHERE NOT EXISTS (SELECT FROM witnesses);
END $$;

-- Fails its transaction unless the database is still in the state from which the caller decided.
CREATE FUNCTION database_require(known_run text, known_loss timestamptz) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF known_run <> database_run() OR known_loss <> (SELECT lost_at FROM database_state) THEN
        RAISE 'the database has restarted, failed over or been restored' USING ERRCODE = 'restrict_violation', CONSTRAINT = 'database_unchanged';
    END IF;
END $$;
-- +goose StatementEnd

INSERT INTO database_state (run, timeline) VALUES (database_run(), database_timeline());

ALTER TABLE log_head ADD signer_seen_at timestamptz; -- when a worker was last able to sign

ALTER TABLE prepaid_book
    ADD paused      boolean NOT NULL DEFAULT false, -- commits may have been lost, so nothing may be withdrawn
    ADD known_loss  timestamptz NOT NULL DEFAULT 'epoch', -- the latest database_state.lost_at that has caused a pause
    ADD checked_run text NOT NULL DEFAULT '', -- the last run in which the chain showed no forgotten withdrawal
    DROP CONSTRAINT prepaid_book_check,
    ADD CHECK (frozen OR paused OR quiet_ledger IS NULL);
