#!/usr/bin/env bash
# Starts a search server on 127.0.0.1 and waits until it answers; `stop` ends it. docs/search.md has the variables.
set -euo pipefail
shopt -s inherit_errexit
umask 022
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

fail() { echo "$*" >&2 && exit 1; }

# The training reads the same file, and must agree with us on the port.
read_env_file() {
    local file=${ENV_FILE:-.env} name line text
    [[ -z ${ENV_FILE:-} || -r $file ]] || fail "ENV_FILE ($file) cannot be read."
    [[ -f $file ]] || return 0
    case $(od -An -N2 -tx1 "$file") in
        " ff fe" | " fe ff") text=$(iconv -f UTF-16 -t UTF-8 "$file") ;;
        *) text=$(<"$file") ;;
    esac
    for name in ES_HOME ES_PORT ES_DATA_DIR; do
        line=$(sed -nE "s/^\s*(export\s+)?$name\s*=\s*//Ip" <<<"${text#$'\xef\xbb\xbf'}" | tail -n 1)
        line=$(sed -E "s/^\"([^\"]*)\".*/\1/; t; s/^'([^']*)'.*/\1/; t; s/\s+(#.*)?$//" <<<"$line")
        [[ -n ${!name:-} ]] || printf -v "$name" %s "$line"
    done
}

# A pid is used again, but never with the same start time in the same boot. Fails for a process that has ended.
identity() {
    local stat fields
    stat=$(cat "/proc/$1/stat" 2>/dev/null) || return 1
    read -ra fields <<<"${stat##*) }"
    [[ ${fields[0]} != Z ]] && echo "$1 ${fields[19]} $(</proc/sys/kernel/random/boot_id)"
}

running() {
    [[ -s $record ]] || return 1
    pid=$(cut -d ' ' -f 1 "$record")
    [[ $(identity "$pid") == "$(<"$record")" ]]
}

# The name tells our server from anything else that may have taken the port.
answers() {
    local reply
    reply=$(curl --disable --silent --noproxy '*' --max-time 5 "$address/_cat/nodes?h=name") || return 1
    [[ $reply == "contextpilot-$pid" ]]
}

stop() {
    local signal deadline
    for signal in TERM KILL; do
        running || break
        # Its whole group, once it has one: Elasticsearch 8 is a launcher and its child.
        kill -"$signal" -- "-$pid" 2>/dev/null || kill -"$signal" "$pid" || ! running ||
            fail "Cannot stop the search server (pid $pid)."
        deadline=$((SECONDS + 60))
        while running && ((SECONDS < deadline)); do sleep 0.1; done
    done
    ! running || fail "The search server (pid $pid) does not stop."
    if [[ $(readlink "$scratch_link") =~ ^/var/tmp/contextpilot-search\.[[:alnum:]]+$ ]]; then
        rm -rf "${BASH_REMATCH[0]}"
    fi
    rm -f "$record" "$scratch_link"
}

start() {
    stop # Clears what a server that died has left.
    if (: <>"/dev/tcp/127.0.0.1/$port") 2>/dev/null; then
        fail "Port $port is in use by a process that this script did not start from $state. Set another ES_PORT."
    fi
    # A start that fails or is interrupted leaves no server behind.
    trap stop EXIT
    scratch=$(mktemp -d /var/tmp/contextpilot-search.XXXXXXXX)
    ln -s "$scratch" "$scratch_link"
    chmod 755 "$scratch"
    source "$root/sh/_search_server.sh"
    prepare
    (cd "$scratch" && exec setsid "${launch[@]}" -E "node.name=contextpilot-$BASHPID") </dev/null >"$log" 2>&1 9>&- &
    identity $! >"$record" || give_up "ended as it started"
}

give_up() {
    tail -n 20 "$log" >&2
    fail "The search server $1. Its log is $log."
}

wait_for_answer() {
    local deadline=$((SECONDS + patience))
    until running && answers; do
        running || give_up "ended as it started"
        ((SECONDS < deadline)) || give_up "did not answer within ES_START_TIMEOUT ($patience s)"
        sleep 0.2
    done
    trap - EXIT
}

if [[ $# -gt 1 || ${1:-stop} != stop ]]; then
    echo "usage: sh/start_elasticsearch.sh [stop]" >&2 && exit 2
fi
[[ -d /proc/self ]] || fail "This script needs Linux. Start a server yourself, and set ES_HOST and ES_PORT."
for program in curl flock setsid $( ((EUID != 0)) || echo setpriv); do
    command -v "$program" >/dev/null || fail "This script needs the program $program."
done
read_env_file
port=${ES_PORT:-9200}
patience=${ES_START_TIMEOUT:-300}
[[ $port =~ ^[1-9][0-9]{0,4}$ ]] && ((port < 65536)) || fail "ES_PORT must be a number from 1 to 65535, not '$port'."
[[ $patience =~ ^[1-9][0-9]{0,5}$ ]] || fail "ES_START_TIMEOUT must be a number of seconds, not '$patience'."

address=http://127.0.0.1:$port
# A folder of our own inside the user's, since root gives it away to the server's user.
state=$(realpath -m -- "${ES_DATA_DIR:-$root/.runtime}/search-$port")
# Machines may share the folder, but not their processes.
record=$state/$HOSTNAME.pid
scratch_link=$state/$HOSTNAME.scratch
log=$state/server.log

if [[ ${1:-} != stop || -d $state ]]; then
    mkdir -p "$state" || fail "Cannot make $state. Name a writable folder with ES_DATA_DIR."
    exec 9>"$state/lock"
    flock 9
fi
if [[ ${1:-} == stop ]]; then
    running && outcome="Stopped the search server at $address." || outcome="No server from $state is running."
    stop
    echo "$outcome"
elif running; then
    wait_for_answer
    echo "The search server is already running at $address (pid $pid)."
else
    start
    wait_for_answer
    echo "The search server is running at $address (pid $pid). Its log is $log."
fi
