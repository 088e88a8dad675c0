# shellcheck shell=sh
# Stands in for systemctl in the scripts of a step, and gives a busy systemd $patience seconds to answer.
# systemctl exits with 1 both when systemd says no and when it says nothing, so this goes by what systemd
# shows afterwards.
if [ -d /run/systemd/system ] && command -v systemctl >/dev/null; then
    systemctl() (
        set +e
        deadline=$(($(date +%s) + ${patience:?}))
        verb='' queued=false said=''
        # The last word is the unit.
        for unit; do
            case $unit in
                --no-block) queued=true ;;
                -*) ;;
                *) verb=${verb:-$unit} ;;
            esac
        done

        # Sets $status, $printed, $said and $took.
        call() {
            took=$(date +%s)
            printed=$(
                exec 3>&1
                said=$(command systemctl "$@" 2>&1 >&3 3>&-)
                status=$?
                printf %s "--said--$said"
                exit $status
            )
            status=$? took=$(($(date +%s) - took))
            said=${printed##*--said--} printed=$(printf %s "${printed%--said--*}")
        }
        finish() {
            [ -z "$printed" ] || printf '%s\n' "$printed"
            [ -z "$said" ] || printf '%s\n' "$said" >&2
            exit "$status"
        }
        in_time() { [ "$(date +%s)" -lt "$deadline" ]; }
        # Sets $value to a property of the unit.
        look() {
            until value=$(command systemctl show --value -p "$1" -- "$unit" 2>/dev/null); do
                if ! in_time; then printed='' said=${said:-systemd does not answer} status=1 && finish; fi
                sleep 1
            done
        }

        # How often a prompt failure, from a systemd that answers other calls, must come before it is believed.
        doubts=${doubts:-4} mark=''
        case $verb in
            show) doubts=999999 ;;
            daemon-reload) [ "$(id -u)" != 0 ] || doubts=999999 ;;
            enable | disable | stop | is-active | is-enabled) ;;
            reset-failed) doubts=1 ;;
            restart) mark=InvocationID result=Result ;;
            reload) mark=StateChangeTimestampMonotonic result=ReloadResult ;;
            *) call "$@"; finish ;;
        esac
        if [ -n "$mark" ]; then
            look Job; old_job=$value
            look "$mark"; old_mark=$value
        fi

        while call "$@"; [ "$status" != 0 ]; do
            case $verb in
                is-active) [ "$status" = 1 ] || break ;;
                is-enabled) [ -z "$printed" ] || break ;;
            esac
            # systemd may have taken the job and only the reply been lost. Such a job is never sent again.
            if [ -n "$mark" ]; then
                sleep 1
                look Job; job=$value
                look "$mark"
                if [ "${job:-$old_job}" != "$old_job" ] || [ "${value:-$old_mark}" != "$old_mark" ]; then
                    if $queued; then exit 0; fi
                    while look Job; [ -n "$value" ]; do in_time || finish; sleep 1; done
                    look "$result"
                    if [ "$value" = success ]; then exit 0; fi
                    break
                fi
            fi
            if [ "$took" -lt 10 ] && command systemctl show -p Version >/dev/null 2>&1; then doubts=$((doubts - 1)); fi
            if [ "$doubts" -le 0 ] || ! in_time; then break; fi
            sleep 1
        done
        finish
    )
fi
