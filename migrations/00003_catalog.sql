-- +goose Up

-- Text from sellers and buyers is kept as bytea or json, never jsonb, which refuses \u0000.
CREATE TABLE listings (
    id        uuid PRIMARY KEY,
    -- A digest of what makes two settlements the same listing.
    identity  bytea NOT NULL UNIQUE,
    network   text NOT NULL,
    kind      text NOT NULL CHECK (kind IN ('http', 'mcp')),
    resource  text NOT NULL,
    -- The HTTP method, or the tool's name.
    operation text NOT NULL,
    -- Empty under mcp://, which names no machine.
    host      text NOT NULL,

    -- These repeat the latest version, and change only with a new one.
    version    integer NOT NULL,
    owner      text NOT NULL,
    state      text NOT NULL CHECK (state IN ('pending', 'published', 'quarantined')),
    trust      text NOT NULL CHECK (trust IN ('settled', 'origin_verified', 'domain_verified')),
    updated_at timestamptz NOT NULL,
    blocked    boolean NOT NULL DEFAULT false,

    first_payer  text NOT NULL,
    created_at   timestamptz NOT NULL,
    published_at timestamptz,
    confirmed_at timestamptz,
    settlements  bigint NOT NULL,
    last_settled timestamptz NOT NULL,
    -- When content that nobody has confirmed is erased.
    expires_at   timestamptz,

    -- The request that the listing is judged by, and what came of it.
    probe_url        text NOT NULL,
    probe_example    json,
    check_result     json,
    check_failures   integer NOT NULL DEFAULT 0,
    check_planned_at timestamptz,
    check_asked      smallint NOT NULL DEFAULT 0,
    check_again      smallint NOT NULL DEFAULT 0,
    check_due_at     timestamptz,
    check_claim      uuid,
    check_held_until timestamptz,
    quarantined_at   timestamptz,

    facts            json,
    facts_due_at     timestamptz,
    facts_held_until timestamptz,

    -- The transaction that last changed what readers see.
    changed xid8 NOT NULL DEFAULT pg_current_xact_id(),

    CHECK (NOT (state = 'published' AND (blocked OR (kind = 'http' AND trust = 'settled'))))
);

CREATE INDEX listings_changed ON listings (changed, id);
-- Reversed, a host's subdomains follow it. A URL is looked up under itself, and among the templates under ''.
CREATE INDEX listings_host ON listings (reverse('.' || host) text_pattern_ops, (CASE WHEN resource LIKE '%/:%' THEN '' ELSE resource END));
CREATE INDEX listings_owner ON listings (owner, host, coalesce(confirmed_at, created_at));
CREATE INDEX listings_payer ON listings (first_payer, created_at);
CREATE INDEX listings_confirmed ON listings (network, confirmed_at) WHERE confirmed_at IS NOT NULL;
CREATE INDEX listings_unconfirmed_tools ON listings (network, published_at) WHERE trust = 'settled' AND published_at IS NOT NULL;
CREATE INDEX listings_blocked ON listings (id) WHERE blocked;
CREATE INDEX listings_expiring ON listings (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX listings_check_due ON listings (network, check_asked, check_due_at) INCLUDE (host, check_held_until, id) WHERE check_due_at IS NOT NULL;
-- The order in which a backlog is read: listings that have no facts yet come first.
CREATE INDEX listings_facts_due ON listings (network, (facts IS NOT NULL), facts_due_at) WHERE facts_due_at IS NOT NULL;

CREATE TABLE listing_versions (
    listing_id uuid NOT NULL REFERENCES listings,
    version    integer NOT NULL CHECK (version >= 1),
    -- The log's leaf. It is never changed or deleted.
    record     bytea NOT NULL,
    -- Canonical JSON, or NULL once erased.
    content    bytea,
    -- The content is a buyer's echo that was never published.
    withheld   boolean NOT NULL,
    PRIMARY KEY (listing_id, version)
);

-- Versions as anyone may see them.
CREATE VIEW public_versions AS
SELECT listing_id, version, record,
       CASE WHEN NOT (withheld OR EXISTS (SELECT FROM listings WHERE id = listing_id AND blocked)) THEN content END AS content
FROM listing_versions;

-- What each settlement did to the catalog, so that it does it once. There is no
-- foreign key: a payment's transaction inserts here, and must not wait for a listing.
CREATE TABLE catalog_sales (
    network     text NOT NULL,
    transaction text NOT NULL,
    identity    bytea NOT NULL,
    listing_id  uuid,
    code        text NOT NULL,
    settled_at  timestamptz NOT NULL,
    -- Still to be added to the listing's count.
    uncounted   boolean NOT NULL DEFAULT false,
    PRIMARY KEY (transaction, network)
);

CREATE INDEX catalog_sales_uncounted ON catalog_sales (listing_id) WHERE uncounted;
CREATE INDEX catalog_sales_age ON catalog_sales (settled_at);

-- Other payees that were paid for a listed resource. The origin's 402 decides between them.
CREATE TABLE listing_rivals (
    listing_id   uuid NOT NULL REFERENCES listings,
    owner        text NOT NULL,
    settlements  bigint NOT NULL,
    last_settled timestamptz NOT NULL,
    PRIMARY KEY (listing_id, owner)
);

-- Other requests that might confirm a listing, if its own does not.
CREATE TABLE listing_leads (
    listing_id uuid NOT NULL REFERENCES listings,
    digest     bytea NOT NULL,
    url        text NOT NULL,
    example    json NOT NULL,
    tried      boolean NOT NULL DEFAULT false,
    paid_at    timestamptz NOT NULL,
    PRIMARY KEY (listing_id, digest)
);

CREATE TABLE catalog_blocks (
    scope      text NOT NULL CHECK (scope IN ('listing', 'host', 'account')),
    target     text NOT NULL,
    reason     text NOT NULL,
    created_at timestamptz NOT NULL,
    PRIMARY KEY (scope, target)
);
