# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Shows a long job as one line for each step, and keeps what it prints in a log. Needs lib.sh.

# Makes a line of each `say`. That gains a percentage as apt gets on, or else a dot every 10 s,
# and ends with the time taken.
show_steps() {
	local line step=0 began shown work=0 worked=0 percent
	end_line() { [ $step -eq 0 ] || echo " $((SECONDS - began)) s"; }
	while IFS= read -rt 1 line || [ $? -gt 128 ]; do
		if [[ $line = '==> '* ]]; then
			end_line
			step=$((step + 1)) began=$SECONDS shown=$SECONDS work=0
			printf '==> Step %d: %s ' $step "${line#==> }"
		elif [ $step -eq 0 ]; then
			continue
		elif [[ $work -eq 0 && $line =~ ^([0-9]+)\ upgraded,\ ([0-9]+)\ newly ]]; then
			# Each package is fetched, unpacked and set up.
			work=$((3 * (BASH_REMATCH[1] + BASH_REMATCH[2]))) worked=0 percent=20
		elif [[ $work -ge 30 && $line =~ ^(Get:|Unpacking |Setting up ) ]]; then
			worked=$((worked + 1))
			[[ $percent -ge 100 || $((100 * worked / work)) -lt $percent ]] ||
				{ printf ' %d%%' $percent && percent=$((percent + 20)) shown=$SECONDS; }
		elif [ $((SECONDS - shown)) -ge 10 ]; then
			printf . && shown=$SECONDS
		fi
	done
	end_line
}

# Usage: with_progress LOG COMMAND...
with_progress() {
	local log=$1 start status ending
	touch "$log" && chmod 644 "$log"
	start=$(($(stat -c %s "$log") + 1))
	set +e
	(set -e && "${@:2}") </dev/null 2>&1 | tee -a "$log" | show_steps >&2
	status=${PIPESTATUS[0]}
	set -e
	[ "$status" -ne 0 ] || return 0
	ending=$(tail -c "+$start" "$log" | grep -v '^==> ' | tail -n 15)
	# A sentence of our own needs none of what went before it.
	[[ ${ending##*$'\n'} != 'error: '* ]] || ending=${ending##*$'\n'}
	printf '%s\nerror: set-up failed. Its whole output is in %s\n' "$ending" "$log" >&2
	return "$status"
}
