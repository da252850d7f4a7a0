//! These tests cover the shell completions and the manual pages. A real bash runs the completions.

use super::*;

#[test]
fn bash_completes_commands_flags_and_values() {
    let script = run("completions bash").succeeds().out;
    for (words, completed) in
        [("ver", "verify"), ("apply --ovn", "--ovn-nb"), ("graph --by t", "tenant")]
    {
        let ask = format!(
            "{script}\nCOMP_WORDS=(tenantflow {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _tenantflow tenantflow ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[*]}}"
        );
        let shell = Run::from(Command::new("bash").args(["-c", &ask]).output().unwrap());
        assert_eq!(shell.out.trim(), completed, "{}", shell.err);
    }
    run("completions csh").refuses("bash");
}

#[test]
fn each_page_that_the_first_refers_to_is_written() {
    let folder = tempfile::tempdir().unwrap();
    let pages = folder.path().join("man1");
    run(&format!("man {}", pages.display())).succeeds();
    let first = run("man").succeeds().out.replace("\\-", "-");
    let named = Vec::from_iter(first.lines().filter_map(|line| line.strip_suffix("(1)")));
    assert!(named.contains(&"tenantflow-verify"), "{first}");
    for name in named {
        let page = std::fs::read_to_string(pages.join(format!("{name}.1"))).unwrap();
        assert!(page.contains(".SH OPTIONS"), "{name}");
    }
    run(&format!("man {}", pages.join("tenantflow.1").display())).refuses("cannot write to");
}
