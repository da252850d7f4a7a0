//! The commands in the manual.

use std::path::Path;

use super::bridge::Host;
use super::*;

const PAGE: &str = include_str!("../../../../docs/reference/cli.md");

pub fn blocks(language: &str) -> Vec<&'static str> {
    blocks_of(PAGE, language)
}

fn blocks_of(page: &'static str, language: &str) -> Vec<&'static str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)).collect()
}

/// Whether `text` is `pattern`, in which `...` stands for anything.
pub fn matches(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once("...") else { return pattern == text };
    let Some(text) = text.strip_prefix(first) else { return false };
    (0..=text.len()).filter_map(|at| text.get(at..)).any(|tail| matches(rest, tail))
}

#[test]
fn each_command_prints_what_the_page_shows() {
    let folder = Path::new(BINARY).parent().unwrap().display();
    let path = format!("{folder}:{}", std::env::var("PATH").unwrap());
    let pages = [
        (PAGE, "two-tenants"),
        (include_str!("../../../../docs/guides/provider-networks.md"), "provider-network"),
        (include_str!("../../../../docs/guides/delegation.md"), "delegation"),
        (include_str!("../../../../docs/guides/analysis.md"), "repository"),
    ];
    let sessions = Vec::from_iter(pages.into_iter().flat_map(|(page, example)| {
        blocks_of(page, "console")
            .into_iter()
            .map(move |it| (it, format!("{EXAMPLE}/../{example}")))
    }));
    assert!(sessions.len() >= 12);
    let host = Host::new();
    for (session, example) in sessions {
        let mut steps = session.split("\n$ ").skip(1).peekable();
        while let Some(step) = steps.next() {
            let (line, shown) = step.split_once('\n').unwrap();
            let status = steps.next_if(|next| next.starts_with("echo $?\n"));
            let status = status.map_or(0, |step| step.lines().nth(1).unwrap().parse().unwrap());
            let mut shell = Command::new("sh");
            shell.args(["-c", &format!("{line} 2>&1")]).env("PATH", &path).current_dir(&example);
            shell.env("OVS_RUNDIR", host.switch.directory());
            let run = Run::from(shell.output().unwrap()).exits(status);
            let printed = Vec::from_iter(run.out.trim_end().lines().map(str::trim_end)).join("\n");
            assert!(matches(shown.trim_end(), &printed), "$ {line}\n{printed:.3000}");
        }
    }
}

#[test]
fn the_ports_file_on_the_page_is_good() {
    let run = feed("compile -f manifests --node node-1 --ports -", blocks("json")[0]);
    run.exits(0).prints("# port 20: Pod shop/web, 0a:58:ac:10:00:05, network \"storage\"");
}

#[test]
fn the_page_has_every_flag() {
    for command in [
        "compile", "explain", "test", "check", "allocate", "routes", "envoy", "verify", "diff",
        "graph", "stream", "apply", "stats", "log",
    ] {
        let help = run(&format!("{command} --help")).succeeds().out;
        let flags =
            help.lines().filter_map(|line| line.split([' ', ',', '[']).find(|w| !w.is_empty()));
        for flag in flags.filter(|word| word.starts_with('-') && *word != "-h") {
            assert!(PAGE.contains(&format!("| `{flag}")), "{command} {flag}");
        }
    }
}

#[test]
fn the_manifests_on_the_page_about_delegation_are_those_that_it_runs() {
    let files = ["deny", "budget", "suspension", "target"]
        .map(|it| format!("\n{}", example(&format!("../delegation/{it}.yaml"))));
    assert_eq!(blocks_of(include_str!("../../../../docs/guides/delegation.md"), "yaml"), files);
}

fn keys(value: &Value) -> Vec<&String> {
    match value {
        Value::Array(items) => items.iter().flat_map(keys).collect(),
        Value::Object(fields) => fields.keys().chain(fields.values().flat_map(keys)).collect(),
        _ => Vec::new(),
    }
}

#[test]
fn the_page_has_every_field_of_the_json() {
    let (section, host) = (PAGE.split_once("\n## JSON\n").unwrap().1, Host::new());
    let bridge = "-f manifests --node node-1 --bridge br0";
    for line in [
        "explain -f manifests billing/api shop/db tcp/5432 --path /".to_owned(),
        "explain -f manifests 0x7466000000000001".to_owned(),
        "explain -f ../provider-network/manifests shop/db 198.51.100.2 tcp/443".to_owned(),
        "test -f manifests two-tenants.expect".to_owned(),
        "check -f ../delegation --now 2026-01-01T00:00:00Z".to_owned(),
        "check -f ../provider-network/manifests --standard scs-0126".to_owned(),
        "routes -f ../provider-network/manifests".to_owned(),
        "graph -f manifests".to_owned(),
        "diff -f ../repository/base --old ../repository/before.yaml --new ../repository/after.yaml"
            .to_owned(),
        format!("apply {bridge} --uplink p1 --host-port p2 --dry-run"),
        format!("apply {bridge} --uplink p1 --host-port p2"),
        format!("stats {bridge}"),
        format!("verify {bridge}"),
        format!("verify {bridge} -f ../recipes/default-deny.yaml"),
    ] {
        for key in keys(&host.run(&format!("{line} -o json")).json()) {
            assert!(section.contains(&format!("`{key}`")), "{line}: {key}");
        }
    }
}
