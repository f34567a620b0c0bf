-- +goose Up

-- The log's one row. Its lock orders appends, and nothing else takes it.
CREATE TABLE log_head (
    only_row   boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    public_key text NOT NULL,
    key_salt   text NOT NULL, -- the signing key itself is never in the database
    checkpoint text NOT NULL,
    home       text NOT NULL -- changes when the tables are restored from a dump
);

-- Versions that have committed and are not leaves yet. Writers only insert
-- here, so they never wait for each other or for the log.
CREATE TABLE log_backlog (
    position   bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    listing_id uuid NOT NULL,
    version    integer NOT NULL,
    leaf_hash  bytea NOT NULL
);

-- Each leaf is a version or the declaration of an epoch.
CREATE TABLE log_entries (
    index      bigint PRIMARY KEY,
    listing_id uuid,
    version    integer,
    epoch_leaf bytea,
    UNIQUE (listing_id, version),
    CHECK ((listing_id IS NULL) = (version IS NULL) AND (listing_id IS NULL) <> (epoch_leaf IS NULL))
);
CREATE INDEX log_entries_epochs ON log_entries (index) WHERE epoch_leaf IS NOT NULL;

-- The hash of every complete subtree. Level 0 holds the leaves.
CREATE TABLE log_hashes (
    level    smallint NOT NULL,
    position bigint NOT NULL,
    hash     bytea NOT NULL CHECK (length(hash) = 32),
    PRIMARY KEY (level, position)
);

-- +goose StatementBegin
CREATE FUNCTION queue_version_for_log() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO log_backlog (listing_id, version, leaf_hash)
    VALUES (NEW.listing_id, NEW.version, sha256('\x00'::bytea || NEW.record));
    RETURN NULL;
END
$$;
-- +goose StatementEnd

CREATE TRIGGER queue_for_log AFTER INSERT ON listing_versions
    FOR EACH ROW EXECUTE FUNCTION queue_version_for_log();
