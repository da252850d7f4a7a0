//! Kustomize changes what its input says, so reading that input as it is would give wrong verdicts in
//! silence. This module decides whether a folder's files are what Kustomize would make of them. They
//! are if each kustomization only lists resources, and lists exactly the files that have objects.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use tenantflow_manifest::decode::{Context, Field, ItemType};
use tenantflow_manifest::parse::{Builder, ParseError, Sink, yaml};
use tenantflow_manifest::tree::{Id, Tree};
use tenantflow_manifest::{Input, files, limits};

use crate::{Code, Diagnostic, Severity};

/// The names under which Kustomize looks for a folder's settings.
const NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// The fields that change nothing that policy reads.
const HARMLESS: [&str; 9] = [
    "apiVersion",
    "kind",
    "metadata",
    "images",
    "configMapGenerator",
    "secretGenerator",
    "generatorOptions",
    "sortOptions",
    "buildMetadata",
];

/// What one folder's kustomization does.
#[derive(Default)]
struct Kustomization {
    file: PathBuf,
    /// The resources, as they are written.
    resources: Vec<String>,
    /// The first thing that it does besides listing them.
    effect: Option<String>,
    /// Flux has a kind of the same name, which people keep in a file of that name.
    is_foreign: bool,
}

impl Kustomization {
    fn of(folder: &Path) -> Option<Self> {
        let file = NAMES.iter().map(|name| folder.join(name)).find(|file| file.is_file())?;
        // A file that cannot be loaded is reported when it is read as a manifest.
        let bytes = files::load_file(&file, limits::INPUT_BYTES).ok()?;
        let input = Input::new("", 1, &bytes);
        let mut found = Self { file, ..Self::default() };
        yaml::parse(&input.text, &mut Builder::streaming(&mut found));
        (!found.is_foreign).then_some(found)
    }

    /// Each resource, with its real path if it has one.
    fn listed(&self) -> impl Iterator<Item = (&String, Option<PathBuf>)> {
        self.resources
            .iter()
            .map(|name| (name, fs::canonicalize(self.file.with_file_name(name)).ok()))
    }

    fn error(&self, cause: &str) -> Diagnostic {
        let message = format!(
            "{} {cause}, so the files are not what reaches the cluster",
            self.file.display()
        );
        let folder = self.file.parent().filter(|folder| *folder != Path::new(""));
        let folder = folder.unwrap_or(Path::new(".")).display();
        let help = format!("give -k {folder}, or the output of `kubectl kustomize {folder}`");
        Diagnostic::error(Code::NotRendered, message).with_help(help)
    }

    /// The error if it changes its resources, or lists one that `is_read` rejects.
    fn check(&self, is_read: impl Fn(&Path) -> bool) -> Option<Diagnostic> {
        let unread = || {
            let (name, _) =
                self.listed().find(|(_, path)| !path.as_deref().is_some_and(&is_read))?;
            Some(format!("lists {name:?}, which is not read with it"))
        };
        self.effect.clone().or_else(unread).map(|cause| self.error(&cause))
    }
}

impl Sink for Kustomization {
    fn open_list(&mut self, _: ItemType) -> usize {
        0
    }

    fn close_list(&mut self, _: usize, _: ItemType) {}

    fn manifest(&mut self, tree: &Tree<'_>, id: Id, _: Option<usize>) {
        let context = Context::new(tree, id, None);
        let root = context.root();
        let version = root.child("apiVersion").and_then(Field::peek);
        self.is_foreign |=
            version.is_some_and(|version| !version.starts_with("kustomize.config.k8s.io/"));
        for entry in root.children() {
            let is_empty = entry.is_null()
                || (entry.is_list() || entry.is_mapping()) && entry.children().next().is_none();
            if matches!(entry.key(), "resources" | "bases") {
                self.resources.extend(entry.children().filter_map(Field::peek).map(str::to_owned));
            } else if !is_empty && !HARMLESS.contains(&entry.key()) {
                self.effect.get_or_insert_with(|| format!("sets {:?}", entry.key()));
            }
        }
    }

    fn abort(&mut self, _: ParseError) {
        self.effect = Some("is not valid YAML".to_owned());
    }

    fn resume(&mut self) {}
}

/// The diagnostic for a path that the user named, if it is a kustomization, or if one above it changes it.
/// The latter is a warning, because a base may also be deployed as it is.
pub(super) fn check_named(path: &Path) -> Option<Diagnostic> {
    if NAMES.iter().any(|name| path.ends_with(name)) {
        return Kustomization::of(path.parent()?)?.check(|_| false);
    }
    let real = fs::canonicalize(path).ok()?;
    real.ancestors().skip(1).filter_map(Kustomization::of).find_map(|above| {
        let mut listed = above.listed().filter_map(|(_, listed)| listed);
        listed.find(|listed| listed.starts_with(&real) || real.starts_with(listed))?;
        Some(Diagnostic { severity: Severity::Warning, ..above.error(above.effect.as_ref()?) })
    })
}

/// The kustomizations at and below a folder that is being read.
pub(super) struct Kustomizations {
    by_folder: BTreeMap<PathBuf, Kustomization>,
    /// The real paths of all that they list.
    listed: BTreeSet<PathBuf>,
    /// The folders that are refused whole.
    refused: Vec<PathBuf>,
}

impl Kustomizations {
    /// Finds those of the `files` under `root`, and reports each that is refused.
    pub fn new(root: &Path, files: &[PathBuf], diagnostics: &mut Vec<Diagnostic>) -> Self {
        let folders = files.iter().flat_map(|file| file.ancestors().skip(1));
        let folders = BTreeSet::from_iter(folders.filter(|folder| folder.starts_with(root)));
        let with_own = folders
            .iter()
            .filter_map(|&folder| Some((folder.to_owned(), Kustomization::of(folder)?)));
        let by_folder = BTreeMap::from_iter(with_own);
        let listed = by_folder
            .values()
            .flat_map(Kustomization::listed)
            .filter_map(|(_, path)| path)
            .collect();
        let mut refused = Vec::<PathBuf>::new();
        let paths =
            files.iter().map(PathBuf::as_path).chain(folders).filter(|_| !by_folder.is_empty());
        let read = BTreeSet::from_iter(paths.filter_map(|path| fs::canonicalize(path).ok()));
        // An outer folder comes first, and building it builds those inside.
        for (folder, kustomization) in &by_folder {
            if !refused.iter().any(|outer| folder.starts_with(outer))
                && let Some(error) = kustomization.check(|path| read.contains(path))
            {
                diagnostics.push(error);
                refused.push(folder.clone());
            }
        }
        Self { by_folder, listed, refused }
    }

    pub fn refuses(&self, file: &Path) -> bool {
        self.refused.iter().any(|folder| file.starts_with(folder))
    }

    /// The error that `file` is if it has objects, because a kustomization above it leaves it out.
    pub fn omission(&self, file: &Path) -> Option<Diagnostic> {
        let mut part = file;
        for folder in file.ancestors().skip(1) {
            let Some(kustomization) = self.by_folder.get(folder) else { continue };
            if !fs::canonicalize(part).is_ok_and(|real| self.listed.contains(&real)) {
                return Some(kustomization.error(&format!("does not list {}", part.display())));
            }
            part = folder;
        }
        None
    }
}
