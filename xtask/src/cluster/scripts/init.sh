#!/busybox sh
# The guest's first pid 1. If a step fails it exits, and the kernel's panic reports the failure.
set -e
/busybox mkdir -p /bin /dev /disk
/busybox --install -s /bin
export PATH=/bin
mount -t devtmpfs devtmpfs /dev
for module in /modules/*; do
    insmod "$module"
done
mount -t ext4 -o noatime /dev/vda /disk
cp -R /files/. /disk/

# QEMU forwards to this address. Its gateway leads nowhere, but Kubernetes wants a default route.
ip link set lo up
ip link set eth0 up
ip address add 10.0.2.15/24 dev eth0
ip route add default via 10.0.2.2
# The `kubernetes` Service's address. With the API server on port 443, pods need no kube-proxy.
ip address add 10.96.0.1/32 dev lo

# Else systemd queries the terminal, and waits for answers.
export TERM=dumb
exec switch_root /disk /usr/lib/systemd/systemd
