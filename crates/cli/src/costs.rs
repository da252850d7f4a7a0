//! `check` reports how many flows each namespace's policies cost, and this module prints that. The
//! text lists the namespaces that are nearest to their budgets. The JSON lists them all.

use std::cmp::Reverse;
use std::io::{self, Write};

use serde_json::{Value, json};
use tenantflow::model::{Account, BudgetStatus, Mode};
use tenantflow_report::json::object_json;
use tenantflow_report::text::Escaped;

use crate::output::Out;

/// How many namespaces are shown unless all are asked for, and how many policies of each.
const SHOWN: usize = 3;

fn total(account: &Account) -> u64 {
    account.total(Mode::Enforce) + account.total(Mode::Audit)
}

fn surcharge(account: &Account) -> u64 {
    account.surcharge(Mode::Enforce) + account.surcharge(Mode::Audit)
}

/// The namespaces that are nearest to their budgets come first, and their costliest policies.
pub fn write(out: &mut Out, accounts: &[Account], all: bool) -> io::Result<()> {
    if accounts.is_empty() {
        return Ok(());
    }
    let most = if all { usize::MAX } else { SHOWN };
    let mut accounts = Vec::from_iter(accounts);
    accounts.sort_by_key(|account| i128::from(account.budget) - i128::from(total(account)));
    writeln!(out, "\n{:>9} {:>9}  NAMESPACE AND POLICY", "FLOWS", "BUDGET")?;
    let mut hidden = accounts.len() > most;
    for account in accounts.into_iter().take(most) {
        let status = match account.status() {
            BudgetStatus::Within => "",
            BudgetStatus::NoRoomToAudit => ": no room to audit",
            BudgetStatus::Over => ": over budget",
        };
        let namespace = Escaped(&account.namespace);
        writeln!(out, "{:>9} {:>9}  {namespace}{status}", total(account), account.budget)?;
        if surcharge(account) > 0 {
            writeln!(out, "{:>9} {:>9}    selectors on pods", surcharge(account), "")?;
        }
        let mut charges = Vec::from_iter(account.charges());
        charges.sort_by_key(|(_, charge)| Reverse(charge.flows));
        hidden |= charges.len() > most;
        for (policy, charge) in charges.into_iter().take(most) {
            let mode = if charge.mode == Mode::Audit { " (audit)" } else { "" };
            writeln!(out, "{:>9} {:>9}    {policy}{mode}", charge.flows, "")?;
        }
    }
    if hidden { writeln!(out, "{:21}--all-costs lists the rest", "") } else { Ok(()) }
}

pub fn json(accounts: &[Account]) -> Value {
    let describe = |account: &Account| {
        let policies = account.charges().map(|(policy, charge)| {
            json!({"policy": object_json(policy), "flows": charge.flows, "audit": charge.mode == Mode::Audit})
        });
        let status = match account.status() {
            BudgetStatus::Within => "within",
            BudgetStatus::NoRoomToAudit => "no-room-to-audit",
            BudgetStatus::Over => "over",
        };
        json!({
            "namespace": account.namespace,
            "flows": total(account),
            "selectors": surcharge(account),
            "budget": account.budget,
            "standing": status,
            "policies": Value::from_iter(policies),
        })
    };
    accounts.iter().map(describe).collect()
}
