#!/usr/bin/env bash
# Usage: make-certs.sh DIR
#
# Makes an authority (ca) and certificates for the tests, each a .pem and a .key. Those named v1
# are X.509 version 1, which is what `openssl x509 -req` makes before OpenSSL 3.2.
set -euo pipefail
cd "$1"

authority() {
    openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=authority -keyout "$1.key" -out "$1.pem"
}

# issue NAME AUTHORITY [OPTION...]
issue() {
    openssl req -new -newkey rsa:2048 -nodes -subj "/CN=$1" -keyout "$1.key" |
        openssl x509 -req -CA "$2.pem" -CAkey "$2.key" -set_serial "$RANDOM" -out "$1.pem" "${@:3}"
}

authority ca
# The same name with another key.
authority impostor
issue server ca -extfile <(echo 'subjectAltName = DNS:localhost, IP:127.0.0.1')
issue v1 ca
issue v1-forged impostor
issue v1-expired ca -days -1
