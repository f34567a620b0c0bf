//! Settles x402 `upto` payments. docs/upto.md is the specification.
//!
//! It has no storage, no admin and no upgrade. The host makes the payer's authorization
//! single-use, by its nonce. Comments on the items are not doc comments, which would go
//! into the Wasm and pay rent.
#![no_std]

use soroban_sdk::{contract, contracterror, contractimpl, panic_with_error, token, Address, Env, IntoVal, MuxedAddress};

// The numbers are clear of the asset contract's, whose errors pass through `settle`.
#[contracterror]
#[derive(Clone, Copy)]
pub enum Error {
    AmountOutOfRange = 101,
    NotYetValid = 102,
    Expired = 103,
}

#[contract]
pub struct Upto;

#[contractimpl]
impl Upto {
    #[allow(clippy::too_many_arguments)] // A struct's field names would be paid for in every transaction.
    pub fn settle(
        env: Env,
        token: Address,
        from: Address,
        to: MuxedAddress,
        max_amount: i128,
        valid_after: u32,
        deadline: u32,
        facilitator: Address,
        amount: i128,
    ) {
        // The payer signs everything but the amount, and the facilitator signs that too.
        from.require_auth_for_args((&token, &to, max_amount, valid_after, deadline, &facilitator).into_val(&env));
        facilitator.require_auth();

        let ledger = env.ledger().sequence();
        if amount <= 0 || amount > max_amount {
            panic_with_error!(&env, Error::AmountOutOfRange);
        }
        if ledger < valid_after {
            panic_with_error!(&env, Error::NotYetValid);
        }
        if ledger > deadline {
            panic_with_error!(&env, Error::Expired);
        }

        // The allowance exists only within this call, so one payment cannot disturb another.
        let (token, this) = (token::Client::new(&env, &token), env.current_contract_address());
        token.approve(&from, &this, &max_amount, &deadline);
        if to.id().is_none() {
            token.transfer_from(&this, &from, &to.address(), &amount);
        } else {
            // Only `transfer` takes a muxed address.
            token.transfer_from(&this, &from, &this, &amount);
            token.transfer(&this, &to, &amount);
        }
        token.approve(&from, &this, &0, &0);
    }
}
