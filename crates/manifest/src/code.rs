//! Each diagnostic has a [`Code`], which programs branch on and users search for.
//!
//! The text of a code is stable, because scripts, SARIF logs and ignore annotations hold it.

/// What a diagnostic is about. It displays in kebab case, as in `unknown-field`.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Code {
    // Text and manifests
    /// A file cannot be read, or is binary.
    Io,
    /// A file holds no document.
    EmptyFile,
    /// Kustomize or Helm must turn these files into manifests first, or failed to.
    NotRendered,
    /// The bytes are not text.
    Encoding,
    /// The YAML or JSON is invalid.
    Syntax,
    /// The input, or the flows that it needs, pass a stated limit.
    Limit,
    /// A mapping has the same key twice.
    DuplicateKey,
    /// The `kind` is misspelt or unknown.
    UnknownKind,
    /// The `apiVersion` is misspelt or unknown.
    UnknownVersion,
    /// A field is misspelt or unknown.
    UnknownField,
    /// A required field is absent.
    MissingField,
    /// Two fields exclude each other.
    ExclusiveFields,
    /// A value has the wrong type.
    WrongType,
    /// An action, operator, protocol or tier does not exist.
    UnknownValue,
    /// A value has the right type, but is not allowed.
    InvalidValue,
    /// A value such as `yes` stands where a string belongs.
    UnquotedText,
    /// A number has a leading zero.
    OctalNumber,
    /// An API server would refuse this, but it has one reading.
    Nonstandard,
    /// The object is a policy of another product.
    ForeignPolicy,
    /// A watch event has the type `ERROR`.
    WatchError,
    /// A stream holds something other than watch events.
    Framing,

    // Objects that do not fit together
    /// Two copies of an object differ, or two objects claim one role.
    Conflict,
    /// A field or an annotation changes nothing.
    NoEffect,
    /// A namespace is used, but has no Namespace object.
    UndefinedNamespace,
    /// A PodAttachment's pod does not exist.
    UndefinedPod,
    /// An object names one that does not exist.
    UndefinedReference,
    /// A TrafficTarget names a route or a match that does not exist.
    UndefinedRoute,
    /// A suspension's target does not exist.
    UndefinedTarget,
    /// A tenant is named, but no TenantDefinition defines it.
    UndefinedTenancy,
    /// A TrafficTarget's destination is in another namespace.
    ForeignDestination,
    /// A pod has HTTP rules, but no proxy.
    NoProxy,
    /// Two live pods have the same address.
    SharedAddress,
    /// The pods that stand in for workloads cannot show all that the input says.
    StandIn,
    /// The pod ranges are needed, but not known.
    NoPodCidr,

    // Budgets, audits and suspensions
    /// A namespace's policies cost more than its budget.
    OverBudget,
    /// A namespace's audit policies do not fit in what is left of its budget.
    AuditOverBudget,
    /// A namespace's Services need more flows than a node gives it.
    ServicesOverBudget,
    /// An audited TenantDefinition is named `default`, while another one enforces.
    AuditIsDefault,
    /// OVN cannot audit this policy.
    NotAudited,
    /// A PolicySuspension is in force.
    Suspended,
    /// A suspension's time has passed.
    SuspensionEnded,
    /// A suspension will end, and what was applied will not follow.
    Expires,
    /// A change was refused, so the object's earlier version stays.
    Refused,

    // Provider networks
    /// An address or prefix belongs to another object.
    AddressConflict,
    /// Two networks have the same VLAN.
    SegmentConflict,
    /// Two subnets or pools overlap.
    Overlap,
    /// An address or prefix is not in the pools.
    OutOfRange,
    /// A pool is used up.
    Exhausted,
    /// A tenant's quota is used up.
    OverQuota,
    /// The tenant has no grant for the network.
    NoGrant,
    /// A pod uses the NetworkAttachmentDefinition of another namespace.
    Isolation,
    /// An object names one that has an error.
    OutOfService,
    /// An object has no allocation yet.
    Unallocated,
    /// The layout has no tables for provider networks.
    NoProviderStage,
    /// The node has no port for a physical network.
    NoUplink,
    /// The node has no tunnel to a router's gateway node.
    NoTunnel,
    /// The node has not found the MAC address of the provider's gateway.
    NoGateway,
    /// None of a network's gateway nodes is ready.
    NoGatewayNode,
    /// An attached port does not have its allocated MAC address.
    WrongMac,

    // Nodes, ports and layouts
    /// The layout is invalid.
    BadLayout,
    /// The ports file is invalid.
    BadPorts,
    /// A flow cannot be read.
    BadFlow,
    /// The layout has no id for a pod's network.
    UnknownNetwork,
    /// The bridge has no interface of that name.
    UnknownPort,
    /// A port or an address has two uses.
    PortConflict,
    /// A local pod has no port.
    PodWithoutPort,
    /// A port's pod is not on the node.
    PortWithoutPod,
    /// The agent cannot use a Node's pod range.
    PodCidr,
    /// The Service of the cluster's DNS is not found.
    NoResolver,
    /// A pod runs without going through the bridge of a policy-only agent.
    Unpoliced,

    // Switches and OVN
    /// The switch or the database failed, or refused a change.
    Backend,
    /// Conntrack could not be prepared.
    Conntrack,
    /// The datapath's cache may still hold old verdicts.
    Cache,
    /// The bridge's flows come from other input.
    OtherInput,
    /// No rule on the bridge logs what it denies.
    NotLogging,
    /// OVN cannot enforce this.
    OvnUnsupported,
    /// This version of OVN has no ACL tiers.
    NoTiers,
    /// OVN will pass a new port's traffic until the next plan.
    NewPortsOpen,
    /// OVN drops the traffic that no policy decides.
    DefaultDrop,
    /// OVN's rules may see a Service's port in place of the pod's.
    CtTranslation,
    /// OVN lets UDP from port 53 past ingress policy.
    DnsBypass,
    /// Another ACL keeps connections from conntrack.
    StatelessAcl,
    /// Another ACL keeps connections that policy would cut.
    PersistentAcl,

    // Commands and their questions
    /// The flags or settings do not fit together.
    Usage,
    /// The input has no objects.
    NoObjects,
    /// The input has several nodes, and none was chosen.
    NoNode,
    /// The chosen node does not exist.
    UnknownNode,
    /// The text is no pod, Service or address.
    BadEndpoint,
    /// The named pod does not exist.
    UnknownPod,
    /// A pod has no address.
    NoAddress,
    /// Client and server have no IP family in common.
    NoCommonFamily,
    /// A Service leads nowhere.
    NoEndpoint,
    /// A line of an `.expect` file is invalid.
    BadExpectation,
    /// An `.expect` file expects nothing.
    NoExpectations,
    /// `suggest` leaves a connection denied, or admits more than was seen.
    NotSuggested,

    // A live cluster
    /// kubectl could not get an answer from the cluster.
    Cluster,
    /// The caller may not read what was asked for.
    Forbidden,
    /// A node's agent does not answer, or is not following the cluster.
    Agent,

    // Lints
    /// Earlier rules take all that a rule matches.
    ShadowedRule,
    /// A policy or a rule matches nothing.
    MatchesNothing,
    /// Policies of equal priority overlap and disagree.
    PriorityTie,
    /// An Admin Accept or Pass opens Hard tenancy.
    OpensTenancy,
    /// Tenancy's Accept of the same tenant takes traffic from a Baseline Deny.
    SameTenantAccepted,
    /// A namespace is outside every tenant.
    NoTenant,
    /// Pods are cut off from DNS.
    NoDns,
    /// A named port resolves nowhere.
    UnresolvedPort,
    /// A rule names a Service by its ClusterIP.
    ClusterIp,
    /// An API server would refuse the policy.
    ApiLimit,
    /// The standard CRDs lack a field that the policy uses.
    ExperimentalField,
}

impl Code {
    /// Every code.
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    /// The code as users see it.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl PartialEq<&str> for Code {
    fn eq(&self, text: &&str) -> bool {
        self.as_str() == *text
    }
}
