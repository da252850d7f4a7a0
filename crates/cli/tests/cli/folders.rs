//! These tests give the command folders as people keep them: with Kustomize, Helm charts and the
//! files of other tools.

use super::*;

const APPS: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec: {containers: [{name: db, image: db}]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: live}
spec: {podSelector: {matchExpressions: [{key: stage, operator: Exists}]}}
";

/// A folder with `APPS` and these further files, and its path.
fn folder(files: &[(&str, &str)]) -> (Scratch, String) {
    let scratch = Scratch::new();
    for (name, content) in files.iter().chain(&[("app/apps.yaml", APPS)]) {
        fs::create_dir_all(scratch.0.path().join(name).parent().unwrap()).unwrap();
        scratch.file(name, content);
    }
    let path = scratch.0.path().display().to_string();
    (scratch, path)
}

const OVERLAY: &str = "namespace: shop\nlabels: [{pairs: {stage: live}, includeTemplates: true}]\nresources: [../app]";
const BASE: (&str, &str) = ("app/kustomization.yaml", "resources: [apps.yaml]");

#[test]
fn kustomize_builds_a_folder_and_its_namespace_and_labels_decide() {
    let (_scratch, root) = folder(&[BASE, ("live/kustomization.yaml", OVERLAY)]);
    run(&format!("explain -k {root}/app 192.0.2.7 default/db tcp/22")).exits(0);
    run(&format!("explain -k {root}/live 192.0.2.7 shop/db tcp/22")).exits(1).prints("<kustomize ");
    run(&format!("diff --old {root}/app -n shop --new-kustomize {root}/live"))
        .exits(1)
        .prints("closes (outside) -> shop/db: all");
    run(&format!("check -k {root}")).refuses("unable to find one of 'kustomization.yaml'");
    let without = command(&format!("check -k {root}/live")).env("PATH", &root).output().unwrap();
    Run::from(without).refuses("neither kubectl nor kustomize");
}

#[test]
fn a_folder_that_kustomize_would_change_is_refused_even_with_keep_going() {
    for (name, content, cause) in [
        ("kustomization.yaml", "namespace: shop\nresources: [app]", "sets \"namespace\""),
        ("app/Kustomization", "commonLabels: {stage: live}", "sets \"commonLabels\""),
        ("app/kustomization.yml", "patches: [{path: patch.yaml}]", "sets \"patches\""),
        ("app/kustomization.yaml", "resources: [../../base]", "lists \"../../base\", which"),
        ("app/kustomization.yaml", "resources: [", "is not valid YAML"),
    ] {
        let (_scratch, root) = folder(&[(name, content)]);
        for path in [root.clone(), format!("{root}/{name}")] {
            run(&format!("graph -f manifests -f {path} --keep-going"))
                .refuses(cause)
                .reports("-k ");
        }
    }
}

#[test]
fn a_folder_must_hold_exactly_the_files_that_its_kustomization_lists() {
    let hidden = ("app/.policies/a.yaml", APPS);
    for (files, cause) in [
        (&[("app/kustomization.yaml", "resources: []\npatches: []")][..], "app/apps.yaml, so"),
        (&[BASE, ("kustomization.yaml", "resources: []")], "/app, so"),
        (
            &[("app/kustomization.yaml", "resources: [apps.yaml, .policies/a.yaml]"), hidden],
            "not read",
        ),
    ] {
        let (_scratch, root) = folder(files);
        run(&format!("graph -f {root}")).refuses("error[not-rendered]").reports(cause);
    }
    let (_scratch, root) = folder(&[BASE, ("kustomization.yaml", "resources: [app]")]);
    run(&format!("graph -f {root}")).exits(0);
}

#[test]
fn policy_that_another_tool_would_change_or_add_is_not_passed_over_in_silence() {
    let (_scratch, root) =
        folder(&[("kustomization.yaml", "namespace: a\nresources: [app/apps.yaml]")]);
    run(&format!("graph -f {root}/app")).exits(0).reports("warning[not-rendered]");
    let (_scratch, root) = folder(&[("values.yaml", "extra: [{kind: NetworkPolicy, spec: {}}]")]);
    run(&format!("graph -f {root}")).exits(0).reports("this NetworkPolicy is inside");
    let (_scratch, root) = folder(&[("chart/Chart.yaml", "name: a\ndependencies: [{name: b}]")]);
    run(&format!("graph -f {root}")).refuses("helm template");
}

#[test]
fn helms_templates_are_refused_once_with_the_command_that_renders_them() {
    let template = APPS.replace("name: live", "name: '{{ .Release.Name }}'");
    let (_scratch, root) = folder(&[
        ("chart/Chart.yaml", "apiVersion: v2\nname: shop"),
        ("chart/templates/one.yaml", &template),
        ("chart/templates/two.yaml", "{{- if .Values.on }}"),
    ]);
    for path in [root.clone(), format!("{root}/chart/templates/one.yaml")] {
        let run = run(&format!("graph -f {path} --keep-going"))
            .refuses(&format!("helm template RELEASE {root}/chart"));
        assert_eq!(run.err.matches("error[").count(), 1, "{}", run.err);
    }
}

#[test]
fn files_of_other_tools_are_skipped_in_a_folder_and_refused_by_name() {
    let flux = "apiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\nspec: {path: .}";
    let (_scratch, plain) = folder(&[BASE, ("flux/kustomization.yaml", flux)]);
    let expected = run(&format!("graph -f {plain}")).exits(0).out;
    for file in [
        ("Chart.yaml", "apiVersion: v1\nname: shop\nversion: 1.0.0"),
        ("values.yaml", "bind: 0.0.0.0\ningress: {enabled: true}\nnetworkPolicy: {enabled: true}"),
        ("package.json", r#"{"name": "shop", "dependencies": {"kind-of": "6"}}"#),
        ("tsconfig.json", "{\n  // Strict.\n  \"strict\": true /* yes */ \"lib\": []\n}"),
        ("words.json", r#"["one", 2]"#),
        ("patch.yaml", "- {op: remove, path: /spec/replicas}"),
    ] {
        let (_scratch, root) = folder(&[file]);
        assert_eq!(run(&format!("graph -f {root}")).exits(0).out, expected, "{file:?}");
        run(&format!("graph -f {plain} -f {root}/{}", file.0)).exits(2);
    }
}

#[test]
fn a_file_that_may_be_a_misspelt_policy_is_still_an_error() {
    for content in [
        "apiVersion: networking.k8s.io/v1\nmetadata: {name: a}",
        "apiversion: networking.k8s.io/v1",
        "apiVersion: networking.k8",
        "error: You must be logged in to the server",
        "Kind: NetworkPolicy",
        "knid: NetworkPolicies",
        "spec: {podSelector: {}}",
        "podSelector: {}",
        "a: b: c\nkind: NetworkPolicy",
        "replicas: 2\n---\napiVersion: v1\nkind: Namespace\nmetadata: {name: a}",
        "apiVersion:v1 kind:Pod",
    ] {
        let (_scratch, root) = folder(&[("policy.yaml", content)]);
        run(&format!("graph -f {root}")).refuses("policy.yaml:");
    }
}

#[test]
fn the_namespace_flag_is_only_for_manifests_that_give_none() {
    let (_scratch, root) = folder(&[]);
    let elsewhere = APPS.replace("name: db}\n", "name: db, namespace: blog}\n");
    let expected = "allow shop/db blog/db tcp/80\nallow blog/db shop/db tcp/80";
    let scratch = Scratch::new();
    let file = scratch.file("both.expect", expected);
    feed(&format!("test -n shop -f {root} -f - {file}"), elsewhere).exits(0);
    run(&format!("explain -n shop -f {root} 192.0.2.7 default/db tcp/80")).refuses("unknown-pod");
    run(&format!("check -n Shop -f {root}")).refuses("lower-case");
}
