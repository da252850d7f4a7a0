//! These tests run the commands about provider networks on their example. Those are `allocate`,
//! `routes`, `check --standard`, and `explain` for a path through a router.

use std::fs;

use serde_json::{Value, json};
use tenantflow_testkit::example::PROVIDER_NETWORK;

use super::*;

fn files(names: &[&str]) -> String {
    String::from_iter(names.iter().map(|name| format!(" -f {PROVIDER_NETWORK}/{name}")))
}

#[test]
fn allocate_keeps_its_file_and_loses_nothing_else() {
    let (folder, input) =
        (tempfile::tempdir().unwrap(), files(&["cluster.yaml", "platform.yaml", "red.yaml"]));
    let file = folder.path().join("allocations.json");
    let allocate = |more: &str| run(&format!("allocate{input} --write {}{more}", file.display()));
    let stored = fs::read_to_string(format!("{PROVIDER_NETWORK}/allocations.json")).unwrap();
    for more in [" --tenant tenant=blue", "", " --tenant tenant=blue --tenant tenant=red"] {
        allocate(more).succeeds();
        assert_eq!(fs::read_to_string(&file).unwrap(), stored);
    }
    fs::write(&file, include_str!("../../../provider/tests/provider/first-release.json")).unwrap();
    allocate("").succeeds();
    assert_eq!(fs::read_to_string(&file).unwrap(), stored);
    for (more, cause) in [
        (" --tenant tenant=green", "no External grant"),
        (" --tenant green", "such as team=red"),
        (" --tenant team=green", "is no tenant"),
    ] {
        assert!(allocate(more).exits(2).err.contains(cause), "{more}");
        assert_eq!(fs::read_to_string(&file).unwrap(), stored);
    }
    let without_red = |more: &str| {
        run(&format!(
            "allocate{} --keep-going --write {}{more}",
            files(&["cluster.yaml", "platform.yaml"]),
            file.display()
        ))
    };
    let broken = folder.path().join("broken.yaml");
    fs::write(&broken, "{").unwrap();
    for more in [String::new(), format!(" --prune -f {}", broken.display())] {
        assert!(without_red(&more).exits(2).err.contains("Router red would lose"));
        assert_eq!(fs::read_to_string(&file).unwrap(), stored);
    }
    assert!(without_red(" --prune").exits(0).err.contains("freed: FloatingIP shop/web"));
    fs::copy(format!("{PROVIDER_NETWORK}/red.yaml"), &file).unwrap();
    assert!(allocate("").exits(2).err.contains("would be lost"));
    assert!(run(&format!("routes{input}")).exits(0).err.contains("not allocated yet"));
}

#[test]
fn the_reports_have_json_and_a_status() {
    let report = |line: &str, status| {
        serde_json::from_str::<Value>(
            &run(&format!("{line} -f {PROVIDER_NETWORK} -o json")).exits(status).out,
        )
        .unwrap()
    };
    assert_eq!(report("routes", 0)["routes"][0]["nextHop"], "2001:db8::10");
    assert_eq!(report("check --standard scs-0126", 0)["standard"]["conforms"], true);
    let public = report("check --standard scs-0126 --public", 1);
    assert_eq!(
        (&public["valid"], &public["standard"]["findings"][8]["outcome"]),
        (&json!(true), &json!("unmet"))
    );
    let path = &report("explain 198.51.100.2 203.0.113.51 tcp/15432", 0)["connections"][0];
    assert_eq!(
        (&path["via"][0]["as"]["service"], &path["ingress"]["pod"]["name"]),
        (&json!("tcp/5432"), &json!("db"))
    );
    assert!(report("explain 198.51.100.2 203.0.113.51 tcp/22", 1)["connections"][0]["via"][0]["dropped"].is_string());
    let without_blue = files(&["cluster.yaml", "platform.yaml", "red.yaml"]);
    run(&format!("check{without_blue} --standard scs-0126"))
        .prints("tenant=blue: has no router yet")
        .prints("2 tenants (1 with no router yet)");
    run("check -f manifests --standard scs-0126").exits(1).prints("does not conform");
}
