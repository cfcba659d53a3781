# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # the variables come from the settings
# What is shown, and kept in $kept, when the command ends. Needs lib.sh.

readonly kept=$own/artifacts marker='make run: the command starts'
readonly healthy_counters='^((sent|rcvd)_(pkts|bytes)|ack_deferred|rdma_(sends|recvs)|odp_.*)$'

prepare_report() {
	if [ -z "$artifacts" ]; then
		mkdir "$kept"
	else
		ln -s "/run/host$artifacts" "$kept"
		rm -f "$kept"/{kernel.log,driver.log,counters.txt,qps.txt,faults.txt}
		echo "$kept/core.%e.%p" >/proc/sys/kernel/core_pattern
		ulimit -c unlimited
		# The end may never come, if the kernel crashes.
		dmesg --follow >"$kept/kernel.log" &
		log_follower=$!
	fi
	echo "$marker" >/dev/kmsg
}

# Shows the end of a file, unless it is empty. Usage: show TITLE FILE
show() {
	local lines most=100
	mapfile -t lines <"$2"
	[ ${#lines[@]} -gt 0 ] || return 0
	if [ ${#lines[@]} -gt $most ]; then
		say "$1 (the last $most of ${#lines[@]} lines; ARTIFACTS keeps all)"
		lines=("${lines[@]: -most}")
	else
		say "$1"
	fi
	printf '%s\n' "${lines[@]}" >&2
}

# Killing the processes destroys their QPs, so this comes first.
report_timeout() {
	say "The command has run for $limit s, which is its TIMEOUT"
	ps --cols 160 -o pid,stat,wchan:20,args -p "$(paste -sd, "$1/cgroup.procs")" >"$own/processes"
	show "Its processes" "$own/processes"
	# This leaves out the kernel's own QP 1.
	rdma -dd resource show qp type RC,UC,UD,XRC_INI,XRC_TGT >"$kept/qps.txt"
	if [ -s "$kept/qps.txt" ]; then say "Each QP, and what it waits for"; else say "There is no QP"; fi
	cat "$kept/qps.txt" >&2
}

report_faults() {
	local file device line
	for file in /sys/kernel/debug/rust_rxe/*/faults; do
		[ -e "$file" ] || continue
		device=${file%/faults}
		while IFS= read -r line; do echo "${device##*/}: $line"; done <"$file"
	done >"$own/faults"
	[ -s "$own/faults" ] || return 0
	cp "$own/faults" "$kept/faults.txt"
	show "How often each fault rule fired" "$own/faults"
}

# The devices are new, so a counter that is not 0 has moved. Usage: report STATUS
report() {
	report_faults
	[[ $1 -ne 0 || -n $artifacts$strict ]] || return 0
	[ -z "$artifacts" ] || { kill "$log_follower" && wait "$log_follower"; }
	dmesg >"$kept/kernel.log"
	sed "0,/$marker/d" "$kept/kernel.log" >"$own/log"
	# A long run can push the marker out of the log.
	grep -q "$marker" "$kept/kernel.log" || cp "$kept/kernel.log" "$own/log"
	grep rust_rxe "$own/log" >"$kept/driver.log"
	rdma statistic show |
		awk '{ for (i = 1; i < NF; i += 2) if ($i == "link") port = $(i + 1); else print port, $i, $(i + 1) }' >"$kept/counters.txt"

	# A program can break a rule of the strict mode, and not notice.
	[[ $1 -eq 0 && -z $strict ]] || show "The driver's log" "$kept/driver.log"
	[ "$1" -ne 0 ] || return 0
	grep -E 'segfault at|traps: |Out of memory' "$own/log" >"$own/deaths"
	show "The kernel's log" "$own/deaths"
	awk -v healthy="$healthy_counters" '$3 != 0 && $2 !~ healthy' "$kept/counters.txt" >"$own/moved"
	show "The error counters that moved" "$own/moved"
	[[ -s $kept/driver.log || -s $own/moved ]] ||
		say "The command exited with $1. The driver logged nothing, and no error counter moved"
	[ -z "$artifacts" ] || say "The logs, the counters and any core files are in $artifacts"
}
