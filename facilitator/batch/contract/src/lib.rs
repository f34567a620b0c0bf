//! Holds the payment channels of x402 `batch-settlement`. docs/batch-settlement.md is the specification.
//!
//! It has no admin and no upgrade. Comments on the items are not doc comments, which would go
//! into the Wasm and pay rent.
#![no_std]

use soroban_sdk::{
    assert_with_error, contract, contracterror, contractimpl, contracttype, token, xdr::ToXdr, Address, Bytes, BytesN, Env, IntoVal, Vec,
};

const MAX_WITHDRAW_DELAY: u32 = 30 * 24 * 60 * 60;

// What a signature starts with, so that a voucher cannot close a channel.
const VOUCHER: &[u8] = b"x402 batch-settlement voucher";
const REFUND: &[u8] = b"x402 batch-settlement refund";

// The numbers are clear of the asset contract's, whose errors pass through.
#[contracterror]
#[derive(Clone, Copy)]
pub enum Error {
    AmountOutOfRange = 101,
    DelayTooLong = 102,
    NotReceiver = 103,
    MixedClaims = 104,
    WrongTotal = 105,
    Withdrawing = 106,
    NotWithdrawable = 107,
}

// A channel's terms. Only their hash is stored, so every call brings them.
#[contracttype]
#[derive(Clone)]
pub struct Config {
    pub payer: Address,
    pub payer_authorizer: BytesN<32>,
    pub receiver: Address,
    pub receiver_authorizer: Address,
    pub salt: BytesN<32>,
    pub token: Address,
    pub withdraw_delay: u32,
}

// A voucher, and how much of it the receiver takes. Both amounts are cumulative.
#[contracttype]
#[derive(Clone)]
pub struct Claim {
    pub call_id: BytesN<32>,
    pub config: Config,
    pub max_claimable: i128,
    pub signature: BytesN<64>,
    pub total_claimed: i128,
}

// The escrow is `balance - total_claimed`.
struct Channel {
    id: BytesN<32>,
    balance: i128,
    total_claimed: i128,
    refund_nonce: u32,
    withdraw_requested_at: u64,
}

impl Channel {
    fn load(env: &Env, config: &Config) -> Self {
        let terms = (env.ledger().network_id(), env.current_contract_address(), config.clone());
        let id: BytesN<32> = env.crypto().sha256(&terms.to_xdr(env)).into();
        let (balance, total_claimed, refund_nonce, withdraw_requested_at) = env.storage().persistent().get(&id).unwrap_or((0, 0, 0, 0));
        Self { id, balance, total_claimed, refund_nonce, withdraw_requested_at }
    }

    // A persistent entry can be archived and restored, but never lost. A tuple pays no rent for field names.
    fn save(&self, env: &Env) {
        env.storage().persistent().set(&self.id, &(self.balance, self.total_claimed, self.refund_nonce, self.withdraw_requested_at));
    }

    // Returns what the claim adds to the receiver's total.
    fn apply(&mut self, env: &Env, by: &Address, claim: &Claim, purpose: &[u8]) -> i128 {
        let config = &claim.config;
        assert_with_error!(env, *by == config.receiver || *by == config.receiver_authorizer, Error::NotReceiver);
        let total = claim.total_claimed;
        assert_with_error!(env, self.total_claimed <= total && total <= claim.max_claimable && total <= self.balance, Error::AmountOutOfRange);

        let mut message = Bytes::from_slice(env, purpose);
        message.append(self.id.as_bytes());
        message.extend_from_array(&self.refund_nonce.to_be_bytes());
        message.extend_from_array(&claim.max_claimable.to_be_bytes());
        message.append(claim.call_id.as_bytes());
        env.crypto().ed25519_verify(&config.payer_authorizer, &message, &claim.signature);

        total - core::mem::replace(&mut self.total_claimed, total)
    }

    // Returns the escrow to the payer. The entry stays for the next deposit, and its new nonce voids every voucher so far.
    fn close(mut self, env: &Env, config: &Config) {
        let rest = self.balance - self.total_claimed;
        self.balance = self.total_claimed;
        self.refund_nonce += 1;
        self.withdraw_requested_at = 0;
        self.save(env);
        pay(env, &config.token, &config.payer, rest);
    }
}

fn pay(env: &Env, token: &Address, to: &Address, amount: i128) {
    if amount > 0 {
        token::Client::new(env, token).transfer(&env.current_contract_address(), to, &amount);
    }
}

#[contract]
pub struct Channels;

#[contractimpl]
impl Channels {
    // Opens a channel, or adds to it.
    pub fn deposit(env: Env, config: Config, amount: i128) {
        config.payer.require_auth();
        assert_with_error!(&env, amount > 0, Error::AmountOutOfRange);
        assert_with_error!(&env, config.withdraw_delay <= MAX_WITHDRAW_DELAY, Error::DelayTooLong);
        let mut channel = Channel::load(&env, &config);
        assert_with_error!(&env, channel.withdraw_requested_at == 0, Error::Withdrawing);
        channel.balance += amount;
        channel.save(&env);
        token::Client::new(&env, &config.token).transfer(&config.payer, env.current_contract_address(), &amount);
    }

    // Redeems vouchers for one receiver and token, in one transfer of exactly `amount`.
    pub fn claim(env: Env, by: Address, claims: Vec<Claim>, amount: i128) {
        // The hash stands for the claims, so that a transaction does not carry them twice.
        let digest: BytesN<32> = env.crypto().sha256(&claims.clone().to_xdr(&env)).into();
        by.require_auth_for_args((digest, amount).into_val(&env));

        let first = claims.first_unchecked().config;
        let mut due = 0;
        for claim in claims {
            assert_with_error!(&env, claim.config.receiver == first.receiver && claim.config.token == first.token, Error::MixedClaims);
            let mut channel = Channel::load(&env, &claim.config);
            let added = channel.apply(&env, &by, &claim, VOUCHER);
            assert_with_error!(&env, added > 0, Error::AmountOutOfRange);
            channel.save(&env);
            due += added;
        }
        assert_with_error!(&env, due == amount, Error::WrongTotal);
        pay(&env, &first.token, &first.receiver, amount);
    }

    // Closes a channel with the consent of both sides: the receiver gets exactly `amount`, and the payer the rest.
    pub fn refund(env: Env, by: Address, claim: Claim, amount: i128) {
        by.require_auth();
        let mut channel = Channel::load(&env, &claim.config);
        assert_with_error!(&env, channel.apply(&env, &by, &claim, REFUND) == amount, Error::WrongTotal);
        pay(&env, &claim.config.token, &claim.config.receiver, amount);
        channel.close(&env, &claim.config);
    }

    // Starts the delay after which the payer can leave alone.
    pub fn initiate_withdraw(env: Env, config: Config) {
        config.payer.require_auth();
        let mut channel = Channel::load(&env, &config);
        assert_with_error!(&env, channel.withdraw_requested_at == 0, Error::Withdrawing);
        assert_with_error!(&env, channel.balance > channel.total_claimed, Error::NotWithdrawable);
        channel.withdraw_requested_at = env.ledger().timestamp();
        channel.save(&env);
    }

    pub fn finalize_withdraw(env: Env, config: Config) {
        config.payer.require_auth();
        let channel = Channel::load(&env, &config);
        let requested = channel.withdraw_requested_at;
        assert_with_error!(&env, requested != 0 && env.ledger().timestamp() >= requested + u64::from(config.withdraw_delay), Error::NotWithdrawable);
        channel.close(&env, &config);
    }
}
