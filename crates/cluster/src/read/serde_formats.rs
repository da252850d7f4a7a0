//! This module writes and reads a [`Cluster`] in any serde format, as a `List` of manifests. Serde has
//! no place for diagnostics, so here any error refuses the whole input.

use serde::de::{self, Deserialize, Deserializer};
use serde::ser::{Serialize, SerializeMap, Serializer};
use tenantflow_manifest::parse::{self, Builder, refuse_errors};
use tenantflow_manifest::write::strings;

use super::Reader;
use super::collect::Collector;
use crate::Cluster;

/// Writes a `List`, with any pod ranges that the cluster was given in `podCIDRs`.
impl Serialize for Cluster {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let has_ranges = !self.given_pod_cidrs().is_empty();
        let mut list = serializer.serialize_map(Some(3 + usize::from(has_ranges)))?;
        list.serialize_entry("apiVersion", "v1")?;
        list.serialize_entry("kind", "List")?;
        if has_ranges {
            list.serialize_entry("podCIDRs", &strings(self.given_pod_cidrs()))?;
        }
        list.serialize_entry("items", &self.objects().collect::<Vec<_>>())?;
        list.end()
    }
}

/// Reads a `List` from a self-describing format. Any error in it fails, and warnings are lost.
impl<'de> Deserialize<'de> for Cluster {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut found = Collector::default();
        parse::deserialize(deserializer, &mut Builder::streaming(&mut found))?;
        if found.misread {
            let message = "`apiVersion` and `kind` must come before items that lack their own";
            return Err(de::Error::custom(message));
        }
        let mut reader = Reader::default();
        reader.absorb(found);
        let manifests = reader.finish();
        refuse_errors(&manifests.diagnostics)?;
        Ok(manifests.cluster)
    }
}
