//! `Deserialize` for objects and clusters, through the reader's own decoders.

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer};

use super::Reader;
use super::builder::Builder;
use super::collect::Collector;
use super::decode::{self, Context, ItemType};
use super::visit::Feeder;
use crate::{Cluster, Diagnostic, Object, validate};

/// Reads one manifest from a self-describing format. Any error in it fails, and warnings are lost.
impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (object, diagnostics) = one_object(deserializer)?;
        refuse_errors(&diagnostics)?;
        object.ok_or_else(|| de::Error::custom("this is not an object of a kind that is read"))
    }
}

/// Reads a `List` from a self-describing format. Any error in it fails, and warnings are lost.
impl<'de> Deserialize<'de> for Cluster {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut found = Collector::default();
        Feeder::new(&mut Builder::streaming(&mut found), None).deserialize(deserializer)?;
        if found.misread {
            let message = "`apiVersion` and `kind` must come before items that lack their own";
            return Err(de::Error::custom(message));
        }
        let mut reader = Reader::default();
        reader.take(found);
        let manifests = reader.finish();
        refuse_errors(&manifests.diagnostics)?;
        Ok(manifests.cluster)
    }
}

/// One manifest in the form that fails closed, after any policy that this form needs.
#[cfg(feature = "k8s-openapi")]
pub(crate) fn contained<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<(Vec<Object>, Vec<Diagnostic>), D::Error> {
    use super::quarantine::Scope;

    let (object, diagnostics) = one_object(deserializer)?;
    let policy = object.as_ref().and_then(Scope::of).map(Scope::policy);
    Ok((policy.into_iter().chain(object).collect(), diagnostics))
}

fn one_object<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<(Option<Object>, Vec<Diagnostic>), D::Error> {
    let mut builder = Builder::manifest();
    Feeder::new(&mut builder, None).deserialize(deserializer)?;
    let context = Context::new(&builder.tree, 0, None);
    if decode::list(context.root()).is_some() {
        return Err(de::Error::custom("expected one object, found a list"));
    }
    let object = decode::object(context.root(), &ItemType::Own);
    let mut diagnostics = context.finish();
    object.iter().for_each(|object| validate::object(object, &mut diagnostics));
    Ok((object, diagnostics))
}

fn refuse_errors<E: de::Error>(diagnostics: &[Diagnostic]) -> Result<(), E> {
    let errors = diagnostics.iter().filter(|diagnostic| diagnostic.is_error());
    let errors: Vec<String> = errors.map(Diagnostic::to_string).collect();
    if errors.is_empty() { Ok(()) } else { Err(E::custom(errors.join("; "))) }
}
