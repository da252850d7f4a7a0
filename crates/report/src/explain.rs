//! Answers `tenantflow explain`: whether a connection is allowed, and which rules decide it.
//!
//! The ends may stand for several connections, one for each IP family or endpoint. The answer is
//! yes only if all of them are allowed.

use std::collections::BTreeSet;
use std::fmt::{self, Write};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tenantflow::model::evaluate::{
    EndpointError, Evaluator, Hop, Outcome, Path, Request, Service, SideVerdict,
};
use tenantflow::model::read::Manifests;
use tenantflow::model::{Code, Diagnostic, Side};

use crate::text::Escaped;
use crate::verdict::{self, Verdicts};
use crate::{Readable, Rule, domain_names};

/// The arguments of `explain`, as the user typed them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    pub from: String,
    pub to: String,
    pub service: String,
    pub method: Option<String>,
    pub path: Option<String>,
    pub headers: Vec<(String, String)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Explanation {
    pub is_allowed: bool,
    pub text: String,
    pub json: Value,
    /// Each rule that denies or would deny, after the namespace of the pod whose side that is.
    pub denying: BTreeSet<(String, Rule)>,
}

impl Question {
    /// The HTTP request to ask the server's proxy about, if any part of one was given.
    pub fn request(&self) -> Option<Request> {
        let Self { method, path, headers, .. } = self;
        let mut request =
            Request::new(method.as_deref().unwrap_or("GET"), path.as_deref().unwrap_or("/"));
        request.headers.clone_from(headers);
        (method.is_some() || path.is_some() || !headers.is_empty()).then_some(request)
    }

    /// The namespaces that the ends name.
    pub fn namespaces(&self) -> impl Iterator<Item = &str> {
        [&self.from, &self.to].into_iter().filter_map(|end| namespace_of(end))
    }

    pub fn answer(
        &self,
        manifests: &Manifests,
        readable: &Readable,
    ) -> Result<Explanation, Vec<Diagnostic>> {
        let Self { from, to, .. } = self;
        // This comes before any lookup, so that it does not tell whether such a pod exists.
        if let Some(namespace) = self.namespaces().find(|namespace| !readable.has(namespace)) {
            let help = "to see your own side of the connection, give that end as an address";
            return Err(vec![forbidden(&format!("namespace {namespace:?}")).with_help(help)]);
        }
        let service: Service = (self.service.parse())
            .map_err(|cause| vec![Diagnostic::error(Code::Usage, format!("{cause}"))])?;
        let names = domain_names::of_servers(manifests, &[[from, to]]);
        let cluster = names.resolved(&manifests.cluster);
        let evaluator = &Evaluator::new(&cluster)
            .with_services(&manifests.services)
            .with_domain_names(names.addresses().clone());
        let refusal = |error| diagnostic(error, readable);
        let unresolved = evaluator.unresolved(from, to).into_iter().flatten();
        let unresolved = Vec::from_iter(unresolved.map(refusal));
        if !unresolved.is_empty() {
            return Err(unresolved);
        }
        let all = evaluator.paths(from, to, service).map_err(|error| vec![refusal(error)])?;
        let (mut paths, is_whole) = readable.filter(all, evaluator);
        paths.sort_by_key(Path::is_allowed);

        let request = self.request();
        let answers =
            Vec::from_iter(paths.iter().map(|path| at_proxy(path, request.as_ref()?, evaluator)));
        let is_denied = |(path, answer): &(&Path, &Option<Outcome>)| {
            !path.is_allowed() || answer.as_ref().is_some_and(Outcome::denies)
        };
        let denied = paths.iter().zip(&answers).filter(is_denied).count();
        if denied == 0 && !is_whole {
            let message = "no rule that you may read denies this connection, \
                           and the rest is decided outside your namespaces";
            let help = "ask the owner of the other end, or the platform";
            return Err(vec![Diagnostic::error(Code::Forbidden, message).with_help(help)]);
        }

        let verdicts = Verdicts { evaluator, readable };
        let headline = match denied {
            0 => "ALLOWED",
            _ if is_whole && denied == paths.len() => "DENIED",
            _ => "PARTLY DENIED",
        };
        let mut text = format!("{headline}: {} -> {} {service}\n", Escaped(from), Escaped(to));
        if !names.addresses().is_empty() {
            text += "  This is as if DNS had just answered the client, \
                     with a made-up address if none is known.\n";
        }
        if !is_whole {
            text += "  The other connections are decided outside your namespaces.\n";
        }
        text += &verdicts.text(&paths);
        // Writing to a string cannot fail.
        let _ = request.iter().try_for_each(|request| write_answers(&mut text, request, &answers));

        let mut connections = verdicts.json(&paths);
        for (at, answer) in answers.iter().enumerate() {
            connections[at]["request"] = answer.as_ref().map(verdict::outcome_json).into();
        }
        let json = json!({"allowed": denied == 0, "connections": connections});
        Ok(Explanation { is_allowed: denied == 0, text, json, denying: denying(&paths, readable) })
    }
}

/// The namespace in `NAMESPACE/POD`, `service/NAMESPACE/NAME` or `NAME.NAMESPACE.svc`.
fn namespace_of(end: &str) -> Option<&str> {
    match end.split('/').collect::<Vec<_>>()[..] {
        ["service" | "svc", namespace, _] => Some(namespace),
        [first, _, ..] => Some(first).filter(|first| first.parse::<IpAddr>().is_err()),
        _ => match end.split('.').collect::<Vec<_>>()[..] {
            [_, namespace, "svc", ..] => Some(namespace),
            _ => None,
        },
    }
}

fn forbidden(what: &str) -> Diagnostic {
    Diagnostic::error(Code::Forbidden, format!("you may not read {what}"))
}

/// The error, without the names of what the caller may not read.
fn diagnostic(mut error: EndpointError, readable: &Readable) -> Diagnostic {
    let is_hidden = |name: &str| !readable.has(name.split('/').next().unwrap_or_default());
    if let EndpointError::Malformed { near, .. } | EndpointError::UnknownPod { near, .. } =
        &mut error
    {
        near.take_if(|near| is_hidden(near));
    }
    if let EndpointError::Service(name, _) = &error
        && is_hidden(name)
    {
        return forbidden("the Service at that address");
    }
    error.into()
}

fn denying(paths: &[Path], readable: &Readable) -> BTreeSet<(String, Rule)> {
    let mut found = BTreeSet::new();
    for hop in paths.iter().flat_map(|path| &path.hops) {
        let Hop::Judged(_, verdict) = hop else { continue };
        for verdict in Side::ALL.map(|side| verdict.side(side)) {
            let SideVerdict::Judged { pod, .. } = verdict else { continue };
            let Some(namespace) = pod.namespace.as_ref().filter(|name| readable.has(name)) else {
                continue;
            };
            let rules =
                if verdict.is_allowed() { verdict.would_deny() } else { verdict.decided_by() };
            found.extend(rules.iter().map(|rule| (namespace.clone(), rule.into())));
        }
    }
    found
}

/// What the server's proxy does, if the connection gets there.
fn at_proxy(path: &Path, request: &Request, evaluator: &Evaluator) -> Option<Outcome> {
    let Some(Hop::Judged(connection, _)) = path.hops.last() else { return None };
    path.is_allowed().then(|| evaluator.request(connection, request))
}

fn write_answers(out: &mut String, request: &Request, answers: &[Option<Outcome>]) -> fmt::Result {
    let mut answers = Vec::from_iter(answers.iter().flatten());
    answers.dedup();
    for answer in answers {
        let (method, path) = (Escaped(&request.method), Escaped(&request.path));
        writeln!(out, "\n  {method} {path}: {}", verdict::word(!answer.denies()))?;
        if *answer == Outcome::NoMatch {
            writeln!(out, "      {:<11}none has HTTP rules for this port", "Proxy")?;
        } else {
            verdict::write_outcome(out, "Proxy", answer)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use tenantflow::model::{
        DnsAnswer, NetworkPeer, NetworkPolicy, NetworkRule, OneOf, Pod, Selector,
    };

    use super::*;

    #[test]
    fn what_a_tenant_sees_does_not_depend_on_another_namespaces_rules_or_dns_answers() {
        let mut manifests = Manifests::default();
        for (host, probe) in [(1, "a"), (2, "b")] {
            let pod = Pod::new("shop", format!("web-{probe}"))
                .with_labels([("app", "web"), ("probe", probe)]);
            manifests.cluster.insert(pod.running("n", [[10, 0, 0, host].into()]));
        }
        manifests.cluster.insert(Pod::new("blog", "db").running("n", [[10, 0, 0, 9].into()]));
        manifests.cluster.insert(
            NetworkPolicy::new("shop", "shut", Selector::all()).isolating(Side::Egress, []),
        );
        let readable = Readable::Only(["shop".to_owned()].into());
        let explain = |manifests: &Manifests| {
            let mut manifests = manifests.clone();
            readable.forget_answers(&mut manifests.cluster);
            ["10.0.0.9", "example.com"].map(|to| {
                let (method, path, headers) = Default::default();
                let question = Question {
                    from: "shop/web".into(),
                    to: to.into(),
                    service: "tcp/80".into(),
                    method,
                    path,
                    headers,
                };
                let Explanation { text, json, .. } =
                    question.answer(&manifests, &readable).unwrap();
                (text, json)
            })
        };
        let before = explain(&manifests);

        let peer = NetworkPeer::Pods {
            namespaces: Some(Selector::all()),
            pods: Selector::matching([("probe", "b")]),
        };
        let rule = NetworkRule::new(OneOf::Only(vec![peer]), OneOf::Any);
        manifests.cluster.insert(
            NetworkPolicy::new("blog", "db", Selector::all()).isolating(Side::Ingress, [rule]),
        );
        let mut answer = DnsAnswer::new("example.com", []);
        answer.namespaces.entry("blog".into()).or_default().addresses.push([192, 0, 2, 7].into());
        manifests.cluster.insert(answer);
        assert_eq!(explain(&manifests), before);
    }
}
