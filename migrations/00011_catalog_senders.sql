-- +goose Up

-- The API key or client address whose share of the quotas a listing uses. It is erased after a week.
ALTER TABLE listings ADD COLUMN sender text NOT NULL DEFAULT '';
CREATE INDEX listings_with_sender ON listings (created_at) WHERE sender <> '';
