# shellcheck shell=bash
# Runs "$@", then kills all that it started. It must work in Bash 3.2, which macOS has.
#
# Descriptor 2 arrives as the lifeline: a pipe whose other end only the host holds. When the host closes it, or dies,
# the job is killed.
exec 3<&2 2>/dev/null

# Job control gives the job a process group of its own, and leaves its SIGINT alone.
set -m
"$@" <&0 2>&1 3<&- &
declare -i job=$!
set +m

{ read -r -u 3; kill -KILL -- "-$job" "$job"; } >/dev/null &
declare -i watcher=$!

wait "$job"
declare -i status=$?
kill -KILL -- "-$job" "$watcher"

# On Linux this process is a subreaper, so whatever left the group becomes its child once its own parent is dead.
declare -a orphans=()
declare -i deadline=$((SECONDS + 5))
while ((SECONDS < deadline)); do
    orphans=()
    read -r -a orphans <"/proc/$$/task/$$/children"
    ((${#orphans[@]})) || break
    kill -KILL "${orphans[@]}"
done
exit "$status"
