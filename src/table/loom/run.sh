#!/bin/bash
# run.sh models [ARGS]  runs the loom models; ARGS go to the test harness.
# run.sh faults         breaks a copy of the source in each way in faults.txt, and expects a failure.
set -euo pipefail
cd "$(dirname "$0")/../../.."
mode=$1
shift
copy=target/loom/$mode

# The copy's manifest leaves out the benchmarks' peers, which would take minutes to build.
copy_source() {
    rm -rf "$copy/src"
    mkdir -p "$copy"
    cp -a src build.rs Cargo.lock "$copy"
    sed -E '/^\[(dev-dependencies|\[bench\]|\[example\])\]/,/^$/d' Cargo.toml > "$copy/Cargo.toml"
    printf '\n[workspace]\n' >> "$copy/Cargo.toml"
    # A name of its own keeps cargo from taking one copy's build for the other's.
    sed -i "0,/^name = .*/s//name = \"spile-$mode\"/" "$copy/Cargo.toml"
}

run_models() {
    RUSTFLAGS='--cfg loom -A warnings' CARGO_PROFILE_DEV_OPT_LEVEL=1 CARGO_PROFILE_DEV_DEBUG=false \
        cargo test --quiet --manifest-path "$copy/Cargo.toml" --target-dir target/loom/build \
        --config 'profile.dev.package."*".opt-level=3' \
        --config 'profile.dev.package."*".debug-assertions=false' \
        --no-default-features --lib "$@"
}

# Calls its argument with each fault's number and five lines.
each_fault() {
    local lines index
    mapfile -t lines < <(grep -vE '^(#|$)' src/table/loom/faults.txt)
    for ((index = 0; index < ${#lines[@]}; index += 5)); do
        "$1" $((index / 5)) "${lines[@]:index:5}"
    done
}

# All the faults go into one build, each behind a switch.
plant() {
    local number=$1 file=$copy/$4 place=${5/@/} old=${5#*@} new=$6 text
    if [ "$(grep -oF -- "$place" "$4" | wc -l)" != 1 ]; then
        echo "faults.txt: $4 does not have exactly one \`$place\`" >&2
        exit 1
    fi
    text=$(<"$file")
    printf '%s\n' "${text/"$place"/"${place%"$old"}(if crate::is_broken($number) { $new } else { $old })"}" > "$file"
}

expect_failure() {
    local log=$copy/fault-$1.log
    # Loom may abort while it unwinds, so the panic is the evidence and not the harness's summary.
    if SPILE_FAULT=$1 run_models -- --exact "table::loom::$3" --nocapture &> "$log" ||
        ! grep -q 'panicked at' "$log"; then
        echo "NOT caught by $3: $2 (see $log)"
        status=1
    else
        echo "caught by $3: $2"
    fi
}

copy_source
case $mode in
models)
    run_models -- "${@:-table::loom::}"
    ;;
faults)
    each_fault plant
    cat >> "$copy/src/lib.rs" <<'RUST'
fn is_broken(number: usize) -> bool {
    static FAULT: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::env::var("SPILE_FAULT").unwrap().parse().unwrap());
    *FAULT == number
}
RUST
    run_models --no-run
    ulimit -c 0
    status=0
    each_fault expect_failure
    exit $status
    ;;
*)
    echo "usage: run.sh models [ARGS] | run.sh faults" >&2
    exit 2
    ;;
esac
