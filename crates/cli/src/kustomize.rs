//! `-k` has Kustomize build a folder. Kustomize is a large language, so this runs the user's own
//! copy of it, and the result is what their deployment applies.

use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, Stdio};

use tenantflow::model::{Code, Diagnostic};

/// Each program that can build a folder, with its subcommand.
const BUILDERS: [(&str, &str); 2] = [("kubectl", "kustomize"), ("kustomize", "build")];

/// The manifests that the kustomization in `folder` gives.
pub fn build(folder: &Path) -> Result<Vec<u8>, Box<Diagnostic>> {
    let failed = |cause: &str| {
        Diagnostic::error(Code::NotRendered, format!("cannot build {}: {cause}", folder.display()))
    };
    // The dot keeps the name from passing for a flag or a URL.
    let path = Path::new(".").join(folder);
    for (program, verb) in BUILDERS {
        match Command::new(program).arg(verb).arg(&path).stdin(Stdio::null()).output() {
            Ok(output) if output.status.success() => return Ok(output.stdout),
            Ok(output) => return Err(failed(String::from_utf8_lossy(&output.stderr).trim()).into()),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(failed(&format!("{program}: {error}")).into()),
        }
    }
    Err(failed("neither kubectl nor kustomize is on PATH").with_help("install one of them").into())
}
