//! The schema of the rules that AllowPolicy and DenyPolicy share.

use super::schema::*;

/// `P` is the peer of an egress rule.
#[derive(JsonSchema)]
#[allow(dead_code)]
#[serde(rename_all = "camelCase")]
#[schemars(description = "")]
pub struct Rules<P> {
    /// The pods that it governs. The default is all in the namespace.
    pod_selector: Option<Selector>,
    ingress: Option<Vec<IngressRule>>,
    egress: Option<Vec<EgressRule<P>>>,
}

#[derive(JsonSchema)]
#[allow(dead_code)]
pub struct EgressRule<P> {
    name: Option<String>,
    /// The default is anyone.
    to: Option<Vec<P>>,
    /// The default is all traffic.
    ports: Option<Vec<Port>>,
}

schemas! {
    pub struct IngressRule {
        name: Option<String>,
        /// The default is anyone.
        from: Option<Vec<Peer>>,
        /// The default is all traffic.
        ports: Option<Vec<Port>>,
    }

    #[serde(rename_all = "camelCase")]
    pub struct Peer {
        pod_selector: Option<Selector>,
        namespace_selector: Option<Selector>,
        ip_block: Option<IpBlock>,
        /// The pods of this namespace's tenant, or those of all other tenants.
        tenant: Option<Relation>,
    }

    pub enum Relation { Same, NotSame }

    pub struct IpBlock {
        cidr: String,
        except: Option<Vec<String>>,
    }

    #[serde(rename_all = "camelCase")]
    pub struct Port {
        #[schemars(extend("enum" = ["TCP", "UDP", "SCTP", "ICMP", "ICMPv6"]))]
        protocol: Option<String>,
        /// A number, or the name of a container's port.
        #[schemars(extend("x-kubernetes-int-or-string" = true))]
        port: Option<serde_json::Value>,
        #[schemars(range(min = 1, max = 65535))]
        end_port: Option<i32>,
        /// The type of the message that opens the exchange: for ping, 8 in ICMP and 128 in ICMPv6.
        #[schemars(range(min = 0, max = 255))]
        icmp_type: Option<i32>,
        /// Its code, which needs `icmpType`.
        #[schemars(range(min = 0, max = 255))]
        icmp_code: Option<i32>,
    }
}
