//! Parses the annotation by which a pod asks for further networks. It takes both of Multus' forms, a
//! comma-separated list and JSON. It refuses whatever Multus might read in another way than we do.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde_json::{Map, Value};
use tenantflow_objects::{Kind, ObjectKey, Pod};

/// Every node parses each pod's annotation again when anything changes, so it must be short.
const MAX_BYTES: usize = 8192;
const MAX_NETWORKS: usize = 32;

/// One entry of the annotation, which Multus calls a network selection element.
#[derive(Debug, PartialEq)]
pub struct Selection {
    pub definition: ObjectKey,
    pub interface: String,
    pub addresses: Vec<IpAddr>,
    pub has_mac: bool,
}

pub fn parse(pod: &Pod) -> Result<Vec<Selection>, String> {
    let text = pod.networks.as_deref().unwrap_or_default();
    let too_much =
        || format!("it has over {MAX_NETWORKS} networks or {MAX_BYTES} bytes, which is the limit");
    if text.len() > MAX_BYTES {
        return Err(too_much());
    }
    let mut selections: Vec<_> = if text.trim().is_empty() {
        Vec::new()
    } else if text.contains(['[', '{', '"']) {
        let entries: Vec<Map<String, Value>> = serde_json::from_str(text)
            .map_err(|cause| format!("it is not a JSON list of networks: {cause}"))?;
        entries.iter().map(|entry| parse_json(entry, pod)).collect::<Result<_, _>>()?
    } else {
        text.split(',').map(|entry| parse_short(entry, pod)).collect::<Result<_, _>>()?
    };
    if selections.len() > MAX_NETWORKS {
        return Err(too_much());
    }
    let mut interfaces = BTreeSet::new();
    for (selection, number) in selections.iter_mut().zip(1_u32..) {
        if selection.interface.is_empty() {
            selection.interface = format!("net{number}");
        }
        if !interfaces.insert(selection.interface.clone()) {
            return Err(format!("two networks have the interface {:?}", selection.interface));
        }
    }
    Ok(selections)
}

/// `NAMESPACE/NAME@INTERFACE`, of which only the name is needed.
fn parse_short(entry: &str, pod: &Pod) -> Result<Selection, String> {
    let (namespace, rest) = entry.split_once('/').unwrap_or(("", entry));
    let (name, interface) = rest.split_once('@').unwrap_or((rest, ""));
    select([namespace, name, interface].map(str::trim), pod)
}

fn parse_json(entry: &Map<String, Value>, pod: &Pod) -> Result<Selection, String> {
    // Go's decoder ignores the case of keys.
    let get = |key: &str| {
        let found = entry.iter().filter(|(name, _)| name.eq_ignore_ascii_case(key));
        let mut values = found.map(|(_, value)| value).filter(|value| !value.is_null());
        match (values.next(), values.next()) {
            (only, None) => Ok(only),
            _ => Err(format!("`{key}` appears twice")),
        }
    };
    let text =
        |key| get(key)?.map_or(Some(""), Value::as_str).ok_or(format!("`{key}` is not a string"));
    let interface = Some(text("interface")?).filter(|name| !name.is_empty());
    let interface = interface.unwrap_or(text("interfaceRequest")?);
    let mut selection = select([text("namespace")?, text("name")?, interface], pod)?;
    selection.has_mac = !text("mac")?.is_empty();
    if let Some(list) = get("ips")? {
        let address = |ip: &Value| ip.as_str()?.split('/').next()?.parse().ok();
        let addresses = list.as_array().and_then(|list| list.iter().map(address).collect());
        selection.addresses = addresses.ok_or("`ips` is not a list of addresses")?;
    }
    Ok(selection)
}

fn select([namespace, name, interface]: [&str; 3], pod: &Pod) -> Result<Selection, String> {
    if name.is_empty() || name.contains(['/', '@']) {
        return Err(format!("{name:?} is not the name of a NetworkAttachmentDefinition"));
    }
    let is_allowed = |letter: char| letter.is_ascii_graphic() && !"/@".contains(letter);
    if interface.len() > 15 || !interface.chars().all(is_allowed) {
        return Err(format!("{interface:?} is not the name of an interface"));
    }
    let namespace = if namespace.is_empty() { &pod.namespace } else { namespace };
    Ok(Selection {
        definition: ObjectKey::namespaced(Kind::NetworkAttachmentDefinition, namespace, name),
        interface: interface.to_owned(),
        addresses: Vec::new(),
        has_mac: false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<String>, String> {
        let mut pod = Pod::new("shop", "web");
        pod.networks = Some(text.into());
        let show = |selection: Selection| {
            let ObjectKey { namespace, name, .. } = selection.definition;
            format!(
                "{}/{name}@{}{:?}",
                namespace.unwrap(),
                selection.interface,
                selection.addresses
            )
        };
        parse(&pod).map(|selections| selections.into_iter().map(show).collect())
    }

    #[test]
    fn both_forms_number_interfaces_by_their_place() {
        assert_eq!(
            read(" a , b / c @ x,a").unwrap(),
            ["shop/a@net1[]", "b/c@x[]", "shop/a@net3[]"]
        );
        let json = r#"[{"Name": "a", "interfaceRequest": "x"}, {"name": "c", "namespace": "b", "ips": ["10.0.0.9/24"]}]"#;
        assert_eq!(read(json).unwrap(), ["shop/a@x[]", "b/c@net2[10.0.0.9]"]);
        assert_eq!(read(" "), Ok(Vec::new()));
    }

    #[test]
    fn what_has_no_one_reading_is_refused() {
        for text in [
            &["a"; 33].join(","),
            "a,,b",
            "a/b/c",
            "a@b@c",
            "a@net2,b",
            "a@sixteen-letters-x",
            r#"{"name": "a"}"#,
            "[{}]",
            r#"[{"name": "a", "NAME": "b"}]"#,
            r#"[{"name": "a", "ips": "10.0.0.9"}]"#,
            r#"[{"name": 1}]"#,
        ] {
            assert!(read(text).is_err(), "{text}");
        }
    }
}
