#!/bin/sh
# Starts the real shim as containerd 2.3's does when `socket_dir` is set: on a socket that is named
# with 64 hex digits, straight in that folder. Here each container gets a shim of its own.
shim=/run/lab/shims/containerd-shim-runc-v2
previous=
for word; do
    case $previous in
    -id) id=$word ;;
    -address) address=$word ;;
    esac
    previous=$word
done
[ "$previous" = start ] || exec $shim "$@"

socket=/run/sockets/$id
mkdir -p /run/sockets
setsid -f systemd-socket-activate -E TTRPC_ADDRESS -l "$socket" \
    $shim -namespace k8s.io -id "$id" -address "$address" < /dev/null > /dev/null 2>&1
until grep -q "00010000.*$socket" /proc/net/unix; do sleep 0.01; done
printf 'unix://%s' "$socket" | tee address
