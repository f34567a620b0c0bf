-- +goose Up

-- An output is read in chunks. Postgres can read part of an uncompressed value
-- alone, but must decompress all that comes before it otherwise.
ALTER TABLE gateway_jobs ALTER COLUMN output SET STORAGE EXTERNAL;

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
