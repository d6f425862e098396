#!/bin/sh
# The guest's pid 1. If a step fails it exits, and the kernel's panic reports the failure.
set -e
export PATH=/usr/bin:/bin

# runc cannot pivot_root away from the initial root file system.
if [ "$1" != switched ]; then
    mkdir /new
    busybox mount -t tmpfs -o mode=755 tmpfs /new
    for entry in /*; do
        [ "$entry" = /new ] || cp -a "$entry" /new/
    done
    exec switch_root /new /init switched
fi

attach() { # type, folder, options
    mkdir -p "$2"
    mount -n -t "$1" -o "${3:-defaults}" "$1" "$2"
}
attach proc /proc
attach sysfs /sys
attach devtmpfs /dev
attach devpts /dev/pts
attach tmpfs /dev/shm
attach tracefs /sys/kernel/tracing
ln -s /proc/self/fd /dev/fd
mkdir -p /run /tmp /var/lib /var/log
chmod 1777 /tmp
ln -s /run /var/run

cgroups=@CGROUPS@
if [ $cgroups = v2 ]; then
    attach cgroup2 /sys/fs/cgroup
    echo '+cpu +cpuset +io +memory +pids' > /sys/fs/cgroup/cgroup.subtree_control
else
    attach tmpfs /sys/fs/cgroup mode=755
    for controller in blkio cpu cpuacct cpuset devices freezer memory pids; do
        attach cgroup /sys/fs/cgroup/$controller $controller
    done
    [ $cgroups = v1 ] || attach cgroup2 /sys/fs/cgroup/unified
fi

for module in /modules/*; do
    insmod "$module"
done
hostname -F /etc/hostname
ip link set lo up

echo "guest: Linux $(uname -r)"
status=0
@GUEST@ TERMTRACE_CACHE=/cache TERMTRACE_KEEP_RECORDINGS=@KEEP@ /opt/tests @ARGS@ < /dev/null || status=$?
# The second serial port is a file on the host.
if [ -d /keep ]; then
    stty -F /dev/@SERIAL@1 raw
    busybox tar -cz -C /keep . > /dev/@SERIAL@1
fi
echo "guest: tests exited with status $status"
# No sync: a test may have left a file system frozen.
poweroff -f -n
