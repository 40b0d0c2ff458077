# shellcheck shell=bash
# Exits with 0 if the workspace shows that $TASK was done, and with 1 if not.
case $TASK in
mend) python3 -c 'from stats import mean; assert (mean([1, 2, 6]), mean([5])) == (3, 5)' ;;
extend) python3 -c 'from stats import spread; assert (spread([4, -1, 9]), spread([2])) == (10, 0)' ;;
total) [[ $(tr -d '[:space:]' <total.txt) == 1187 ]] ;;
rename) [[ $(echo notes/*) == 'notes/monday.md notes/tuesday.md' ]] && grep -q lanterns notes/monday.md && grep -q rope notes/tuesday.md ;;
*) exit 2 ;;
esac || exit 1
