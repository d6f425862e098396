# Usage: keeper FOLDER COMMAND...
# Runs the command, and removes the folder after it. When stdin closes, as it does however the
# caller ends, the command is killed, unless the caller first wrote a line.
folder=$1
shift
exec 3<&0
"$@" < /dev/null 3<&- &
machine=$!
trap 'kill -KILL $machine; wait $machine' HUP INT TERM
# This shell leads its own process group, so `kill 0` reaches only what it started.
{ read -r _ <&3 || kill -TERM 0; } &
wait $machine
trap '' HUP INT TERM
rm -rf "$folder"
kill -TERM 0
