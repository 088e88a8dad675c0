# shellcheck shell=sh
# Runs a program where it can reach no network and sees the files that it is about to get.
# The caller sets the variables, and writes each staged file to $work/staged/N and its path to $work/paths.
: "${work:?}" "${unit:?}" "${program:?}" "${sha256?}" "${image?}" "${ctr?}"
: "${runs_on?}" "${stops_on?}" "${fails_on?}" "${patience:?}" "${waived:?}"

if [ -n "$sha256" ] && ! holds "$program" "$sha256"; then
    echo verdict=undelivered
    exit
fi

cat >"$work/enter" <<'END'
set -e
work=$1 image=$2 ctr=$3 program=$4
shift 4
ip link set lo up
ip route add local 0.0.0.0/0 dev lo
# New files come first, since an overlay would hide what is mounted beneath it.
number=0
while IFS= read -r path; do
    number=$((number + 1))
    [ ! -f "$path" ] || continue
    above=${path%/*}
    until [ -d "$above/" ]; do above=${above%/*}; done
    if ! grep -qxF -- "$above" "$work/overlaid"; then
        mkdir "$work/lower$number" "$work/upper$number" "$work/work$number"
        mount --bind "$above" "$work/lower$number"
        mount -t overlay overlay -o "lowerdir=$work/lower$number,upperdir=$work/upper$number,workdir=$work/work$number" "$above"
        printf '%s\n' "$above" >>"$work/overlaid"
    fi
    mkdir -p -- "${path%/*}"
    printf '%s\n' "${path%/*}" >>"$work/overlaid"
    : >"$path"
done <"$work/paths"
number=0
while IFS= read -r path; do
    number=$((number + 1))
    mount --bind "$work/staged/$number" "$path"
done <"$work/paths"
while IFS= read -r path; do
    if [ -d "$path" ]; then mount -t tmpfs -o mode=0700 tmpfs "$path"; fi
done <"$work/scratch"
if [ -n "$image" ]; then
    mkdir "$work/image"
    "$ctr" -n k8s.io images mount "$image" "$work/image" >/dev/null
    program=$work/image$program
fi
: >"$work/entered"
exec "$program" "$@"
END
: >"$work/overlaid"

says() {
    [ -n "$1" ] && grep -Eq -- "$1" "$work/log"
}

: >"$work/log"
timeout -k 1 $((patience + 60)) unshare --mount --net sh "$work/enter" "$work" "$image" "$ctr" "$program" "$@" \
    >"$work/log" 2>&1 </dev/null &
pid=$!
ticks=$((patience * 10))
while [ "$ticks" -gt 0 ] && kill -0 "$pid" 2>/dev/null; do
    # It may yet stumble over a file that it reads a moment later.
    if [ "$ticks" -gt 10 ] && says "$runs_on"; then ticks=10; fi
    ticks=$((ticks - 1))
    sleep 0.1
done
status=0
if kill "$pid" 2>/dev/null; then wait "$pid" 2>/dev/null || :; else wait "$pid" || status=$?; fi
[ -z "$image" ] || "$ctr" -n k8s.io images unmount --rm "$work/image" >/dev/null 2>&1 || :

if says "$fails_on"; then
    echo verdict=refused
    grep -E -- "$fails_on" "$work/log" | tail -n 3
elif [ ! -e "$work/entered" ]; then
    echo verdict=untried
    tail -n 3 "$work/log"
elif [ "$status" != 0 ] && ! says "$stops_on"; then
    echo verdict=refused
    # A program that rejects a flag prints its whole usage too, indented.
    grep -v '^[[:space:]]' "$work/log" >"$work/said" || :
    { grep -E '^(E|F)[0-9]|[Ee]rror|fatal|panic|not defined|invalid' "$work/said" || cat "$work/said"; } | tail -n 1
    if says 'unknown flag|flag provided but not defined'; then
        [ -n "$image" ] || timeout 10 unshare --net "$program" --help >>"$work/log" 2>&1 </dev/null || :
        echo "flags=$(sed -En 's/^[[:space:]]+(-[a-zA-Z], )?--([a-z][-a-z0-9]*).*/\2/p' "$work/log" | sort -u | tr '\n' ' ')"
    fi
else
    echo verdict=passed
    exit
fi

# The unit's next start, as after a reboot, must not meet a program that it fails with. The old one is still open.
running=/proc/$(systemctl show --property MainPID --value -- "$unit")/exe
if [ -n "$sha256" ] && [ "$waived" = false ] && [ "$(readlink "$running")" = "$(readlink -f -- "$program") (deleted)" ]; then
    old=$(sha256sum <"$running")
    access=$(stat -L -c '%a +%u +%g' "$running")
    # shellcheck disable=SC2086 # The mode, owner and group are three words.
    (put "$program" "${old%% *}" $access <"$running")
fi
