# The released commit. Source it from the top of the checkout.

release=b811a9d

# unpack_release DIRECTORY [PATH]...
unpack_release() {
    if ! git cat-file -e "$release^{commit}" 2>/dev/null; then
        echo "$0: this checkout lacks the commit $release; try git fetch --unshallow" >&2
        return 1
    fi
    rm -rf "$1"
    mkdir -p "$1"
    git archive "$release" "${@:2}" | tar -x -C "$1"
}
