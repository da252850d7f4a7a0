//! These tests check how diagnostics look. A snippet must underline the right text, and no input
//! may send control characters to the terminal.

use super::*;

/// The text that the first snippet underlines.
fn underlined(run: &Run) -> String {
    let lines: Vec<&str> = run.err.lines().collect();
    let marks = lines.iter().position(|line| line.contains('^')).expect("no snippet");
    let pairs = lines[marks - 1].chars().zip(lines[marks].chars());
    pairs.filter(|&(_, mark)| mark == '^').map(|(character, _)| character).collect()
}

#[test]
fn a_snippet_comes_from_a_file_in_any_encoding() {
    let text =
        example("manifests/policy.yaml").replace("[tenant]", "[tenant] # é\r\n  mode: Audti");
    let utf16: Vec<u8> =
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let scratch = Scratch::new();
    for bytes in [text.as_bytes(), &utf16] {
        let path = scratch.file("policy.yaml", "");
        fs::write(&path, bytes).unwrap();
        let run = run(&format!("check -f {path}")).refuses(&format!("[{path}:8:9]"));
        assert_eq!(underlined(&run), "Audti");
    }
}

#[test]
fn a_long_line_is_shown_in_a_window() {
    let mut items = Vec::from_iter((0..2000).map(|number| pod(&format!("p{number}"), "nœud", &[])));
    items[1000] = pod("bad", "nœud", &["10.0.0.256"]);
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
    let run = feed("check -f -", &list).refuses("Pod shop/bad: status.podIPs[0].ip");
    assert_eq!(underlined(&run), "\"10.0.0.256\"");
    assert!(run.err.lines().all(|line| line.len() < 160), "{:.1000}", run.err);
    let column = list[..list.find("\"10.0.0.256").unwrap()].chars().count() + 1;
    run.reports(&format!("[<stdin>:1:{column}]"));
}

#[test]
fn thousands_of_errors_are_all_listed_and_few_have_snippets() {
    let pods = lines((0..3000).map(|number| pod(&format!("p{number}"), "n1", &["bad"])));
    let run = feed("check -f manifests -f -", pods).refuses("3000 errors");
    assert_eq!(run.err.matches("is not an IP address").count(), 3000);
    assert_eq!(run.err.matches(",-[<stdin>").count(), 20);
    run.reports("error[invalid-value]: <stdin>:3000:");
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let scratch = Scratch::new();
    let text =
        example("manifests/policy.yaml").replace("Type: Hard", "Type: Hadr\t# \u{202e}\u{1b}[2J");
    let path = scratch.file("a\u{1b}[2J.yaml", text);
    let run = run(&format!("check -f {path} -f lost\u{7}")).refuses("a\\u{1b}[2J.yaml");
    let run = run.reports("# \\u{202e}\\u{1b}[2J").reports("lost\\u{7}");
    assert!(
        run.err
            .chars()
            .all(|character| character == '\n' || character == ' ' || character.is_ascii_graphic()),
        "{:?}",
        run.err
    );
}

#[test]
fn input_that_is_cut_anywhere_never_panics() {
    let event = json!({"type": "ADDED", "object": pod("é", "node-1", &["10.244.1.9"])});
    for (command, text) in [
        ("compile -f manifests --node node-1 --ports -", example("ports.json").replace("web", "é")),
        ("compile -f manifests --node node-1 --layout -", example("layout.json")),
        ("stream -f manifests --node node-1", format!("{event:#}")),
        ("check -f -", event["object"].to_string()),
    ] {
        for length in (1..text.trim_end().len()).step_by(7) {
            feed(command, &text.as_bytes()[..length]).exits(2).reports("<stdin>:");
        }
    }
}
