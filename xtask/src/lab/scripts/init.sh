# The lab's pid 1. It prints its pid as the host knows it, once the lab is ready.
read -r host_pid _ < /proc/self/stat
mount -n -t proc proc /proc
for dir in /run /var/lib /var/log; do
    mount -n -t tmpfs -o mode=755 tmpfs $dir
done
if [ -n "$LAB_CGROUP2" ]; then
    umount -n -l /sys/fs/cgroup
    mount -n -t cgroup2 cgroup2 /sys/fs/cgroup
fi
# As on a node. unshare has already cut propagation to and from the host.
mount -n --make-rshared /
busybox ip link set lo up
echo "$host_pid"
exec > /dev/null 2>&1

# A shell reaps every child, orphans too, while it waits for one.
cat
exit
