//! Tests the controller's leader election, allocations and webhook.
//!
//! A change of leader must move no address.

use super::*;

const WEBHOOK: &str = "validatingwebhookconfiguration/tenantflow-attachments";

#[test]
fn the_webhook_is_scoped_and_a_new_leader_moves_nothing() {
    let lab = lab();
    lab.define_provider_kinds();
    let mut first = lab.start_controller("first", 9747);
    until("the first leads", || first.log("first").contains("leading"));
    let second = lab.start_controller("second", 9748);
    lab.api.apply(PLATFORM);
    let scope = |expected: &str| {
        let query = format!(
            "get {WEBHOOK} --ignore-not-found -o jsonpath={{.webhooks[0].namespaceSelector.matchExpressions[0].values[*]}}"
        );
        until(&format!("the webhook is for {expected:?}"), || {
            lab.api.kubectl(&query, "") == expected
        });
    };
    scope("default");
    lab.api.apply(definition("shop/own", json!({"providerNetwork": "public"})));
    lab.api.apply(definition("blog/own", json!({"providerNetwork": "public"})));
    scope("blog default shop");
    lab.add_namespaces(&[("plain", "red")]);

    let admit = |namespace: &str, networks: &str| {
        let mut pod = object(
            "v1",
            "Pod",
            &format!("{namespace}/web"),
            json!({"containers": [{"name": "main", "image": "none"}]}),
        );
        pod["metadata"]["annotations"] = json!({ANNOTATION: networks});
        String::from_utf8(
            lab.api.try_kubectl("create --dry-run=server -f -", &pod.to_string()).stderr,
        )
        .unwrap()
    };
    until("another namespace's is refused", || {
        admit("shop", "blog/own").contains("blog/own is of another namespace")
    });
    assert!(admit("shop", "own,,").contains("is not the name"));
    assert!(admit("default", "public").contains("has no Shared grant for unlabeled"));
    for networks in ["own", "default/public@eth1, own", r#"[{"name": "own"}]"#, ""] {
        assert_eq!(admit("shop", networks), "");
    }

    lab.api.apply(RED);
    let floating = |name: &str, spec| lab.api.apply(ours("FloatingIP", name, spec));
    floating("shop/any", json!({}));
    let held =
        status(&lab, "floatingip/any -n shop", |status| status["floatingIPAddress"].is_string());
    floating("shop/more", json!({}));
    assert!(
        refusal(&lab, "floatingip/more -n shop", "OverQuota")
            .contains("floatingIPQuota of ProviderNetwork public")
    );
    // A version that cannot be read takes no route away.
    let routes =
        status(&lab, "subnetpool/public-ipv6", |status| status["routes"][0].is_object())["routes"]
            .take();
    patch_network(&lab, json!({"networkType": "flat"}));
    refusal(&lab, "providernetwork/public", "InvalidValue");
    assert_eq!(status(&lab, "subnetpool/public-ipv6", |_| true)["routes"], routes);
    patch_network(&lab, json!({"networkType": "vlan"}));
    let record = || {
        lab.api.kubectl("get allocationrecord public -o jsonpath={.metadata.resourceVersion}", "")
    };
    let before = record();
    assert!(!second.log("second").contains("leading"));

    // The replica that serves the webhook dies.
    first.kill("first");
    assert!(admit("shop", "own").contains("failed calling webhook"));
    assert_eq!([admit("plain", "default/public"), admit("shop", "")], ["", ""]);
    lab.api.kubectl(&format!("delete {WEBHOOK}"), "");
    scope("blog default shop");
    assert_eq!(record(), before);

    lab.api.kubectl("delete floatingip/web -n shop", "");
    status(&lab, "floatingip/more -n shop", |status| {
        status["conditions"][0]["status"] == "True" && status["floatingIPAddress"].is_string()
    });
    status(&lab, "floatingip/any -n shop", |status| *status == held);
    lab.api.kubectl("delete network-attachment-definitions --all -A", "");
    scope("");
    lab.api.kubectl("delete floatingips,routers,subnetpools,providernetworks --all -A", "");
    until("the record goes", || lab.api.kubectl("get allocationrecords -o name", "").is_empty());
}
