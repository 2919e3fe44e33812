#!/usr/bin/env bash
# Unpacks Debian's Kamailio, PostgreSQL, MariaDB and RabbitMQ into a directory, with whatever they
# need that this machine lacks. Nothing is installed, so no service is started.
set -euo pipefail
[[ $# == 1 ]] || { echo "usage: $0 DIRECTORY" >&2; exit 2; }
[[ ! -e $1/complete ]] || exit 0

as_root=()
((EUID == 0)) || as_root=(sudo)
"${as_root[@]}" apt-get update -qq
postgresql=$(apt-cache depends postgresql | awk '$1 == "Depends:" { print $2; exit }')
wanted=(
    kamailio kamailio-presence-modules kamailio-sqlite-modules
    kamailio-postgres-modules kamailio-mysql-modules
    "$postgresql" "${postgresql/-/-client-}" mariadb-server-core mariadb-client-core rabbitmq-server
)
# Erlang runs only with all its parts under one root, so those that are installed are taken too.
mapfile -t erlang < <(dpkg-query -W -f '${db:Status-Status} ${Package}\n' 'erlang-*' 2>/dev/null |
    awk '$1 == "installed" { print $2 }')
plan=$(apt-get install --simulate --reinstall --no-install-recommends "${wanted[@]}" "${erlang[@]}")
mapfile -t packages < <(awk '$1 == "Inst" { print $2 }' <<<"$plan")

mkdir -p "$1"
cd "$1"
apt-get download -qq "${packages[@]}"
for package in ./*.deb; do dpkg-deb --extract "$package" .; done
rm ./*.deb
touch complete
