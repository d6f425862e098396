# Takes the kernel and its first modules out of the tree, and packs the tree as a disk.
release=$(ls usr/lib/modules)

# The guest's kmod, on the guest's libraries: this machine's may be absent or too old.
kmod() {
    name=$1
    shift
    libraries=$PWD/usr/lib/x86_64-linux-gnu
    "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" --argv0 "$name" usr/bin/kmod "$@"
}
kmod depmod --basedir "$PWD" "$release"

mkdir -p "$OUT/initramfs/modules"
cp usr/bin/busybox "$OUT/initramfs/"
needed=$(kmod modprobe --dirname "$PWD" --set-version "$release" --config /dev/null \
    --show-depends --all virtio_pci virtio_blk virtio_net ext4 overlay bridge veth loop fuse)
# Numbered in the order of loading.
number=10
for module in $(echo "$needed" | awk '$1 == "insmod" && !seen[$2]++ { print $2 }'); do
    number=$((number + 1))
    usr/bin/busybox xzcat "$module" > "$OUT/initramfs/modules/$number-$(basename "$module" .xz)"
done
mv "$(find boot usr/lib/modules -type f -name 'vmlinuz*' | head -n 1)" "$OUT/vmlinuz"

# fakeroot makes the files root's. A disk that is thrown away needs no journal.
fakeroot "$MKFS" -q -O ^has_journal -d . "$OUT/root.img" 8G
