-- +goose Up

ALTER TABLE payments
    ADD served bytea, -- the Souk-Served header, unread
    ADD closed boolean NOT NULL DEFAULT false; -- by its seller, so that nobody collects its success

-- Settled payments that are new or have changed, until the books have read them. It has no
-- key, so that adding to it never waits. A trigger fills it, so that no writer can forget to.
CREATE TABLE payment_changes (payment_id uuid NOT NULL)
    WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);

-- +goose StatementBegin
CREATE FUNCTION note_payment_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO payment_changes VALUES (NEW.id);
    RETURN NULL;
END $$;
-- +goose StatementEnd

CREATE TRIGGER payment_changed AFTER INSERT OR UPDATE OF state, collected_at ON payments
    FOR EACH ROW WHEN (NEW.state = 'settled') EXECUTE FUNCTION note_payment_change();

INSERT INTO payment_changes SELECT id FROM payments WHERE state = 'settled';

-- What the books keep of a settled payment: one row for its recipient, and one for the API key that sent it.
CREATE TABLE sales (
    seller           text COLLATE "C" NOT NULL, -- an account, or an API key's subject
    network          text COLLATE "C" NOT NULL,
    settled_at       timestamptz NOT NULL,
    id               uuid NOT NULL, -- the payment's, or that of a row of channel_sales
    scheme           text NOT NULL,
    payer            text NOT NULL,
    pay_to           text NOT NULL,
    asset            text NOT NULL,
    amount           numeric NOT NULL,
    calls            bigint NOT NULL,
    forfeited        numeric NOT NULL,
    transaction_hash text NOT NULL,
    operation        text NOT NULL,
    resource         text NOT NULL,
    route            text NOT NULL,
    named_by         text NOT NULL CHECK (named_by IN ('', 'buyer', 'caller', 'seller')),
    state            text NOT NULL CHECK (state IN ('collected', 'uncollected', 'closed', 'withheld', 'redeemed', 'forfeited')),
    PRIMARY KEY (seller, network, settled_at, id)
);

CREATE INDEX sales_not_collected ON sales (seller, network, settled_at, id) WHERE state IN ('uncollected', 'closed', 'withheld');
CREATE INDEX sales_age ON sales (settled_at);

-- Sums of sales, so that a total reads a few rows however many sales there are. A month's weeks start on its 1st, 8th, 15th, 22nd and 29th.
CREATE TABLE sale_totals (
    seller    text COLLATE "C" NOT NULL,
    network   text COLLATE "C" NOT NULL,
    kind      text COLLATE "C" NOT NULL CHECK (kind IN ('day', 'route day', 'route week', 'route month')),
    first_day date NOT NULL,
    named_by  text COLLATE "C" NOT NULL, -- these two are empty in a row of the kind 'day'
    route     text COLLATE "C" NOT NULL,
    asset     text COLLATE "C" NOT NULL,
    sales     bigint NOT NULL,
    amount    numeric NOT NULL,
    PRIMARY KEY (seller, network, kind, first_day, named_by, route, asset)
) WITH (fillfactor = 80);
