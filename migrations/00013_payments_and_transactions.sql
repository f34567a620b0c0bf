-- +goose Up

-- The renames also stop any replica of the first release: all of its statements on payments fail, so it can claim and send nothing.
ALTER TABLE settlements RENAME TO payments;
ALTER TABLE payments RENAME transaction TO transaction_hash;
ALTER TABLE payments
    ADD scheme text NOT NULL DEFAULT 'exact',
    -- What the payer signed for, if that is more than the amount that is transferred.
    ADD authorized_amount numeric CONSTRAINT amount_is_authorized CHECK (amount < authorized_amount);
ALTER TABLE payments ALTER scheme DROP DEFAULT;

-- Our signed transactions, stored before they are sent. A replacement, with a
-- higher bid or on another channel account, keeps the id and is the next attempt.
ALTER TABLE submissions RENAME TO transactions;
ALTER TABLE transactions RENAME settlement_id TO id;
ALTER TABLE transactions
    DROP CONSTRAINT submissions_settlement_id_fkey,
    -- It follows an attempt that failed on chain for want of rent. That happens once at most.
    ADD repriced boolean NOT NULL DEFAULT false,
    -- It has failed, or the network will never take it, and no attempt will follow.
    ADD abandoned boolean NOT NULL DEFAULT false;
UPDATE transactions SET abandoned = true WHERE id IN (SELECT id FROM payments WHERE state = 'pending' AND failure_code IS NOT NULL);

-- Which transaction carries each payment. One transaction can carry many.
CREATE TABLE payment_transactions (
    payment_id     uuid NOT NULL,
    transaction_id uuid NOT NULL
);
INSERT INTO payment_transactions SELECT id, id FROM payments;
-- Building the keys afterwards is several times quicker.
ALTER TABLE payment_transactions
    ADD PRIMARY KEY (payment_id),
    ADD FOREIGN KEY (payment_id) REFERENCES payments ON DELETE CASCADE;
CREATE INDEX payments_by_transaction ON payment_transactions (transaction_id);

ALTER TABLE channels RENAME settlement_id TO transaction_id;
