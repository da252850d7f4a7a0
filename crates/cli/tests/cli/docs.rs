//! Runs the commands that the manual shows, and compares their output with the pages.

use std::path::Path;

use super::bridge::Host;
use super::*;

const PAGE: &str = include_str!("../../../../docs/reference/cli.md");
const README: &str = include_str!("../../../../README.md");
const PROVIDER_NETWORKS: &str = include_str!("../../../../docs/guides/provider-networks.md");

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

/// A command of a `console` block, and what the page says that it does.
struct Step {
    line: &'static str,
    output: &'static str,
    status: i32,
}

/// The page's commands. Each must succeed, unless an `echo $?` after it shows another status.
fn steps(page: &'static str) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for block in blocks_of(page, "console") {
        for text in block.split("\n$ ").skip(1) {
            let (line, output) = text.split_once('\n').unwrap_or((text, ""));
            let output = output.trim_end();
            if line == "echo $?" {
                steps.last_mut().unwrap().status = output.parse().unwrap();
            } else {
                steps.push(Step { line, output, status: 0 });
            }
        }
    }
    assert!(!steps.is_empty(), "no commands in:\n{page:.100}");
    steps
}

impl Step {
    #[track_caller]
    fn check(&self, output: &str, status: Option<i32>) {
        let output = Vec::from_iter(output.trim_end().lines().map(str::trim_end)).join("\n");
        assert!(matches(self.output, &output), "$ {}\n{output:.3000}", self.line);
        assert_eq!(status, Some(self.status), "$ {}", self.line);
    }
}

/// A shell in this folder of the checkout, with the binary on its `PATH`.
fn shell(folder: &str, script: &str) -> Command {
    let binaries = Path::new(BINARY).parent().unwrap().display();
    let path = format!("{binaries}:{}:/usr/sbin", std::env::var("PATH").unwrap());
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("exec 2>&1\n{script}")]).env("PATH", path);
    shell.current_dir(format!("{EXAMPLE}/../../{folder}"));
    shell
}

#[test]
fn each_command_prints_what_the_page_shows() {
    let pages = [
        (README, "."),
        (PAGE, "examples/two-tenants"),
        (include_str!("../../../../docs/reference/policy.md"), "examples/tutorial"),
        (PROVIDER_NETWORKS, "examples/provider-network"),
        (include_str!("../../../../docs/guides/delegation.md"), "examples/delegation"),
        (include_str!("../../../../docs/guides/service-accounts.md"), "examples/delegation"),
        (include_str!("../../../../docs/guides/analysis.md"), "examples/repository"),
    ];
    let host = Host::new();
    for (page, folder) in pages {
        for step in steps(page) {
            // That script would build the binary again.
            let mut shell = shell(folder, &step.line.replace("scripts/run ", "tenantflow "));
            shell.env("OVS_RUNDIR", host.switch.directory());
            let run = Run::from(shell.output().unwrap());
            step.check(&run.out, run.status);
        }
    }
}

/// All commands run in one shell, as a reader's do. They are compared only afterwards, so the last
/// ones stop the switch even if an earlier one is wrong.
#[test]
fn the_tutorial_goes_as_it_says() {
    let steps = steps(include_str!("../../../../docs/tutorial.md"));
    let script = String::from_iter(
        steps.iter().map(|step| format!("{}\nprintf '\\0%s\\0' $?\n", step.line)),
    );
    let temporary = TempDir::new().unwrap();
    let mut shell = shell("examples/tutorial", &script);
    // Until the tutorial sets `OVS_RUNDIR`, no command may find the machine's own switch.
    shell.env("TMPDIR", temporary.path()).env("OVS_RUNDIR", temporary.path());
    let run = Run::from(shell.output().unwrap()).exits(0);

    let mut results = run.out.split('\0');
    for step in steps {
        let output = results.next().unwrap();
        step.check(output, results.next().unwrap().parse().ok());
    }
    assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0, "the tutorial leaves files");
}

#[test]
fn the_readme_shows_the_policy_that_it_compiles() {
    assert_eq!(blocks_of(README, "yaml"), [format!("\n{}", example("../tutorial/tenancy.yaml"))]);
}

#[test]
fn the_packet_walks_through_flows_that_the_compiler_makes() {
    let dump = run("compile -f ../tutorial").exits(0).out;
    let page = include_str!("../../../../docs/reference/pipeline.md");
    let shown = Vec::from_iter(page.lines().filter(|line| line.starts_with("table=")));
    assert!(shown.len() > 15);
    for pattern in shown {
        let mut without_cookies = dump.lines().filter_map(|line| Some(line.split_once(',')?.1));
        assert!(without_cookies.any(|flow| matches(pattern, flow)), "{pattern}");
    }
}

/// A copy of one of the example's objects is an error unless the two agree.
#[test]
fn the_manifests_on_the_page_about_provider_networks_fit_its_example() {
    let manifests = blocks_of(PROVIDER_NETWORKS, "yaml");
    assert!(manifests.len() > 3);
    feed("check -f ../provider-network/manifests -f -", manifests.join("---")).exits(0);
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
        "graph", "stream", "apply", "stats", "log", "wait", "suggest",
    ] {
        let help = run(&format!("{command} --help")).succeeds().out;
        let flags = help
            .lines()
            .filter_map(|line| line.split([' ', ',', '[']).find(|word| !word.is_empty()));
        for flag in flags.filter(|word| word.starts_with('-') && *word != "-h") {
            assert!(PAGE.contains(&format!("| `{flag}")), "{command} {flag}");
        }
    }
}

#[test]
fn the_manifests_on_the_pages_about_delegation_are_those_that_they_run() {
    let files = ["deny", "allow", "audit", "budget", "suspension", "target"]
        .map(|name| format!("\n{}", example(&format!("../delegation/{name}.yaml"))));
    let pages = [
        include_str!("../../../../docs/guides/delegation.md"),
        include_str!("../../../../docs/guides/service-accounts.md"),
    ];
    assert_eq!(pages.map(|page| blocks_of(page, "yaml")).concat(), files);
}

fn keys(value: &Value) -> Vec<&String> {
    match value {
        Value::Array(items) => items.iter().flat_map(keys).collect(),
        Value::Object(fields) => fields.keys().chain(fields.values().flat_map(keys)).collect(),
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) => Vec::new(),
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
