//! What the namespaces' policies cost, for people and as JSON.

use std::cmp::Reverse;
use std::io::{self, Write};

use serde_json::{Value, json};
use tenantflow::model::{Account, BudgetStatus, Mode};

use crate::output::{Escaped, Out, object_json};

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
    let (mut accounts, most) = (Vec::from_iter(accounts), if all { usize::MAX } else { SHOWN });
    accounts.sort_by_key(|it| i128::from(it.budget) - i128::from(total(it)));
    writeln!(out, "\n{:>9} {:>9}  NAMESPACE AND POLICY", "FLOWS", "BUDGET")?;
    let mut hidden = accounts.len() > most;
    for account in accounts.into_iter().take(most) {
        let standing = match account.status() {
            BudgetStatus::Within => "",
            BudgetStatus::NoRoomToAudit => ": no room to audit",
            BudgetStatus::Over => ": over budget",
        };
        writeln!(
            out,
            "{:>9} {:>9}  {}{standing}",
            total(account),
            account.budget,
            Escaped(&account.namespace)
        )?;
        if surcharge(account) > 0 {
            writeln!(out, "{:>9} {:>9}    selectors on pods", surcharge(account), "")?;
        }
        let mut charges = Vec::from_iter(account.charges());
        charges.sort_by_key(|it| Reverse(it.1.flows));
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
        let standing = match account.status() {
            BudgetStatus::Within => "within",
            BudgetStatus::NoRoomToAudit => "no-room-to-audit",
            BudgetStatus::Over => "over",
        };
        json!({
            "namespace": account.namespace,
            "flows": total(account),
            "selectors": surcharge(account),
            "budget": account.budget,
            "standing": standing,
            "policies": Value::from_iter(policies),
        })
    };
    accounts.iter().map(describe).collect()
}
