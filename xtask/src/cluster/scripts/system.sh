# Does the little that the packages' own scripts would have done, which needs no root this way.
umask 022
chmod 755 .
mkdir -p etc/containerd etc/systemd/system opt/cni usr/local/sbin var/log
cat > etc/passwd <<END
root:*:0:0::/root:/bin/bash
messagebus:*:100:100::/:/bin/false
sshd:*:101:65534::/run/sshd:/bin/false
nobody:*:65534:65534::/:/bin/false
END
printf '%s\n' root:x:0: tty:x:5: messagebus:x:100: nogroup:x:65534: > etc/group
echo 0123456789abcdef0123456789abcdef > etc/machine-id
: > etc/resolv.conf
ln -sf ../proc/self/mounts etc/mtab
ln -sf mawk usr/bin/awk
rm -rf var/run
ln -s ../run var/run
mv usr/lib/cni opt/cni/bin

# busybox stands in for each common program that no package brought.
for applet in $(usr/bin/busybox --list); do
    [ -e "usr/bin/$applet" ] || [ -L "usr/bin/$applet" ] || [ -e "usr/sbin/$applet" ] ||
        [ -L "usr/sbin/$applet" ] || ln -s busybox "usr/bin/$applet"
done
rm -rf usr/share/doc usr/share/info usr/share/locale usr/share/man

# Under emulation every process at boot costs time, and the lab needs none of these.
rm -rf usr/lib/systemd/system-generators usr/lib/systemd/system/sysinit.target.wants \
    usr/lib/systemd/system/sockets.target.wants usr/lib/systemd/system/timers.target.wants \
    usr/lib/systemd/system/local-fs.target.wants
