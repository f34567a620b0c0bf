//! Runs contract calls on the real Soroban host. Values are base64 XDR.
//!
//! `oracle assemble NAME` prints a contract's Wasm. With no arguments it reads a
//! ledger and a list of calls as JSON, and prints what the host made of each.

mod chain;
mod settings;

use anyhow::{bail, Result};
use chain::{base64, parse, Chain, SOURCE};
use serde::Deserialize;
use serde_json::json;
use soroban_env_host::e2e_invoke::RecordingInvocationAuthMode as AuthMode;
use soroban_env_host::xdr::{
    ContractExecutable, ContractIdPreimage, CreateContractArgs, Hash, HostFunction, InvokeHostFunctionOp, LedgerEntry,
    LedgerEntryData,
};
use std::io::{stdin, stdout, Write};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Input {
    network_id: String,
    ledger: u32,
    assets: Vec<String>,
    entries: Vec<Entry>,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    xdr: String,
    live_until: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Case {
    ledger: u32,
    operation: String,
    source: Option<String>,
    #[serde(default)]
    renew: Vec<String>,
    extend_to: Option<u32>,
    record_v2: bool,
    keep: bool,
}

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let output = match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["assemble", "account"] => wat::parse_str(include_str!("../contracts/account.wat"))?,
        ["assemble", "token"] => wat::parse_str(include_str!("../contracts/token.wat"))?,
        [] => serde_json::to_vec(&run(serde_json::from_reader(stdin().lock())?)?)?,
        _ => bail!("usage: oracle [assemble account|token]"),
    };
    Ok(stdout().write_all(&output)?)
}

fn run(input: Input) -> Result<serde_json::Value> {
    let mut chain = Chain::new(parse::<Hash>(&input.network_id)?.0, input.ledger);

    // The host makes its own asset contracts and code entries. Only their lifetimes are given.
    let mut instances = vec![];
    for asset in &input.assets {
        instances.push(base64(&chain.create(HostFunction::CreateContract(CreateContractArgs {
            contract_id_preimage: ContractIdPreimage::Asset(parse(asset)?),
            executable: ContractExecutable::StellarAsset,
        }))?));
    }
    for given in &input.entries {
        let entry: LedgerEntry = parse(&given.xdr)?;
        if let LedgerEntryData::ContractCode(code) = &entry.data {
            chain.create(HostFunction::UploadContractWasm(code.code.clone()))?;
        }
        chain.seed(entry, given.live_until);
    }

    let mut outcomes = vec![];
    for case in &input.cases {
        chain.move_to(case.ledger);
        if !case.renew.is_empty() {
            let keys = case.renew.iter().map(|key| parse(key)).collect::<Result<Vec<_>>>()?;
            outcomes.push(json!({"enforcing": chain.renew(&keys, case.extend_to)?}));
            continue;
        }
        let op: InvokeHostFunctionOp = parse(&case.operation)?;
        chain.source = case.source.as_deref().map_or(Ok(SOURCE), parse)?;
        let recorded = chain.simulate(&op.host_function, AuthMode::recording(true, case.record_v2))?;
        let enforced = chain.simulate(&op.host_function, AuthMode::Enforcing(op.auth.to_vec()))?;
        let mut outcome = json!({"recording": chain.reply(&recorded), "enforcing": chain.reply(&enforced)});
        if let Some(data) = &enforced.transaction_data {
            chain.move_to(case.ledger + 1);
            outcome["applied"] = chain.apply(&op, data, case.keep)?;
        }
        outcomes.push(outcome);
    }
    Ok(json!({"instances": instances, "outcomes": outcomes}))
}
