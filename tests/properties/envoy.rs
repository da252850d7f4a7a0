//! The RBAC filter must be valid by Envoy's protobuf types. A small model of Envoy then runs
//! requests through it, and must agree with the evaluator.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use proptest::prop_assert_eq;
use prost_reflect::{DescriptorPool, DynamicMessage, ReflectMessage as _};
use regex_lite::Regex;
use serde_json::Value;
use tenantflow::compile::envoy::Filter;
use tenantflow::model::evaluate::{Connection, Evaluator, Outcome, Request, Service};
use tenantflow::model::{DEFAULT_NETWORK, Protocol};
use tenantflow_testkit::generate;

use crate::runner::for_all;

/// The crate `envoy-types` has the descriptors among its files, but does not export them.
static ENVOY: LazyLock<DescriptorPool> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    let output = cargo.args(["metadata", "--format-version=1", "--locked"]).output().unwrap();
    let metadata: Value = serde_json::from_slice(&output.stdout).expect("cargo lists the packages");
    let package = metadata["packages"]
        .as_array()
        .unwrap()
        .iter()
        .find(|package| package["name"] == "envoy-types")
        .unwrap();
    let manifest = PathBuf::from(package["manifest_path"].as_str().unwrap());
    DescriptorPool::decode(
        &std::fs::read(manifest.with_file_name("src/generated/types.bin")).unwrap()[..],
    )
    .unwrap()
});

fn decode(name: &str, json: &Value) -> Result<DynamicMessage, serde_json::Error> {
    DynamicMessage::deserialize(ENVOY.get_message_by_name(name).unwrap(), json)
}

const FILTER: &str = "envoy.extensions.filters.network.http_connection_manager.v3.HttpFilter";

/// Envoy refuses a list that is shorter than its field's `min_items`.
fn assert_long_enough(message: &DynamicMessage) {
    let constraints = ENVOY.get_extension_by_name("validate.rules").unwrap();
    for field in message.descriptor().fields() {
        let rules =
            serde_json::to_value(field.options().get_extension(&constraints).as_message()).unwrap();
        let least =
            rules["repeated"]["minItems"].as_str().map_or(0, |least| least.parse().unwrap());
        let value = message.get_field(&field);
        let inner = match (value.as_list(), value.as_map()) {
            (Some(list), _) => Vec::from_iter(list),
            (_, Some(map)) => map.values().collect(),
            _ => Vec::from_iter(message.has_field(&field).then_some(&*value)),
        };
        assert!(inner.len() >= least, "{} is too short", field.full_name());
        inner.into_iter().filter_map(|value| value.as_message()).for_each(assert_long_enough);
    }
}

/// What a filter is asked, and its answer by Envoy's API reference.
struct Query<'a> {
    principal: &'a str,
    port: u16,
    request: &'a Request,
}

impl Query<'_> {
    fn meets(&self, rule: &Value) -> bool {
        let (kind, body) = rule.as_object().unwrap().iter().next().unwrap();
        let rules = || body["rules"].as_array().unwrap().iter();
        match kind.as_str() {
            "any" => true,
            "and_rules" => rules().all(|rule| self.meets(rule)),
            "or_rules" => rules().any(|rule| self.meets(rule)),
            "not_rule" => !self.meets(body),
            "destination_port" => body == self.port,
            "authenticated" => matches(&body["principal_name"], self.principal),
            "url_path" => matches(&body["path"], self.request.path.split('?').next().unwrap()),
            "header" if body["name"] == ":method" => {
                matches(&body["string_match"], &self.request.method)
            }
            "header" => self.request.headers.iter().any(|(name, value)| {
                body["name"] == **name && matches(&body["string_match"], value)
            }),
            other => panic!("{other} is not known"),
        }
    }

    fn is_allowed(&self, filter: &Value) -> bool {
        let any = |rules: &Value| rules.as_array().unwrap().iter().any(|rule| self.meets(rule));
        let mut policies =
            filter["typed_config"]["rules"]["policies"].as_object().unwrap().values();
        policies.any(|policy| any(&policy["permissions"]) && any(&policy["principals"]))
    }
}

fn matches(matcher: &Value, text: &str) -> bool {
    let whole = |regex| Regex::new(&format!("^(?:{regex})$")).unwrap().is_match(text);
    matcher["safe_regex"]["regex"].as_str().map_or(matcher["exact"] == text, whole)
}

#[test]
fn the_filter_is_valid_and_agrees_with_the_evaluator() {
    let tally = for_all(100, |case, tally| {
        let (mut cluster, mut rng) = (case.cluster.clone(), case.rng());
        cluster.extend(rng.several(10, 20, generate::traffic_target));
        let evaluator = Evaluator::new(&cluster);
        let addresses = cluster.pods().flat_map(|pod| &pod.addresses);
        let pods =
            Vec::from_iter(addresses.filter_map(|&address| {
                Some((address, evaluator.pod_at(DEFAULT_NETWORK, address)?))
            }));
        for &(to, server) in &pods {
            let filter = Filter::new(&cluster, server, &"example.org".parse()?);
            prop_assert_eq!(filter.is_some(), server.has_proxy);
            let Some(filter) = filter.map(serde_json::to_value).transpose()? else { continue };
            decode(FILTER, &filter)?;
            assert_long_enough(&decode(
                "envoy.config.rbac.v3.RBAC",
                &filter["typed_config"]["rules"],
            )?);
            for &(from, client) in &pods {
                let path = rng.pick(&[
                    "/api",
                    "/API/1",
                    "/api/1/x",
                    "/api/1/x/y",
                    "/x/api",
                    "/metrics?a",
                    "/",
                ]);
                let mut request = Request::new(rng.pick(&["GET", "POST", "PUT"]), path);
                let name = rng.pick(&["x-team", ":authority"]);
                request
                    .headers
                    .push((name.to_owned(), rng.pick(&["red", "rose", "blues", ""]).to_owned()));
                let port = rng.pick(&[80, 81, 53, 443, 8080, 9]);
                let outcome = evaluator.request(
                    &Connection::new(from, to, Service::Port(Protocol::Tcp, port)),
                    &request,
                );
                let principal = &format!(
                    "spiffe://example.org/ns/{}/sa/{}",
                    client.namespace,
                    client.account()
                );
                let allowed = Query { principal, port, request: &request }.is_allowed(&filter);
                prop_assert_eq!(
                    allowed,
                    !outcome.denies(),
                    "{} {} {:?} {}",
                    principal,
                    port,
                    request,
                    filter
                );
                tally.note(match outcome {
                    Outcome::NoMatch => "no HTTP rules",
                    Outcome::Accept(_) => "admitted",
                    Outcome::Pass(_) | Outcome::Deny(_) | Outcome::Isolated(_) => "refused",
                });
            }
        }
        Ok(())
    });
    tally.require(30, &["no HTTP rules", "admitted", "refused"]);
}

#[test]
fn the_types_refuse_what_envoy_would() {
    let config = |rules| {
        serde_json::json!({"typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.filters.http.rbac.v3.RBAC", "rules": rules,
        }})
    };
    decode(FILTER, &config(serde_json::json!({"policies": {}}))).unwrap();
    decode(FILTER, &config(serde_json::json!({"policy": {}}))).unwrap_err();
    let empty = decode("envoy.config.rbac.v3.Policy", &serde_json::json!({})).unwrap();
    assert!(std::panic::catch_unwind(|| assert_long_enough(&empty)).is_err());
}
