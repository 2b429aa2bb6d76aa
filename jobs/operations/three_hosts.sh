#!/usr/bin/env bash
# Runs a job across three network namespaces that share no folder, with TLS and S3.
# Needs root, iproute2 and lmkl-dask[test]. The namespaces have no route to anywhere else.
set -euo pipefail
keys=$(mktemp -d)
"$(dirname "$0")/../../deploy/certificates.sh" "$keys" 2>/dev/null
tls=(--tls-ca-file=ca.pem --tls-cert=cert.pem --tls-key=key.pem)
export AWS_ENDPOINT_URL=http://10.77.0.1:9000 AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=test
export AWS_DEFAULT_REGION=us-east-1 AWS_EC2_METADATA_DISABLED=true NO_PROXY=10.77.0.1 no_proxy=10.77.0.1

finish() {
    disown -a
    for host in 1 2 3; do
        ip netns pids "lmkl$host" | xargs -r kill -9
        ip netns delete "lmkl$host"
    done
    rm -r "$keys"
}
trap finish EXIT

for host in 1 2 3; do ip netns add "lmkl$host"; ip -n "lmkl$host" link set lo up; done
ip -n lmkl1 link add eth0 up type bridge
for host in 2 3; do
    ip -n lmkl1 link add "to$host" up master eth0 type veth peer name eth0 netns "lmkl$host"
    ip -n "lmkl$host" link set eth0 up
done
for host in 1 2 3; do ip -n "lmkl$host" address add "10.77.0.$host/24" dev eth0; done

on() {  # each command gets an empty folder of its own, with a copy of the keys
    ip netns exec "lmkl$1" bash -c \
        'mount -t tmpfs none /mnt && cp "$0"/* /mnt && cd /mnt && TMPDIR=/mnt exec "$@"' \
        "$keys" "${@:2}"
}

export DASK_LOGGING__DISTRIBUTED=error
quiet=(--dashboard-address=127.0.0.1:0 "${tls[@]}")
on 1 moto_server -H 10.77.0.1 -p 9000 2>/dev/null >/dev/null &
on 1 dask scheduler --host=tls://10.77.0.1:8786 "${quiet[@]}" &
for host in 2 3; do
    on "$host" dask worker tls://10.77.0.1:8786 --host="10.77.0.$host" --nthreads=1 "${quiet[@]}" &
done
on 1 python -c '
import time, s3fs
from lmkl_dask.data.convert import convert
from lmkl_dask.data.examples import digits
time.sleep(10)
s3fs.S3FileSystem().mkdir("shared")
convert(digits(), "s3://shared/digits.zarr")'

cluster=(--scheduler=tls://10.77.0.1:8786 "${tls[@]}")
on 1 lmkl submit s3://shared/digits.zarr --out=s3://shared/run --set=tile_size=512 "${cluster[@]}"
while state=$(on 3 lmkl status s3://shared/run) && [[ $state == running* ]]; do
    echo "${state%%$'\n'*}"
done
[[ $state == finished* ]] || { echo "$state"; exit 1; }
on 2 lmkl evaluate s3://shared/run s3://shared/digits.zarr "${cluster[@]}"
if on 2 lmkl plan s3://shared/digits.zarr --scheduler=tcp://10.77.0.1:8786; then exit 1; fi
echo "The job finished, and a client without TLS was refused."
