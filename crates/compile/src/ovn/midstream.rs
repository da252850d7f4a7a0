//! Keeps conntrack from taking a TCP connection up with its ends swapped.
//!
//! Without an entry, as after a switch has restarted, OVN judges the first segment that it sees as a
//! client's and commits it. The other end's are then replies, which no ACL sees. An ACL cannot allow
//! without committing, so a segment is dropped wherever a rule may deny the connection in which it
//! would be the server's. Elsewhere, one whose ports look like a server's is dropped, so that the
//! client's next one restores the entry the right way round for the rules that may come.

use foldhash::HashSet;
use tenantflow_cluster::Side;

use super::expression::{Match, Name};
use super::index::ClusterIndex;
use super::members::Use;
use super::order::AclRule;
use super::ports::Port;
use super::rows::{Position, Rows, Verdict};

/// `all` is the group of all pods' ports.
pub(super) fn add(
    all: &Name,
    rules: &[(Position, AclRule)],
    index: &ClusterIndex,
    rows: &mut Rows,
) {
    let _span = tracing::debug_span!("add_midstream").entered();

    for side in Side::ALL {
        let origin = "a server's segment, of a connection that conntrack has lost";
        let acl = rows.first(side, Verdict::Drop, origin);
        rows.acl(all, &acl, [Match::MidStream, Match::ToEphemeralPort]);

        // If the segment is a server's, the pod's other side is the one to judge it.
        let others = rules.iter().map(|(_, rule)| rule).filter(|rule| rule.origin.side != side);
        let denying = others.filter(|rule| rule.verdict.denies());
        let subjects = denying.flat_map(|rule| &rule.regions).map(|region| &region.subjects);
        let mut is_governed = vec![false; index.members.len()];
        let subjects = HashSet::from_iter(subjects);
        for subjects in &subjects {
            for pod in index.pods_where(subjects, |pod| !is_governed[pod]) {
                is_governed[pod] = true;
            }
        }
        let has_governed = |port: &Port| port.member.is_some_and(|pod| is_governed[pod]);
        let governed = rows.ports.by_name.iter().filter(|(_, port)| has_governed(port));
        let meaning = format!("pods for which a rule may deny the reverse of their {side}");
        let group = rows.group(&meaning, governed.map(|(name, _)| name));
        rows.uses
            .of_sets
            .extend(subjects.into_iter().map(|set| (set.clone(), Use::Group(group.clone()))));
        let origin = "a segment of either end, of a connection that conntrack has lost";
        rows.forbid(&group, side, origin, Match::MidStream);
    }
}
