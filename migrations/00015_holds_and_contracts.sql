-- +goose Up

-- Who may choose the amount of a metered authorization. A row is deleted soon after the authorization expires.
CREATE TABLE holds (
    network           text NOT NULL,
    payer             text COLLATE "C" NOT NULL,
    nonce             bigint NOT NULL,
    id                uuid NOT NULL, -- of the call that made it, which may have to ask again whether it did
    digest            bytea NOT NULL, -- of the request that was verified
    secret            bytea, -- of the caller that verified it; null if it was sent for its ceiling with no verification
    asset             text NOT NULL,
    ceiling           numeric NOT NULL,
    expiration_ledger bigint NOT NULL,
    state             text NOT NULL CHECK (state IN ('open', 'charged', 'waived')),
    collector         bytea, -- the token that was given the success of a zero charge
    created_at        timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (nonce, payer, network),
    CONSTRAINT waivers_are_collected CHECK ((state = 'waived') = (collector IS NOT NULL))
);
CREATE INDEX open_holds ON holds (payer) WHERE state = 'open';
CREATE INDEX holds_by_expiration ON holds (network, expiration_ledger);

-- Fees offered for deploying and keeping contracts. Only one transaction can use a sequence number, so each has one row.
CREATE TABLE contract_fees (
    network     text NOT NULL,
    sequence    bigint NOT NULL, -- of the sponsor's account
    stroops     bigint NOT NULL,
    reserved_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (network, sequence)
);
