-- +goose Up

-- How often each of a listing's texts and examples has changed lately. See bazaar/churn.go.
ALTER TABLE listings ADD COLUMN churn jsonb;
