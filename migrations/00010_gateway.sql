-- +goose Up

-- An output is read in chunks. Postgres can read part of an uncompressed value
-- alone, but must decompress all that comes before it otherwise.
ALTER TABLE gateway_jobs ALTER COLUMN output SET STORAGE EXTERNAL;

-- The A2A gateway's record of the tokens that it has worked for. A database that has had
-- 00007_prepaid.sql has it already, but a seller's database is not given that file.
CREATE TABLE IF NOT EXISTS a2a_served (
    digest     bytea PRIMARY KEY,
    token      text NOT NULL,
    issuer     text NOT NULL,
    payee      text NOT NULL,
    caller     text NOT NULL,
    task_id    bytea,
    owed       boolean NOT NULL DEFAULT true,
    served_at  timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz NOT NULL
);
CREATE INDEX IF NOT EXISTS a2a_served_payee_issuer_caller_idx ON a2a_served (payee, issuer, caller) WHERE owed;
CREATE INDEX IF NOT EXISTS a2a_served_task_id_idx ON a2a_served (task_id) WHERE owed;
CREATE INDEX IF NOT EXISTS a2a_served_served_at_idx ON a2a_served (served_at);

-- The tasks and contexts that an A2A agent has named in its answer to a token.
-- Only that token may follow them up, and only its caller may add to them.
CREATE TABLE a2a_owners (
    payee      text NOT NULL,
    id         bytea NOT NULL, -- the SHA-256 of a task's id, or of "context " and a context's
    token      bytea NOT NULL, -- as a2a_served.digest
    issuer     text NOT NULL,
    caller     text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (payee, id, token)
);
CREATE INDEX ON a2a_owners (created_at);

INSERT INTO a2a_owners (payee, id, token, issuer, caller)
SELECT payee, task_id, digest, issuer, caller FROM a2a_served WHERE task_id IS NOT NULL;

-- River schedules the checks now. A row keeps its token until the issuer's answer is final.
ALTER TABLE a2a_served DROP COLUMN IF EXISTS check_at;
CREATE INDEX ON a2a_served (payee) WHERE token <> '';
