# What the test scripts share. Source it from the top of the checkout.

# need DEBIAN_PACKAGE...
need() {
    local package missing=() sudo=
    if ! command -v apt-get >/dev/null; then
        echo "$0: assuming that you have what Debian calls: $*" >&2
        return
    fi
    for package; do
        [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>&1)" = installed ] || missing+=("$package")
    done
    [ ${#missing[@]} = 0 ] && return
    [ "$(id -u)" = 0 ] || sudo=sudo
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# need_command COMMAND DEBIAN_PACKAGE...
need_command() {
    command -v "$1" >/dev/null || need "${@:2}"
}

# lint_while_building DIRECTORY
#
# From here on Cargo compiles a workspace's own code with Clippy, because `cargo clippy` would go
# through all its dependencies a second time. The wrapper for that is kept in DIRECTORY.
lint_while_building() {
    mkdir -p "$1"
    printf '#!/usr/bin/env bash\nexec clippy-driver "$@" -D warnings\n' >"$1/clippy"
    chmod +x "$1/clippy"
    export RUSTC_WORKSPACE_WRAPPER=$1/clippy
}
