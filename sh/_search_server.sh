# Sourced by start_elasticsearch.sh: finds the server and its Java, writes its configuration, and picks its user.
# `prepare` reads $state, $scratch and $port, and leaves the command that runs the server in $launch.
# shellcheck shell=bash disable=SC2034,SC2154

# Neither server runs as root.
as_server=()
if ((EUID == 0)); then
    as_server=(setpriv --reuid "$(id -u nobody)" --regid "$(id -g nobody)" --clear-groups --no-new-privs)
fi

# Prints the folder $1, or a copy called $2 where `nobody` cannot read it, as under /root.
readable() {
    if ((EUID != 0)) || "${as_server[@]}" find -L "$1" ! -type l ! -readable -exec false {} + 2>/dev/null; then
        echo "$1"
    else
        echo "The user nobody cannot read $1, so the server runs from a copy in $scratch." >&2
        cp -RL "$1" "$scratch/$2" && chmod -R a+rX "$scratch/$2" && echo "$scratch/$2"
    fi
}

find_server() {
    home=${ES_HOME:-$(bash "$root/sh/install_elasticsearch.sh")}
    if [[ -x $home/bin/elasticsearch ]]; then
        product=elasticsearch variables=ES
    elif [[ -x $home/bin/opensearch ]]; then
        product=opensearch variables=OPENSEARCH
    else
        fail "ES_HOME ($home) has neither bin/elasticsearch nor bin/opensearch."
    fi
    [[ -f $home/config/jvm.options ]] || fail "ES_HOME ($home) has no config/jvm.options: name an unpacked archive."
    home=$(readable "$(realpath "$home")" home)

    local named=${variables}_JAVA_HOME
    java=${!named:-$home/jdk}
    [[ -n ${!named:-} || -d $java ]] || java=${JAVA_HOME:-$java}
    [[ -x $java/bin/java ]] || fail "There is no Java in $java. Name one with $named."
    java=$(readable "$(realpath "$java")" java)
}

find_work_folder() {
    work=$state/server
    "${as_server[@]}" test -x "$state" && return
    [[ -z ${ES_DATA_DIR:-} ]] ||
        fail "The server runs as the user nobody, who cannot enter ES_DATA_DIR ($ES_DATA_DIR). Name another folder."
    work=$scratch/server
    echo "The user nobody cannot enter $state, so the indexes stay in $work until the server stops." >&2
}

write_configuration() {
    # A configuration of our own leaves ES_HOME as it is, and lets none of its settings open the server to a network.
    rm -rf "$work/config"
    mkdir -p "$work/config"
    cp "$home/config/log4j2.properties" "$work/config"
    {
        # These lines would write inside ES_HOME.
        sed -E '/gc\.log|HeapDump|ErrorFile|^-Xm[sx]/d' "$home/config/jvm.options"
        printf '\n%s\n' -Xms2g -Xmx2g
    } >"$work/config/jvm.options"
    local quoted=${work//\'/\'\'}
    {
        echo "cluster.name: contextpilot"
        echo "path.data: ['$quoted/data']"
        echo "path.logs: '$quoted/logs'"
        echo "network.host: 127.0.0.1"
        echo "http.port: $port"
        echo "transport.port: 0"
        echo "discovery.type: single-node"
        # By default a disk that is 90% full takes no new index, however many terabytes are free.
        echo "cluster.routing.allocation.disk.threshold_enabled: false"
        if [[ -d $home/modules/ingest-geoip && $product == elasticsearch ]]; then
            echo "ingest.geoip.downloader.enabled: false"
        fi
        [[ ! -d $home/modules/x-pack-security ]] || echo "xpack.security.enabled: false"
        [[ ! -d $home/modules/x-pack-ml ]] || echo "xpack.ml.enabled: false"
        [[ ! -d $home/plugins/opensearch-security ]] || echo "plugins.security.disabled: true"
    } >"$work/config/$product.yml"
}

prepare() {
    find_server
    find_work_folder
    write_configuration
    mkdir "$scratch/tmp"
    if ((EUID == 0)); then
        chown -hR nobody: "$work" "$scratch/tmp"
    fi
    # An empty environment, since ours holds keys.
    launch=(
        "${as_server[@]}" env -i PATH="$PATH" LANG=C.UTF-8
        "${variables}_JAVA_HOME=$java" "${variables}_JAVA_OPTS=${ES_JAVA_OPTS:-}"
        "${variables}_PATH_CONF=$work/config" "${variables}_TMPDIR=$scratch/tmp"
        "$home/bin/$product"
    )
}
