//! PolicySuspension, with which the platform switches off one of a namespace's policies. A suspension
//! with an error is left out, so the policy stays in force.

use std::fmt;
use std::time::SystemTime;

use serde_json::{Value, json};
use tenantflow_manifest::decode::{Field, Fields, Metadata, Spec};
use tenantflow_manifest::write::{sparse, timestamp};
use tenantflow_manifest::{Kind, ObjectKey, Role, Source};

use crate::resource::Resource;

/// A PolicySuspension: while it holds, a namespace's policy counts as absent.
///
/// It displays on one line, as what it suspends, by whom, since and until when, and why.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Suspension {
    /// The name.
    pub name: String,
    /// A policy that a namespace owns. Any other gives it no effect.
    pub target: ObjectKey,
    /// Who answers for it.
    pub by: String,
    /// Why.
    pub reason: String,
    /// Its `creationTimestamp`.
    pub since: Option<SystemTime>,
    /// When it ends. With one, it holds only in a cluster that has a time.
    pub until: Option<SystemTime>,
    /// Something could not be understood, so it is left out.
    pub unreadable: bool,
    /// Where it was read.
    pub source: Source,
}

impl Suspension {
    /// One with no end.
    pub fn new(
        name: impl Into<String>,
        target: ObjectKey,
        by: impl Into<String>,
        reason: impl Into<String>,
    ) -> Self {
        Self {
            name: name.into(),
            target,
            by: by.into(),
            reason: reason.into(),
            since: None,
            until: None,
            unreadable: false,
            source: Source::default(),
        }
    }

    /// Whether it has an end that has passed. Without a time, every end has.
    pub fn has_ended(&self, now: Option<SystemTime>) -> bool {
        self.until.is_some_and(|until| now.is_none_or(|now| until <= now))
    }
}

impl fmt::Display for Suspension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is suspended by {:?}", self.target, self.by)?;
        self.since.iter().try_for_each(|&since| write!(f, " since {}", timestamp(since)))?;
        match self.until {
            Some(until) => write!(f, " until {}", timestamp(until))?,
            None => f.write_str(" with no end")?,
        }
        write!(f, ": {:?}", self.reason)
    }
}

impl Resource for Suspension {
    fn identity(&self) -> (Kind, Option<&str>, &str) {
        (Kind::PolicySuspension, None, &self.name)
    }

    fn read(manifest: Fields<'_>, metadata: Metadata<'_>) -> Option<Self> {
        let spec = Spec::read(manifest, &["target", "by", "reason", "until"]);
        let target = spec.require("target").and_then(read_target);
        let text = |key| {
            let field = spec.require(key)?;
            let text = field.text()?;
            if text.trim().is_empty() {
                field.invalid("this is empty")
            } else {
                Some(text.to_owned())
            }
        };
        Some(Self {
            target: target.unwrap_or(ObjectKey::namespaced(Kind::NetworkPolicy, "", "")),
            by: text("by").unwrap_or_default(),
            reason: text("reason").unwrap_or_default(),
            since: Spec(metadata.fields).get("creationTimestamp").and_then(Field::time),
            until: spec.get("until").and_then(Field::time),
            unreadable: manifest.field.is_faulty(),
            name: metadata.name,
            source: metadata.source,
        })
    }

    fn write(&self) -> Value {
        let ObjectKey { kind, namespace, name } = &self.target;
        let spec = sparse(json!({
            "target": {"kind": kind.name(), "namespace": namespace, "name": name},
            "by": self.by,
            "reason": self.reason,
            "until": self.until.map(timestamp),
            "unreadable": self.unreadable,
        }));
        let metadata = sparse(json!({"creationTimestamp": self.since.map(timestamp)}));
        json!({"metadata": metadata, "spec": spec})
    }

    fn merge_conflicting(&mut self, _: Self) {
        self.unreadable = true;
    }
}

fn read_target(field: Field<'_>) -> Option<ObjectKey> {
    let target = field.record(&["kind", "namespace", "name"])?;
    let kind = target.require("kind")?.kind_among(Kind::with_role(Role::NamespacePolicy))?;
    let [namespace, name] = ["namespace", "name"].map(|key| target.require(key)?.name());
    Some(ObjectKey::namespaced(kind, namespace?, name?))
}

#[cfg(feature = "crd")]
pub(super) mod schema {
    use super::{Kind, Role};
    use crate::crd::schema::*;

    pub fn crd() -> Crd {
        Crd::new::<PolicySuspensionSpec>("Has one of a namespace's policies count as absent.")
            .columns(&[
                ("Kind", "string", ".spec.target.kind"),
                ("Namespace", "string", ".spec.target.namespace"),
                ("Policy", "string", ".spec.target.name"),
                ("By", "string", ".spec.by"),
                ("Until", "string", ".spec.until"),
            ])
    }

    schemas! {
        pub struct PolicySuspensionSpec {
            target: Target,
            /// The user who makes or changes it.
            #[schemars(length(min = 1))]
            by: String,
            #[schemars(length(min = 1))]
            reason: String,
            /// When it ends. The default is never.
            #[schemars(extend("format" = "date-time"))]
            until: Option<String>,
        }

        pub struct Target {
            #[schemars(extend("enum" = Vec::from_iter(Kind::with_role(Role::NamespacePolicy).map(Kind::name))))]
            kind: String,
            namespace: String,
            name: String,
        }
    }
}
