# shellcheck shell=sh
# detached MARK COMMAND... runs a command with both of its outputs on ours, and returns its status.
#
# sshd keeps a session open while any process holds its output, and ending the session would break that process's pipe.
# So the command gets a pipe of its own, in which MARK follows its last line. What it has left running is heard for a
# second more, and after that its output is discarded.
detached() {
    detached_mark=$1
    shift
    { detached_status=$({ detached_run "$@" | detached_relay >&3; } 4>&1); } 3>&1
    return "${detached_status:-129}"
}

detached_run() {
    if "$@" 2>&1 3>&- 4>&-; then echo 0 >&4; else echo $? >&4; fi
    echo "$detached_mark"
}

detached_relay() {
    exec 3<&0 4>&-
    while IFS= read -r detached_line; do
        case $detached_line in *"$detached_mark")
            printf %s "${detached_line%"$detached_mark"}"
            break
            ;;
        esac
        printf '%s\n' "$detached_line"
    done
    if timeout 1 cat 2>/dev/null; then return; fi
    exec >/dev/null 2>&1
    nohup cat <&3 &
}
