//! Holds the metrics, the alert rules and the dashboard against Prometheus' own `promtool`.

use super::*;

const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/tenantflow/files");

fn file(name: &str) -> String {
    std::fs::read_to_string(format!("{FILES}/{name}")).unwrap()
}

#[track_caller]
fn succeed(command: &mut Command) {
    let output = command.output().expect("scripts/test installs promtool");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
}

#[test]
fn promtool_accepts_the_alerts_and_the_dashboards_queries() {
    let dashboard: Value = serde_json::from_str(&file("dashboard.json")).unwrap();
    let queries = dashboard["panels"].as_array().unwrap().iter().map(|panel| {
        let query = panel["targets"][0]["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
        json!({"record": format!("panel:{}", panel["id"]), "expr": query})
    });
    let rules = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &rules,
        json!({"groups": [{"name": "dashboard", "rules": Value::from_iter(queries)}]}).to_string(),
    )
    .unwrap();
    succeed(
        Command::new("promtool")
            .args(["check", "rules", &format!("{FILES}/alerts.yaml")])
            .arg(rules.path()),
    );
    succeed(Command::new("promtool").args([
        "test",
        "rules",
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/alerts.yaml"),
    ]));
}

/// Checks the metrics of the second node, where `db` runs and has denied 4 packets by `only-sql`.
pub fn check_agent(lab: &Lab, web: &Pod, db: &Pod) {
    let rule = json!({"name": "a \"quoted\" \\ name", "ports": [{"protocol": "UDP", "port": 81}]});
    lab.api.apply(own("DenyPolicy", "shop/trial", json!({"mode": "Audit", "ingress": [rule]})));
    run(lab, "admin", "wait denypolicies -n shop --timeout 120").exits(0);
    send(web, db, 81, 1);
    // The meter lets only a part of these into the log.
    for _ in 0..10 {
        send(web, db, 80, 50);
        thread::sleep(Duration::from_millis(10));
    }
    let denied = r#"denied_packets_total{namespace="shop",kind="NetworkPolicy",policy="only-sql",direction="ingress",rule="isolation"}"#;
    until("the metric is the rule's counter", || {
        let stats = run(lab, "admin", "stats -n shop --node node-2 -o json").json();
        let mut policies = stats["policies"].as_array().unwrap().iter();
        let policy = policies.find(|entry| entry["policy"]["name"] == "only-sql").unwrap();
        let isolation = &policy["rules"].as_array().unwrap().last().unwrap()["packets"];
        isolation.as_u64() > Some(300) && *isolation == metric(lab, 1, denied)
    });

    // Prometheus asks from another host, with the agents' certificate.
    let folder = lab.api.directory();
    let secret = lab.api.kubectl("get secret tenantflow-agent -n tenantflow-system -o json", "");
    let secret: k8s_openapi::api::core::v1::Secret = serde_json::from_str(&secret).unwrap();
    for (key, pem) in secret.data.unwrap() {
        std::fs::write(folder.join(key), pem.0).unwrap();
    }
    let scrape = |certificate: &str| {
        let client = format!("openssl s_client -quiet {certificate} -connect 192.168.77.2:9748");
        lab.api.netns.sh(&format!(
            "cd {}; printf 'GET /metrics HTTP/1.0\\r\\n\\r\\n' | {client} || true",
            folder.display()
        ))
    };
    assert_eq!([scrape(""), scrape("-cert other.crt -key other.key")], ["", ""]);
    let response = scrape("-cert tls.crt -key tls.key");
    let page = response.split_once("\r\n\r\n").unwrap().1;
    assert!(
        page.contains(r#"audited_packets_total{namespace="shop",kind="DenyPolicy",policy="trial""#),
        "{page}"
    );
    std::fs::write(folder.join("metrics"), page).unwrap();
    lab.api.netns.sh(&format!("promtool check metrics < {}/metrics", folder.display()));

    let queries = file("alerts.yaml") + &file("dashboard.json");
    let words = queries.split(|letter: char| !letter.is_ascii_lowercase() && letter != '_');
    // The controller has that one, and its test on OVN reads it.
    for name in words.filter(|&word| word.starts_with("tenantflow_") && word != "tenantflow_leader")
    {
        assert!(page.lines().any(|line| line.split([' ', '{']).next() == Some(name)), "{name}");
    }

    lab.api.kubectl("delete networkpolicy only-sql -n shop", "");
    until("the series goes with its rule", || {
        !lab.nodes[1].page("/metrics").1.contains("only-sql")
    });
}
