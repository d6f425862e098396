# Makes the container image, in the format of `docker save`.
umask 022
parts=$OUT/image
mkdir -p "$parts/root/bin" "$parts/root/etc"
mkdir -m 1777 "$parts/root/tmp"
cp usr/bin/busybox "$parts/root/bin/"
for applet in $(usr/bin/busybox --list); do
    [ "$applet" = busybox ] || ln -s busybox "$parts/root/bin/$applet"
done
echo 'root:x:0:0::/:/bin/sh' > "$parts/root/etc/passwd"

# One process named `pause`, as on a real node. Nothing ever writes to the new terminal.
cat > "$parts/root/pause" <<'END'
#!/bin/sh
trap 'exit 0' INT TERM
while :; do read -r _; done < /dev/ptmx
END
chmod +x "$parts/root/pause"

tar --owner=0 --group=0 --numeric-owner -C "$parts/root" -cf "$parts/layer.tar" .
digest=$(sha256sum < "$parts/layer.tar" | cut -d ' ' -f 1)
cat > "$parts/config.json" <<END
{"architecture": "amd64", "os": "linux", "config": {"Env": ["PATH=/bin"], "Cmd": ["/pause"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$digest"]}}
END
cat > "$parts/manifest.json" <<END
[{"Config": "config.json", "RepoTags": ["$IMAGE"], "Layers": ["layer.tar"]}]
END
tar -C "$parts" -cf opt/image.tar config.json manifest.json layer.tar
rm -r "$parts"
