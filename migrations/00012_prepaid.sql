-- +goose Up

-- A consumer may meter a tool that is not sold here, under any id. Its receipt's tool_id is then
-- the nil UUID. Changing that column's type would rewrite every receipt while payments wait.
ALTER TABLE prepaid_receipts ADD COLUMN unknown_tool_id text;

-- Every deposit that was claimed before this time has been credited.
ALTER TABLE prepaid_book ADD COLUMN deposits_since timestamptz NOT NULL DEFAULT now() - interval '1 minute';

-- The first release credited each deposit with a job. Start from the oldest deposit that is
-- still pending or has such a job. A version 7 id starts with its time in milliseconds.
WITH jobs AS (DELETE FROM river_job WHERE kind = 'prepaid_deposit' RETURNING args ->> 'settlement' AS id),
uncredited AS (
    SELECT id FROM jobs
    UNION ALL
    SELECT s.id::text FROM settlements s JOIN prepaid_book b ON s.recipient = b.treasury WHERE s.state = 'pending')
UPDATE prepaid_book SET deposits_since = least(deposits_since, (
    SELECT to_timestamp(min(('x' || left(replace(id, '-', ''), 12))::bit(48)::bigint) / 1000) FROM uncredited));

-- River schedules the attempts now. The service enqueues a job for every pending withdrawal.
ALTER TABLE prepaid_withdrawals DROP COLUMN attempt_at;
