-- +goose Up

-- One row for each authorization that has been, or is about to be, sent to the network.
CREATE TABLE settlements (
    id                  uuid PRIMARY KEY, -- version 7, so in order of creation
    network             text NOT NULL,
    payer               text COLLATE "C" NOT NULL,
    nonce               bigint NOT NULL,
    digest              bytea NOT NULL, -- of the envelope, terms and payment identifier: only an exact copy may collect
    asset               text NOT NULL,
    pay_to              text NOT NULL,
    recipient           text COLLATE "C" NOT NULL, -- pay_to without a muxed id
    amount              numeric NOT NULL CHECK (amount > 0),
    simulated_ledger    bigint NOT NULL,
    expiration_ledger   bigint NOT NULL,
    created_at          timestamptz NOT NULL DEFAULT now(),

    -- Who sent it: their share of the fee budget pays, and they collect first.
    subject             text NOT NULL,
    subject_budget      bigint NOT NULL,
    client              text, -- a keyless caller's address

    -- Bytes, not jsonb: a NUL in metadata must not fail a payment.
    max_timeout_seconds integer NOT NULL,
    extra               bytea,
    resource            bytea,
    extensions          bytea,

    state               text NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'settled', 'failed')),
    transaction         text COLLATE "C", -- the one on the chain, ours or not
    transfer_index      integer, -- which of its events is this payment
    ledger              bigint, -- the one that decided
    finished_at         timestamptz,

    -- Set while still pending when our own transaction cannot land.
    failure_code        text,
    failure_reason      text,
    blamed              text COLLATE "C", -- the party whose failure cost the sponsor
    blamed_at           timestamptz,

    -- Set once, for the one caller who is told of the success.
    collected_at        timestamptz,
    collector           bytea, -- set from the start if it was sent with an idempotency key

    -- The nonce leads, so that no plan reads a payer's whole history through this index.
    CONSTRAINT one_claim_per_authorization UNIQUE (nonce, payer, network),
    CONSTRAINT final_states_are_dated CHECK ((state = 'pending') = (finished_at IS NULL AND ledger IS NULL)),
    CONSTRAINT success_has_proof CHECK (
        state <> 'settled' OR (transaction IS NOT NULL AND transfer_index IS NOT NULL AND ledger > simulated_ledger)),
    CONSTRAINT failure_has_cause CHECK (state <> 'failed' OR failure_code IS NOT NULL)
) WITH (autovacuum_vacuum_scale_factor = 0.02); -- each row leaves a dead entry in the pending index

CREATE UNIQUE INDEX one_payment_per_transfer ON settlements (transaction, transfer_index) WHERE transaction IS NOT NULL;
-- IS NOT NULL excludes no row. It keeps these two from a statement that gives only an id and
-- a state, whose plan, if made while they looked empty, would walk them whole ever after.
CREATE INDEX settlements_pending ON settlements (network, payer) WHERE state = 'pending' AND network IS NOT NULL;
CREATE INDEX settlements_by_payer ON settlements (payer, ledger) WHERE state = 'settled' AND payer IS NOT NULL;
-- Lists are ordered by the id's bytes, which the primary key cannot do. Otherwise a
-- plan may walk that key through everyone's settlements, hoping to meet a page soon.
CREATE INDEX settlements_by_recipient ON settlements (recipient, network, uuid_send(id));
CREATE INDEX settlements_by_muxed_recipient ON settlements (pay_to, network, uuid_send(id)) WHERE pay_to <> recipient;
CREATE INDEX settlements_blamed ON settlements (blamed, blamed_at) WHERE blamed IS NOT NULL;
CREATE INDEX settlements_with_metadata ON settlements (id) WHERE resource IS NOT NULL OR extensions IS NOT NULL OR client IS NOT NULL;

-- Signed bytes, stored before they are sent. A higher bid or another channel is the next attempt.
CREATE TABLE submissions (
    settlement_id uuid NOT NULL REFERENCES settlements ON DELETE CASCADE,
    attempt       integer NOT NULL,
    hash          text COLLATE "C" NOT NULL,
    inner_hash    text COLLATE "C" NOT NULL,
    resource_fee  bigint NOT NULL,
    bid           bigint NOT NULL,
    signed_ledger bigint NOT NULL,
    envelope      bytea NOT NULL,
    CONSTRAINT one_submission_per_attempt PRIMARY KEY (settlement_id, attempt)
);

CREATE INDEX submissions_by_hash ON submissions (hash);
CREATE INDEX submissions_by_inner_hash ON submissions (inner_hash);

-- A lease has no timeout. It ends when the chain shows that the channel is free.
CREATE TABLE channels (
    network       text NOT NULL,
    address       text COLLATE "C" NOT NULL,
    sponsor       text COLLATE "C" NOT NULL,
    number        integer NOT NULL, -- from which its key is derived
    wanted        boolean NOT NULL DEFAULT true,
    sequence      bigint, -- the last one used; null until the account is seen on the chain
    settlement_id uuid UNIQUE,
    leased_in     bigint NOT NULL DEFAULT 0, -- the ledger that had closed
    leased_bytes  integer NOT NULL DEFAULT 0, -- what its transaction takes of the next
    changed_at    timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (address, network),
    CONSTRAINT leased_channels_exist CHECK (settlement_id IS NULL OR sequence IS NOT NULL)
);

-- Fees reserved before sending, by the minute.
CREATE TABLE fee_spending (
    network text NOT NULL,
    minute  timestamptz NOT NULL,
    subject text NOT NULL,
    costly  boolean NOT NULL,
    stroops bigint NOT NULL,
    PRIMARY KEY (network, minute, subject, costly)
);
