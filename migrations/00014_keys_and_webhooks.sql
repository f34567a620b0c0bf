-- +goose Up

-- A self-service key has the account that made it, and the client address from which it did.
ALTER TABLE api_keys ADD owner text, ADD address text;
CREATE UNIQUE INDEX api_keys_live_owner ON api_keys (owner, network) WHERE revoked_at IS NULL;

-- What billing still needs of the rows that were pruned from payments and from fee_spending. Subject is an API key's.
CREATE TABLE pruned_payments (
    subject text NOT NULL,
    day     date NOT NULL,
    settled bigint NOT NULL,
    failed  bigint NOT NULL,
    PRIMARY KEY (day, subject)
);

CREATE TABLE pruned_fees (
    subject text NOT NULL,
    day     date NOT NULL,
    stroops bigint NOT NULL,
    PRIMARY KEY (day, subject)
);

-- fee_spending holds only the last day. The transactions show what earlier payments reserved.
INSERT INTO pruned_fees
SELECT subject, day, sum(stroops) FROM (
    SELECT p.subject, (p.created_at AT TIME ZONE 'UTC')::date AS day, max(t.resource_fee + 2 * t.bid) AS stroops
    FROM payments p JOIN payment_transactions link ON link.payment_id = p.id JOIN transactions t ON t.id = link.transaction_id
    WHERE p.subject LIKE 'key:%' AND p.created_at < (SELECT coalesce(min(minute), 'infinity') FROM fee_spending)
    GROUP BY p.id) AS reserved
GROUP BY subject, day;

CREATE TABLE webhooks (
    id            uuid PRIMARY KEY,
    network       text NOT NULL,
    seller        text NOT NULL, -- an account, or an API key's subject
    listings_of   text NOT NULL, -- the seller again or, for a self-service key, its owner
    url           text NOT NULL,
    events        text[] NOT NULL,
    secret        bytea NOT NULL,
    created_at    timestamptz NOT NULL DEFAULT now(),

    disabled      boolean NOT NULL DEFAULT false,
    slow          boolean NOT NULL DEFAULT false, -- its last turn was, or failed
    failures      integer NOT NULL DEFAULT 0, -- turns in a row in which nothing was delivered
    paused_until  timestamptz NOT NULL DEFAULT now(),
    delivered_at  timestamptz,
    last_error    text NOT NULL DEFAULT '',
    dropped       bigint NOT NULL DEFAULT 0
);

CREATE INDEX webhooks_by_seller ON webhooks (seller);
CREATE INDEX webhooks_by_listings ON webhooks (listings_of);

-- Events that are not delivered yet. There is no foreign key, since its lock could make a payment's commit wait.
CREATE TABLE webhook_messages (
    id         uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    webhook_id uuid NOT NULL,
    body       bytea NOT NULL,
    attempts   integer NOT NULL DEFAULT 0,
    due_at     timestamptz NOT NULL DEFAULT now(),
    created_at timestamptz NOT NULL DEFAULT now()
) WITH (autovacuum_vacuum_scale_factor = 0.02);

CREATE INDEX webhook_messages_due ON webhook_messages (webhook_id, due_at);
