-- +goose Up

-- Types rather than checks, which Postgres parses again for each statement.
CREATE TYPE gateway_charge AS ENUM ('on-success', 'upfront');
CREATE TYPE gateway_stage AS ENUM ('settling', 'queued', 'running', 'payment_uncertain', 'succeeded', 'failed');

-- A job of a gateway. Its row outlives its result, because a job id stays
-- bound to its request, and a payment stays used, for good.
CREATE TABLE gateway_jobs (
    id            uuid PRIMARY KEY,
    shop          text NOT NULL, -- the public URL of the gateway that took it
    service       text NOT NULL,
    charge        gateway_charge NOT NULL,
    binding_hash  bytea NOT NULL,
    token_hash    bytea NOT NULL,
    token_owed    boolean NOT NULL DEFAULT false, -- we made the token, and have sent no 202 with it
    stage         gateway_stage NOT NULL,

    -- Who may move the job on: 0 for the request that claimed it, or else a
    -- River job's id. Null once finished.
    runner        bigint,
    alive_at      timestamptz NOT NULL DEFAULT now(),

    network       text NOT NULL,
    payer         text NOT NULL,
    nonce         bigint NOT NULL,
    since_ledger  bigint NOT NULL,
    settle_key    text NOT NULL,
    api_key_hash  bytea, -- of settle_key and our API key at the facilitator
    work_by       timestamptz NOT NULL, -- the latest that the payment can still be settled
    transaction   text NOT NULL DEFAULT '',
    settled_at    timestamptz,

    -- JSON from outside, as bytes: jsonb refuses \u0000.
    payment       bytea,
    input         bytea,
    output        bytea,

    error_code    text NOT NULL DEFAULT '',
    error_detail  text NOT NULL DEFAULT '',
    created_at    timestamptz NOT NULL,
    updated_at    timestamptz NOT NULL,
    expires_at    timestamptz NOT NULL,

    CONSTRAINT gateway_jobs_one_per_payment UNIQUE (nonce, payer, network),
    CHECK ((runner IS NULL) = (stage IN ('succeeded', 'failed'))),
    CHECK (stage <> 'succeeded' OR settled_at IS NOT NULL)
);

CREATE INDEX gateway_jobs_unfinished ON gateway_jobs (created_at) WHERE runner IS NOT NULL;
CREATE INDEX gateway_jobs_retained ON gateway_jobs (expires_at) WHERE runner IS NULL AND payment IS NOT NULL;
