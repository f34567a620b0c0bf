-- +goose Up

-- A buyer's escrow under batch-settlement. No column that a charge changes is indexed, so a charge touches no index.
CREATE TABLE payment_channels (
    id                    bytea PRIMARY KEY,
    network               text NOT NULL,
    contract              text NOT NULL,
    receiver              text COLLATE "C" NOT NULL,
    config                jsonb NOT NULL,

    -- What the chain showed, and when.
    balance               numeric NOT NULL DEFAULT 0,
    total_claimed         numeric NOT NULL DEFAULT 0,
    refund_nonce          bigint NOT NULL DEFAULT 0,
    withdraw_requested_at bigint NOT NULL DEFAULT 0,
    read_ledger           bigint NOT NULL DEFAULT 0,
    read_at               timestamptz NOT NULL DEFAULT 'epoch',

    charged               numeric NOT NULL DEFAULT 0,
    owed_since            timestamptz, -- null while every charge has been redeemed
    -- The highest voucher since the channel was last closed. Its amount is 0 if there is none.
    voucher_amount        numeric NOT NULL DEFAULT 0,
    voucher_call          bytea,
    voucher_signature     bytea,

    -- The calls since the last redemption began: what had been charged before them, their number, and their rows of channel_sales.
    period_start          numeric NOT NULL DEFAULT 0,
    period_calls          bigint NOT NULL DEFAULT 0,
    period_resources      bigint[],

    -- The redemption or refund that may still land, as the nonce and expiration of its authorization.
    payout_nonce          bigint,
    payout_expiration     bigint NOT NULL DEFAULT 0,
    payout_total          numeric NOT NULL DEFAULT 0, -- the channel's total that it claims
    closing               boolean NOT NULL DEFAULT false,
    failed_payouts        integer NOT NULL DEFAULT 0, -- in a row

    CONSTRAINT charges_are_signed_for CHECK (charged >= total_claimed AND charged <= greatest(voucher_amount, total_claimed)),
    CONSTRAINT charges_are_funded CHECK (charged <= balance)
) WITH (fillfactor = 50);

CREATE INDEX payment_channels_owing ON payment_channels (network, receiver) WHERE owed_since IS NOT NULL OR payout_nonce IS NOT NULL;
CREATE INDEX payment_channels_open ON payment_channels (network, read_at) WHERE balance > total_claimed;

-- One row for each voucher, kept for minutes: until the voucher is too old to be shown again, and its success to be asked for.
CREATE TABLE voucher_calls (
    channel_id bytea NOT NULL,
    id         bytea NOT NULL,
    ceiling    numeric NOT NULL,
    held_until timestamptz, -- while its ceiling is reserved; null once it has had its success
    on_deposit boolean NOT NULL DEFAULT false, -- it was admitted on a deposit that had yet to land
    pending_id bytea, -- given to the caller that verified it
    secret     bytea, -- of that caller, if it showed one
    amount     numeric NOT NULL, -- charged or, if it closes the channel, refunded
    collector  bytea, -- the token that was given its success
    keep_until timestamptz NOT NULL,
    PRIMARY KEY (channel_id, id)
) WITH (autovacuum_vacuum_scale_factor = 0.05);

CREATE INDEX voucher_calls_held ON voucher_calls (channel_id, held_until) WHERE held_until IS NOT NULL;
CREATE INDEX voucher_calls_by_age ON voucher_calls (keep_until);

-- The calls that one sender settled for one resource through one channel, from one redemption to the next.
CREATE TABLE channel_sales (
    id               uuid PRIMARY KEY, -- version 7
    channel_id       bytea NOT NULL,
    period_start     numeric NOT NULL,
    resource_key     bigint NOT NULL, -- 0 for calls that name no resource, or are past the channel's limit on resources
    network          text NOT NULL,
    payer            text COLLATE "C" NOT NULL,
    pay_to           text COLLATE "C" NOT NULL,
    asset            text NOT NULL,
    subject          text COLLATE "C" NOT NULL,

    calls            bigint NOT NULL,
    amount           numeric NOT NULL,
    last_call_at     timestamptz NOT NULL,
    through          numeric NOT NULL, -- the channel's total after the last of them: the chain pays them by claiming this much

    -- From the first call, as in payments.
    client           text,
    ceiling          numeric NOT NULL,
    max_timeout_seconds integer NOT NULL,
    extra            bytea,
    resource         bytea,
    extensions       bytea,
    served           bytea,

    state            text NOT NULL DEFAULT 'earned' CHECK (state IN ('earned', 'redeemed', 'forfeited')),
    finished_at      timestamptz,
    transaction_hash text COLLATE "C", -- null if the seller redeemed them itself
    ledger           bigint,
    transferred      numeric, -- to the seller by that transaction, for these calls and others
    announced        boolean NOT NULL DEFAULT false, -- the catalog and webhooks have been told, or need not be
    CONSTRAINT finished_sales_are_dated CHECK ((state = 'earned') = (finished_at IS NULL))
) WITH (fillfactor = 80);

CREATE UNIQUE INDEX channel_sales_earned ON channel_sales (channel_id, period_start, resource_key, subject) WHERE state = 'earned';
CREATE INDEX channel_sales_unredeemed ON channel_sales (pay_to, asset) WHERE state = 'earned';
CREATE INDEX channel_sales_unredeemed_by_sender ON channel_sales (subject) WHERE state = 'earned';
CREATE INDEX channel_sales_unannounced ON channel_sales (network) WHERE state = 'redeemed' AND NOT announced;
CREATE INDEX channel_sales_with_metadata ON channel_sales (finished_at) WHERE num_nonnulls(resource, extensions, served, client) > 0;
CREATE INDEX channel_sales_by_age ON channel_sales (finished_at);

CREATE TRIGGER channel_sale_finished AFTER INSERT OR UPDATE OF state ON channel_sales
    FOR EACH ROW WHEN (NEW.state <> 'earned' AND NEW.amount > 0) EXECUTE FUNCTION note_payment_change();
