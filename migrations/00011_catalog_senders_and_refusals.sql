-- +goose Up

-- The API key or client address whose share of the quotas a listing uses. It is erased after a week.
ALTER TABLE listings ADD COLUMN sender text NOT NULL DEFAULT '';
CREATE INDEX listings_with_sender ON listings (created_at) WHERE sender <> '';

-- Why the last payment for a resource made no listing. It holds nothing that a buyer wrote.
CREATE TABLE catalog_refusals (
    -- A digest of the URL or route template, and the method or tool's name.
    subject    bytea PRIMARY KEY,
    network    text NOT NULL,
    code       text NOT NULL,
    reason     text NOT NULL,
    refused_at timestamptz NOT NULL
);
