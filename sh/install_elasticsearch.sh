#!/usr/bin/env bash
# Puts Elasticsearch in .runtime/ and prints its folder. A second run only prints.
# ES_DOWNLOAD_URL names a mirror's folder. ES_SHA512 replaces the digest that is published beside the archive.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

fail() { echo "$*" >&2 && exit 1; }

name=elasticsearch-7.17.29
folder=${ES_DOWNLOAD_URL:-https://artifacts.elastic.co/downloads/elasticsearch}
archive=$name-linux-$(uname -m).tar.gz
home=$PWD/.runtime/$name
partial=$home.partial

fetch() {
    curl --disable --fail --silent --show-error --location --proto-redir =https --retry 3 --connect-timeout 30 \
        --speed-limit 1000 --speed-time 60 --output "$partial/$1" "${folder%/}/$1" ||
        fail "Cannot download $1. Set ES_DOWNLOAD_URL to a mirror, or ES_HOME to a server that you unpacked."
}

mkdir -p .runtime
exec 9>"$home.lock"
flock 9
if [[ ! -d $home ]]; then
    rm -rf "$partial"
    trap 'rm -rf "$partial"' EXIT
    mkdir "$partial"
    wanted=${ES_SHA512:-}
    if [[ -z $wanted ]]; then
        fetch "$archive.sha512"
        wanted=$(head -c 128 "$partial/$archive.sha512")
    fi
    [[ $wanted =~ ^[0-9a-fA-F]{128}$ ]] || fail "${ES_SHA512:+ES_SHA512 for }$archive.sha512 is not a SHA-512 digest."
    echo "Downloading $archive into .runtime/" >&2
    fetch "$archive"
    found=$(sha512sum <"$partial/$archive" | cut -c 1-128)
    [[ $found == "${wanted,,}" ]] || fail "The SHA-512 of $archive is $found, not $wanted. Nothing was installed."
    tar --extract --gzip --no-same-owner --file "$partial/$archive" --directory "$partial"
    # In one step, so that a folder of this name is always whole.
    mv "$partial/$name" "$home"
fi
echo "$home"
