-- +goose Up

-- Whose payment holds the channel: a subject, and within it an address and a recipient.
ALTER TABLE channels ADD COLUMN share text[];

-- The shares that wait for a channel on each replica, so that the others leave them
-- their turn. Each row is rewritten while it is true, so a crash loses nothing.
CREATE UNLOGGED TABLE channel_queues (
    network    text NOT NULL,
    replica    uuid NOT NULL,
    shares     jsonb NOT NULL,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (network, replica)
);
