# shellcheck shell=sh

# Prints lines with the addresses that the C library gives for the name $1, or nothing.
#
# A host answers for its own name whether or not anyone else can: through nss-myhostname,
# systemd-resolved, or an installer's 127.0.1.1 in /etc/hosts. Those answers are left out.
addresses_of() {
    found=$(getent ahosts -- "$1") || [ $? = 2 ] || return
    own=$(uname -n | tr '[:upper:]' '[:lower:]')
    label=$(printf %s "${1%%.*}" | tr '[:upper:]' '[:lower:]')
    if [ "$label" = localhost ] || { [ "$label" != "${own%%.*}" ] && [ "${found%% *}" != 127.0.1.1 ]; }; then
        printf '%s\n' "$found"
        return
    fi
    sources=$(sed -n 's/#.*//; s/\[[^]]*\]//g; s/^hosts://p' /etc/nsswitch.conf 2>/dev/null) || :
    for source in ${sources:-files dns}; do
        if [ "$source" = dns ] && grep -Eqs '^nameserver[[:space:]]+127\.0\.0\.53' /etc/resolv.conf; then source=resolve; fi
        case $source in
            myhostname) ;;
            resolve)
                # Before systemd 248 there is no --synthesize.
                if resolvectl --synthesize=no --version >/dev/null 2>&1; then
                    resolvectl query --synthesize=no --legend=no --protocol=dns -- "$1" 2>/dev/null
                else
                    getent -s dns ahosts -- "$1"
                fi | grep . && return
                ;;
            *) getent -s "$source" ahosts -- "$1" | grep -Ev '^(127\.|::1 )' && return ;;
        esac
    done
    return 0
}
