# Starts a lab, and removes it when stdin closes, which happens however the test process ends.
# $1 is the script of the lab's pid 1. The rest are the lab's cgroups, one per hierarchy.
set -e
init=$1
shift
mkdir "$@" "$1/node"

# The cgroup namespace is rooted at the lab's cgroup. Processes then move to a leaf, because
# a cgroup that holds any cannot pass controllers on. `setsid -f` stands in for `&`, which
# would leave SIGINT and SIGQUIT ignored in every container.
set +e
setsid -f sh -ec '
    echo $$ > "$1/cgroup.procs"
    exec unshare ${LAB_CGROUP2:+--cgroup} sh -ec "$2" - "$1" "$3"
' - "$1" '
    echo $$ > "$1/node/cgroup.procs"
    exec unshare --mount --net --pid --fork sh -ec "$2" lab-init
' "$init"

exec > /dev/null 2>&1
cat

# The end of pid 1 kills the namespace. That leaves processes that entered it from outside,
# and those that a v1 freezer holds.
for _ in $(seq 600); do
    for state in $(find "$@" -name freezer.state); do
        echo THAWED > "$state"
    done
    if [ -e "$1/cgroup.kill" ]; then
        echo 1 > "$1/cgroup.kill"
    else
        kill -KILL $(cat "$1/node/cgroup.procs")
    fi
    find "$@" -depth -type d -exec rmdir {} +
    [ -z "$(ls -d "$@")" ] && exit 0
    sleep 0.05
done
exit 1
