-- +goose Up

-- A consumer may meter a tool that is not sold here, under any id. Its receipt's tool_id is then
-- the nil UUID. Changing that column's type would rewrite every receipt while payments wait.
ALTER TABLE prepaid_receipts ADD COLUMN unknown_tool_id text;
