#!/bin/sh
# The daemon's runtime: runc or crun, after any sabotage of this container.
RUNC='@RUNC@'
verb= id= previous=
for arg; do
    case $verb,$previous,$arg in
    ,--root,* | ,--log,* | ,--log-format,* | *,*,-* | ?*,*,*/*) ;;
    ,*) verb=$arg ;;
    *) [ ${#arg} = 64 ] && id=$arg ;;
    esac
    previous=$arg
done
bundle="@BUNDLE@"

case $verb in
create)
    # runc refuses cpu shares where the v2 tree has no cpu controller, as on a hybrid host.
    if [ -e /sys/fs/cgroup/cgroup.controllers ] && ! grep -qw cpu /sys/fs/cgroup/cgroup.controllers; then
        sed -Ei 's/"shares": ?[0-9]+,?//' "$bundle/config.json"
    fi
    # A machine that is itself a container may not lower a score, as CRI-O does for a sandbox.
    sed -Ei 's/"oomScoreAdj": -[0-9]+/"oomScoreAdj": 0/' "$bundle/config.json"
    ;;
start)
    # The bundle of a short-lived container may be gone before the lab can read it.
    read -r pid < "$bundle/@PID_FILE@"
    echo "$pid" > "/run/lab/pids/$id"
    ;;
esac

if [ -f "/run/lab/sabotage-runtime/$id" ]; then
    . "/run/lab/sabotage-runtime/$id"
fi
exec "$RUNC" "$@"
