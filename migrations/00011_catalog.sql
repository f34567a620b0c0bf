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

-- Repeat sales used to be added to their listing's count later. Add those that are still waiting.
UPDATE listings SET settlements = settlements + sales, last_settled = greatest(last_settled, latest), changed = pg_current_xact_id()
FROM (SELECT listing_id, count(*) AS sales, max(settled_at) AS latest FROM catalog_sales WHERE uncounted GROUP BY listing_id) waiting
WHERE id = listing_id;

-- What each payment did to the catalog, so that it does it once. It was keyed by transaction, but one transaction
-- can carry many payments. A row whose payment has been pruned is not copied, since nothing can catalog it again.
ALTER TABLE catalog_sales RENAME TO catalog_transactions;
CREATE TABLE catalog_sales (
    payment_id uuid NOT NULL,
    identity   bytea NOT NULL,
    listing_id uuid,
    code       text NOT NULL,
    settled_at timestamptz NOT NULL
);
INSERT INTO catalog_sales
SELECT s.id, c.identity, c.listing_id, c.code, c.settled_at
FROM catalog_transactions c JOIN settlements s ON (s.transaction, s.network) = (c.transaction, c.network) AND s.state = 'settled';
DROP TABLE catalog_transactions;
ALTER TABLE catalog_sales ADD PRIMARY KEY (payment_id);
CREATE INDEX catalog_sales_age ON catalog_sales (settled_at);

-- River decides which worker checks a listing or reads its facts. check_number tells a listing's checks apart.
ALTER TABLE listings DROP COLUMN check_claim, DROP COLUMN check_held_until, DROP COLUMN facts_held_until,
    ADD COLUMN check_number integer NOT NULL DEFAULT 0;
UPDATE listings SET check_asked = check_again WHERE check_again > check_asked;
-- The former index was dropped with check_held_until.
CREATE INDEX listings_check_due ON listings (network, check_asked, check_due_at) WHERE check_due_at IS NOT NULL;

ALTER TABLE listing_leads RENAME TO listing_fallbacks;
ALTER TABLE listing_rivals RENAME TO listing_claimants;
