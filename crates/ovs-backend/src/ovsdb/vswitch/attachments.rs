//! Works out which pod each interface of a bridge belongs to.
//!
//! An interface that cannot be tied to exactly one pod gets no attachment, and so no traffic. A
//! warning says why.

use std::collections::{BTreeMap, HashMap};

use tenantflow_cluster::{Attachment, Cluster, Code, Diagnostic, Pod, SwitchPort};

use super::{Bridge, Interface};

impl Bridge {
    /// The OpenFlow port of the interface that has this name, or else this number. `LOCAL` is the
    /// bridge's own.
    pub fn ofport(&self, port: &str) -> Option<u16> {
        let named = |name: &str| self.interfaces.iter().find(|interface| interface.name == name);
        let numbered = || {
            let number = port.parse().ok()?;
            self.interfaces.iter().find(|interface| interface.ofport == Some(number))
        };
        named(port)
            .or_else(numbered)
            .or_else(|| named(&self.name).filter(|_| port == "LOCAL"))?
            .ofport
    }

    /// The ports of the pods in `cluster`, and a warning for each interface that should be one but
    /// is not.
    ///
    /// As in ovn-kubernetes, a pod's interface has `external_ids:iface-id=NAMESPACE_POD` and
    /// `external_ids:attached-mac`. The ports in `except`, such as the uplink, are passed over.
    pub fn attachments(
        &self,
        cluster: &Cluster,
        except: &[u16],
    ) -> (Vec<Attachment>, Vec<Diagnostic>) {
        let mut labelled = BTreeMap::<&str, Vec<&Interface>>::new();
        for interface in &self.interfaces {
            if let Some(id) = &interface.iface_id
                && interface.ofport.is_none_or(|ofport| !except.contains(&ofport))
            {
                labelled.entry(id).or_default().push(interface);
            }
        }
        // An underscore can be in a name too, so an id is not split but looked up.
        let mut pods = HashMap::<&str, Vec<&Pod>>::new();
        let mut id = String::new();
        for pod in cluster.pods() {
            id.clear();
            id.extend([&pod.namespace, "_", &pod.name]);
            if let Some((id, _)) = labelled.get_key_value(id.as_str()) {
                pods.entry(id).or_default().push(pod);
            }
        }

        let mut attachments = Vec::new();
        let mut warnings = Vec::new();
        for (&id, interfaces) in &mut labelled {
            // A switch numbers ports upwards, so the highest is most likely the pod's newest sandbox.
            interfaces.sort_by_key(|interface| std::cmp::Reverse(interface.ofport));
            let mut chosen = None;
            for interface in interfaces {
                match attach(interface, pods.get(id).map_or(&[], Vec::as_slice), chosen) {
                    Ok(attachment) => {
                        attachments.push(attachment);
                        chosen = Some(interface.name.as_str());
                    }
                    Err(cause) => {
                        let name = &interface.name;
                        let message = format!(
                            "interface {name:?} with iface-id {id:?} gets nothing in or out: {cause}"
                        );
                        warnings.push(Diagnostic::warning(Code::PortWithoutPod, message));
                    }
                }
            }
        }
        (attachments, warnings)
    }
}

fn attach(interface: &Interface, pods: &[&Pod], rival: Option<&str>) -> Result<Attachment, String> {
    let pod = match pods {
        [] => return Err("there is no such pod".to_owned()),
        [pod] => pod,
        _ => return Err("several pods have that id".to_owned()),
    };
    let Some(ofport) = interface.ofport else {
        return Err(interface.error.clone().unwrap_or("it has no OpenFlow port yet".to_owned()));
    };
    if let Some(rival) = rival {
        return Err(format!("the pod is behind {rival:?}"));
    }
    let is_unicast = |mac: &tenantflow_cluster::Mac| mac.0[0] & 1 == 0 && mac.0 != [0; 6];
    let mac = interface.attached_mac.filter(is_unicast);
    let mac = mac.ok_or("its external_ids:attached-mac is not a unicast MAC address")?;
    let mut attachment = Attachment::new(&pod.namespace, &pod.name);
    attachment.port = Some(SwitchPort { ofport, mac });
    Ok(attachment)
}
