//! These tests run `graph`, and give its DOT to Graphviz and its page to Chromium. The ones that
//! need the browser are ignored by default. The page's data and its escaping are also checked
//! without one.

use tenantflow_testkit::lab::Netns;
use tenantflow_testkit::workload::{Shape, Workload};

use super::*;

const HOSTILE: &str = r#"</script><img src=x onerror=document.title=1>"]; a -> b \ &lt;"#;

fn hostile() -> String {
    let mut pod = pod(HOSTILE, "node-1", &["10.0.0.9"]);
    pod["metadata"]["labels"] = json!({});
    lines([
        pod,
        policy(HOSTILE, json!({"podSelector": {}, "ingress": [{"ports": [{"port": 80}]}]})),
    ])
}

/// What `script` returns once the page has loaded. It has `type(id, text)` and `click(row, column)`,
/// which act as a user does and give the text that then shows.
fn in_browser(page: &str, script: &str) -> Value {
    let driver = format!(
        r#"<script>
        const type = (id, text) => (input(id).value = text, input(id).dispatchEvent(new Event("input")), element("status").textContent);
        const click = (row, column) => {{
          const box = canvas.getBoundingClientRect(), at = (place) => shown.margin + (place + 0.5) * shown.size;
          document.elementFromPoint(box.left + at(column), box.top + at(row))
            .dispatchEvent(new MouseEvent("click", {{clientX: box.left + at(column), clientY: box.top + at(row)}}));
          return element("detail").innerText;
        }};
        document.body.dataset.result = encodeURIComponent(JSON.stringify((() => {{ {script} }})()));
        </script></body>"#
    );
    let scratch = Scratch::new();
    let mut chromium = Command::new("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
        "--window-size=1400,900",
        "--dump-dom",
    ]);
    // A network namespace needs root, if only of a user namespace, and Chromium's sandbox refuses that.
    chromium.arg("--no-sandbox").arg(format!("--user-data-dir={}", scratch.0.path().display()));
    chromium.arg(format!("file://{}", scratch.file("page.html", page.replace("</body>", &driver))));
    let dom = Run::from(
        Netns::default().enter(|| chromium.output()).expect("scripts/test --all installs chromium"),
    );
    let result = dom
        .out
        .split("<body data-result=\"")
        .nth(1)
        .and_then(|rest| rest.split('"').next())
        .unwrap_or_else(|| panic!("{}", dom.err));
    let mut parts = result.split('%');
    let first = parts.next().unwrap().bytes();
    let rest = parts.flat_map(|escape| {
        [u8::from_str_radix(&escape[..2], 16).unwrap()].into_iter().chain(escape[2..].bytes())
    });
    serde_json::from_slice(&Vec::from_iter(first.chain(rest))).unwrap()
}

#[test]
fn graphviz_reads_the_dot_and_names_stay_text() {
    let scratch = Scratch::new();
    let dot = scratch
        .file("graph.dot", feed("graph -f - --by workload --format dot", hostile()).exits(0).out);
    let svg = Run::from(Command::new("dot").args(["-Tsvg", &dot]).output().unwrap()).succeeds().out;
    assert_eq!(
        [r#"class="node""#, r#"class="edge""#].map(|class| svg.matches(class).count()),
        [2, 2]
    );
    assert!(svg.contains("&amp;lt;</text>") && svg.contains(">tcp/80<"), "{svg}");
    run("graph -f manifests --by tenant")
        .succeeds()
        .prints("tenant=red")
        .prints("label = \"udp/53\"");
}

/// The data that a page embeds, up to where a browser takes its script element to end.
fn embedded_data(page: &str) -> Value {
    let (_, rest) = page.split_once(r#"<script id="data" type="application/json">"#).unwrap();
    serde_json::from_str(rest.split_once("</script").unwrap().0).unwrap()
}

#[test]
fn the_page_holds_its_rules_and_loads_nothing_else() {
    let page = run("graph -f manifests --by workload --format html").succeeds().out;
    assert!(!["http:", "https:", "src=", "url("].iter().any(|link| page.contains(link)));
    let data = embedded_data(&page).to_string();
    for text in ["shop/web", "NetworkPolicy shop/db, ingress rule 0", "manifests/policy.yaml:41"] {
        assert!(data.contains(text), "no {text:?} in {data}");
    }
}

#[test]
fn no_name_ends_the_pages_data_early() {
    let page = feed("graph -f - --by workload --format html", hostile()).exits(0).out;
    assert!(!page.contains("<img"));
    assert!(embedded_data(&page).to_string().contains("</script><img src=x"));
}

#[test]
#[ignore = "needs Chromium; scripts/test --all runs it"]
fn the_page_filters_and_explains_a_cell() {
    let page = run("graph -f manifests --by workload --format html").succeeds().out;

    let script = r#"return [type("clients", "tenant=red"), type("servers", "shop/db"), click(2, 0),
        type("port", "22"), type("port", "tcp/5432"), type("clients", "blog"), click(0, 0)];"#;
    let texts = in_browser(&page, script);
    for (at, wanted) in [
        (0, "3 clients, 7 servers"),
        (2, "shop/web → shop/db"),
        (2, "Allowed: tcp/5432\n"),
        (
            2,
            "NetworkPolicy shop/db, ingress rule 0\nNamespace tier, namespace shop, manifests/policy.yaml:41",
        ),
        (2, "Denied: tcp/0-5431, tcp/5433-65535, udp, sctp, portless"),
        (3, "0 cells open"),
        (4, "1 cells open"),
        (6, "TenantDefinition default, egress other tenants"),
    ] {
        assert!(texts[at].as_str().unwrap().contains(wanted), "no {wanted:?} in {texts:#}");
    }
}

#[test]
#[ignore = "needs Chromium; scripts/test --all runs it"]
fn names_stay_text_in_the_page() {
    let page = feed("graph -f - --by workload --format html", hostile()).exits(0).out;
    let found = in_browser(&page, "return [click(1, 0), document.images.length, document.title];");
    assert_eq!(found[0].as_str().unwrap().matches("</script><img src=x").count(), 3, "{found}");
    assert_eq!((&found[1], &found[2]), (&json!(0), &json!("Who can reach whom")));
}

#[test]
#[ignore = "needs Chromium; scripts/test --all runs it"]
fn the_pages_own_walk_of_the_rules_agrees_with_each_cell() {
    let script = "const count = data.ends.length, wrong = [];
        cells.forEach((cell, at) => {
          const { list } = verdicts(Math.floor(at / count), at % count);
          const open = list.filter((verdict) => verdict.allowed).map((verdict) => verdict.services).reduce(or, []);
          if (`${open}` !== `${data.services[data.kinds[cell]?.[0]] ?? []}`) wrong.push(at);
        });
        return [wrong, cells.length > 30];";
    let generated = (0..3).map(tenantflow_testkit::generate::cluster);
    for cluster in
        generated.chain([Workload { pods: 300, ..Workload::new(Shape::Mixed) }.cluster()])
    {
        let page =
            feed("graph -f - --keep-going --format html", serde_json::to_vec(&cluster).unwrap())
                .exits(0)
                .out;
        assert_eq!(in_browser(&page, script), json!([[], true]));
    }
}
