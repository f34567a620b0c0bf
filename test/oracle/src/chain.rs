//! A ledger in a map, and the host calls that stellar-rpc and core make on one.

use crate::settings;
use anyhow::{Context, Result};
use serde_json::{json, Value};
use soroban_env_host::budget::Budget;
use soroban_env_host::e2e_invoke::{
    entry_size_for_rent, extract_rent_changes, invoke_host_function, RecordingInvocationAuthMode as AuthMode,
    TtlLedgerEntryMeta,
};
use soroban_env_host::fees::compute_rent_fee;
use soroban_env_host::storage::{EntryWithLiveUntil, SnapshotSource};
use soroban_env_host::xdr::{
    AccountId, ContractDataDurability, HostFunction, InvokeHostFunctionOp, LedgerEntry, LedgerEntryData, LedgerKey,
    Limits, PublicKey, ReadXdr, SorobanTransactionData, SorobanTransactionDataExt, Uint256, WriteXdr,
};
use soroban_env_host::{Host, HostError, LedgerInfo, ModuleCache};
use soroban_simulation::simulation::{
    simulate_extend_ttl_op, simulate_invoke_host_function_op, simulate_restore_op,
    InvokeHostFunctionSimulationResult as Simulation, SimulationAdjustmentConfig,
};
use soroban_simulation::NetworkConfig;
use std::collections::BTreeMap;
use std::rc::Rc;

/// The source of a stock buyer's envelope.
pub const SOURCE: AccountId = AccountId(PublicKey::PublicKeyTypeEd25519(Uint256([0; 32])));

pub fn parse<T: ReadXdr>(text: &str) -> Result<T> {
    Ok(T::from_xdr_base64(text, Limits::none())?)
}

pub fn base64(value: &impl WriteXdr) -> String {
    value.to_xdr_base64(Limits::none()).expect("there are no limits")
}

fn base64_list(values: &[impl WriteXdr]) -> Vec<String> {
    values.iter().map(base64).collect()
}

fn bytes(value: &impl WriteXdr) -> Vec<u8> {
    value.to_xdr(Limits::none()).expect("there are no limits")
}

#[derive(Clone, Default)]
struct Entries(BTreeMap<LedgerKey, EntryWithLiveUntil>);

impl SnapshotSource for Entries {
    fn get(&self, key: &Rc<LedgerKey>) -> Result<Option<EntryWithLiveUntil>, HostError> {
        Ok(self.0.get(key).cloned())
    }
}

pub struct Chain {
    pub info: LedgerInfo,
    pub source: AccountId,
    config: NetworkConfig,
    entries: Rc<Entries>,
}

impl Chain {
    pub fn new(network_id: [u8; 32], sequence_number: u32) -> Self {
        let config = settings::testnet();
        let mut info = LedgerInfo {
            protocol_version: 28,
            base_reserve: 5_000_000,
            sequence_number,
            network_id,
            ..Default::default()
        };
        config.fill_config_fields_in_ledger_info(&mut info);
        Self { info, source: SOURCE, config, entries: Rc::default() }
    }

    /// Makes a ledger the current one. One closes every five seconds.
    pub fn move_to(&mut self, sequence_number: u32) {
        self.info.sequence_number = sequence_number;
        self.info.timestamp = u64::from(sequence_number) * 5;
    }

    fn put(&mut self, entry: LedgerEntry, live_until: Option<u32>) {
        Rc::make_mut(&mut self.entries).0.insert(entry.to_key(), (Rc::new(entry), live_until));
    }

    /// Stores an entry, or only its lifetime if the host has already made it.
    pub fn seed(&mut self, entry: LedgerEntry, live_until: u32) {
        let entry = self.entries.0.get(&entry.to_key()).map_or(entry, |(made, _)| (**made).clone());
        self.put(entry, Some(live_until).filter(|&ledger| ledger > 0));
    }

    /// Runs an upload or a deployment, and keeps the one entry that it makes.
    pub fn create(&mut self, function: HostFunction) -> Result<LedgerEntryData> {
        let simulation = self.simulate(&function, AuthMode::recording(true, false))?;
        simulation.invoke_result?;
        let made = simulation.modified_entries.into_iter().find_map(|diff| diff.state_after);
        let made = made.context("nothing was created")?;
        self.put(made.clone(), Some(self.info.sequence_number));
        Ok(made.data)
    }

    pub fn simulate(&self, function: &HostFunction, mode: AuthMode) -> Result<Simulation> {
        let mut seed = [0; 32];
        seed[..4].copy_from_slice(&self.info.sequence_number.to_be_bytes());
        simulate_invoke_host_function_op(
            self.entries.clone(),
            &self.config,
            &SimulationAdjustmentConfig::default_adjustment(),
            &self.info,
            function.clone(),
            mode,
            &self.source,
            seed,
            true,
        )
    }

    /// Simulates extending entries by so many ledgers, or else restoring them. Applying either is core's work.
    pub fn renew(&self, keys: &[LedgerKey], extend_to: Option<u32>) -> Result<Value> {
        let (entries, adjustment) = (&*self.entries, SimulationAdjustmentConfig::default_adjustment());
        let data = match extend_to {
            Some(ledgers) => {
                simulate_extend_ttl_op(entries, &self.config, &adjustment, &self.info, keys, ledgers)?.transaction_data
            }
            None => simulate_restore_op(entries, &self.config, &adjustment, &self.info, keys)?.transaction_data,
        };
        Ok(json!({
            "latestLedger": self.info.sequence_number,
            "transactionData": base64(&data),
            "minResourceFee": data.resource_fee.to_string(),
        }))
    }

    /// Writes a simulation as simulateTransaction does.
    pub fn reply(&self, simulation: &Simulation) -> Value {
        let mut reply = json!({
            "latestLedger": self.info.sequence_number,
            "events": base64_list(&simulation.diagnostic_events),
        });
        match (&simulation.invoke_result, &simulation.transaction_data) {
            (Ok(value), Some(data)) => {
                reply["transactionData"] = base64(data).into();
                reply["minResourceFee"] = data.resource_fee.to_string().into();
                reply["results"] = json!([{"auth": base64_list(&simulation.auth), "xdr": base64(value)}]);
                let changes = simulation.modified_entries.iter().map(|diff| {
                    json!({
                        "type": if diff.state_before.is_some() { "updated" } else { "created" },
                        "key": diff.state_after.as_ref().map(|entry| base64(&entry.to_key())),
                        "before": diff.state_before.as_ref().map(base64),
                        "after": diff.state_after.as_ref().map(base64),
                    })
                });
                reply["stateChanges"] = changes.collect();
            }
            (result, _) => reply["error"] = result.as_ref().err().map(|error| format!("{error:?}")).into(),
        }
        reply
    }

    /// Reads an entry as core hands it to the host: gone if it expired, or revived if it is archived.
    fn load(&self, key: &LedgerKey, budget: &Budget) -> Result<(Option<Vec<u8>>, Option<TtlLedgerEntryMeta>)> {
        let Some((entry, live_until)) = self.entries.0.get(key) else { return Ok((None, None)) };
        let encoded = bytes(&**entry);
        let Some(mut live_until_ledger) = *live_until else { return Ok((Some(encoded), None)) };
        if live_until_ledger < self.info.sequence_number {
            if matches!(key, LedgerKey::ContractData(data) if data.durability == ContractDataDurability::Temporary) {
                return Ok((None, None));
            }
            live_until_ledger = self.info.sequence_number + self.info.min_persistent_entry_ttl - 1;
        }
        let entry_size_for_rent = entry_size_for_rent(budget, entry, encoded.len().try_into()?)?;
        Ok((Some(encoded), Some(TtlLedgerEntryMeta { live_until_ledger, entry_size_for_rent })))
    }

    fn budget(&self, instructions: u64) -> Result<Budget> {
        let NetworkConfig { tx_memory_limit, cpu_cost_params, memory_cost_params, .. } = &self.config;
        let memory = (*tx_memory_limit).into();
        Ok(Budget::try_from_configs(instructions, memory, cpu_cost_params.clone(), memory_cost_params.clone())?)
    }

    /// Core parses contracts ahead of time, and simulation prices calls accordingly.
    fn modules<'a>(&self, keys: impl Iterator<Item = &'a LedgerKey>) -> Result<ModuleCache> {
        let host = Host::default();
        host.set_ledger_info(self.info.clone())?;
        let modules = ModuleCache::new(&host)?;
        for (entry, _) in keys.filter_map(|key| self.entries.0.get(key)) {
            if let LedgerEntryData::ContractCode(code) = &entry.data {
                modules.parse_and_cache_module_simple(&host, self.info.protocol_version, &code.code)?;
            }
        }
        Ok(modules)
    }

    /// Runs a call within its declared footprint and instructions, as core does.
    pub fn apply(&mut self, op: &InvokeHostFunctionOp, data: &SorobanTransactionData, keep: bool) -> Result<Value> {
        let (footprint, unlimited) = (&data.resources.footprint, self.budget(u64::MAX)?);
        let keys = footprint.read_only.iter().chain(footprint.read_write.iter());
        let entries = keys.map(|key| self.load(key, &unlimited)).collect::<Result<Vec<_>>>()?;
        let restored = match &data.ext {
            SorobanTransactionDataExt::V0 => vec![],
            SorobanTransactionDataExt::V1(ext) => ext.archived_soroban_entries.to_vec(),
        };
        let mut diagnostics = vec![];
        let result = invoke_host_function(
            &self.budget(data.resources.instructions.into())?,
            true,
            bytes(&op.host_function),
            bytes(&data.resources),
            &restored,
            bytes(&self.source),
            op.auth.iter().map(bytes),
            self.info.clone(),
            entries.into_iter(),
            vec![0; 32],
            &mut diagnostics,
            None,
            Some(self.modules(footprint.read_only.iter())?),
        )?;
        let rent_changes = extract_rent_changes(&result.ledger_changes);
        let rent = compute_rent_fee(&rent_changes, &self.config.rent_fee_configuration, self.info.sequence_number);
        let mut written = vec![];
        for change in &result.ledger_changes {
            let live_until = change.ttl_change.as_ref().map(|ttl| ttl.new_live_until_ledger);
            let key = LedgerKey::from_xdr(&change.encoded_key, Limits::none())?;
            let entry = match (&change.encoded_new_value, &change.ttl_change) {
                (Some(value), _) => LedgerEntry::from_xdr(value, Limits::none())?,
                (None, Some(ttl)) if ttl.new_live_until_ledger > ttl.old_live_until_ledger => {
                    (*self.entries.0[&key].0).clone()
                }
                _ => continue,
            };
            written.push(json!({"xdr": base64(&entry), "liveUntil": live_until.unwrap_or(0)}));
            if keep {
                self.put(entry, live_until);
            }
        }
        Ok(json!({
            "successful": result.encoded_invoke_result.is_ok(),
            "diagnostics": base64_list(&diagnostics),
            "written": written,
            "rentFee": rent,
        }))
    }
}
