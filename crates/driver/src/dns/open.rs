//! Finds the connections that DNS answers have let open, in the text of `ovs-appctl dpctl/dump-conntrack`.

use std::collections::HashSet;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::SystemTime;

use super::Layout;

/// The servers of the connections that DNS answers had let open, at one time.
pub struct Open {
    pub(super) servers: HashSet<IpAddr>,
    pub(super) at: SystemTime,
}

impl Layout {
    /// Reads a dump that was asked for at this time. Only the zones in which policy tracks pods count.
    pub fn open(&self, dump: &str, at: SystemTime, is_policy_zone: impl Fn(u16) -> bool) -> Open {
        let is_marked = |line: &&str| {
            first::<u32>(line, "mark=").is_some_and(|mark| mark >> self.answer_mark & 1 == 1)
        };
        let marked = dump
            .lines()
            .filter(is_marked)
            .filter(|line| first(line, "zone=").is_some_and(&is_policy_zone));
        Open { servers: marked.filter_map(|line| first(line, "dst=")).collect(), at }
    }
}

/// A line has each key of the tuple twice, and first for the original direction.
fn first<T: FromStr>(line: &str, key: &str) -> Option<T> {
    line.split([',', '(', ')']).find_map(|part| part.strip_prefix(key))?.parse().ok()
}
