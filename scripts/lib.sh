# shellcheck shell=bash
# Sourced by the scripts here. All that it prints goes to standard error.

fail() {
  echo "$*" >&2
  exit 2
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Finds cargo, also where rustup has just put it.
need_cargo() {
  command -v cargo >/dev/null || PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
  command -v cargo >/dev/null || fail "cargo is not on PATH. Install Rust: https://rustup.rs"
}

missing=()

# need PROGRAM PACKAGE...: notes the Debian packages, unless the program is there.
need() {
  PATH=$PATH:/usr/sbin command -v "$1" >/dev/null || missing+=("${@:2}")
}

# need_package PACKAGE: notes it on a Debian system that lacks it.
need_package() {
  command -v dpkg-query >/dev/null || return 0
  [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null) =~ (^|$'\n')installed ]] ||
    missing+=("$1")
}

need_linker() {
  need cc gcc
  need_package libc6-dev
}

# Says which packages were noted, then installs them.
install_missing() {
  ((${#missing[@]})) || return 0
  echo "These Debian packages are missing: ${missing[*]}" >&2
  command -v apt-get >/dev/null || fail "There is no apt-get here. Install their equivalents."
  ((EUID == 0)) || command -v sudo >/dev/null || fail "There is no sudo here. Install them as root."
  echo "Installing them with apt-get. Any services in them may start at the next boot." >&2
  (
    # Packages ask this program whether to start their services. One that exists is the owner's.
    policy=/usr/sbin/policy-rc.d
    if [[ ! -e $policy && ! -L $policy ]]; then
      trap 'as_root rm -f "$policy"' EXIT
      printf '#!/bin/sh\nexit 101\n' | as_root tee "$policy" >/dev/null
      as_root chmod +x "$policy"
    fi
    as_root apt-get -qq update </dev/null
    as_root env DEBIAN_FRONTEND=noninteractive \
      apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends "${missing[@]}" </dev/null
  ) >&2
  missing=()
}

# The feature `k8s-openapi` leaves the Kubernetes version to the final binary, which a test is not.
pick_kubernetes_version() {
  export K8S_OPENAPI_ENABLED_VERSION=${K8S_OPENAPI_ENABLED_VERSION:-1.33}
}
