#!/usr/bin/env bash
# Makes an authority, and one certificate for scheduler, workers and clients: certificates.sh FOLDER
# Whoever holds key.pem can run any code on the cluster.
set -euo pipefail
umask 077
mkdir -p "${1:?Name a folder.}"
cd "$1"
if [ -e key.pem ]; then echo "$1 already has a key." >&2; exit 2; fi

new_key=(-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 825)
openssl req -x509 "${new_key[@]}" -subj /CN=lmkl-authority -keyout ca-key.pem -out ca.pem \
    -addext keyUsage=critical,keyCertSign
openssl req -x509 "${new_key[@]}" -subj /CN=lmkl -CA ca.pem -CAkey ca-key.pem \
    -addext basicConstraints=CA:FALSE -keyout key.pem -out cert.pem
rm ca-key.pem
