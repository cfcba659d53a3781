# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # the variables come from the settings
# Captures each RoCE frame once: on the switch, or on the lo of a host that sends to itself.
# Needs lib.sh.

declare -A capturers=()
capture_writers=()

# cat gathers tcpdump's short writes, each of which would wait for the host.
# Usage: capture NAMESPACE INTERFACE BUFFER_KIB FILTER LONGEST_FRAME
capture() {
	mkfifo "$own/$1.frames"
	cat <"$own/$1.frames" >"$state/$1.pcap" &
	capture_writers+=($!)
	nice -n -20 ip netns exec "$1" tcpdump -Z root --immediate-mode -i "$2" -B "$3" -s "$5" -w - "$4" \
		>"$own/$1.frames" 2>"$own/$1.tcpdump" &
	capturers[$1]=$!
}

start_capture() {
	local host name roce='udp dst port 4791' kibibytes
	# An eighth of the memory, and no more than an emulated CPU clears in a moment.
	kibibytes=$((${memory%[MG]} * 128))
	[[ $memory = *M && $kibibytes -lt 131072 ]] || kibibytes=131072
	capture switch switch $((kibibytes / 2)) "$roce or (vlan and $roce)" $((mtu < 4200 ? mtu + 18 : 4218))
	for ((host = 0; host < hosts; host++)); do
		capture "host$host" lo $((kibibytes / 2 / hosts)) "$roce" 4218
	done
	for name in "${!capturers[@]}"; do wait_for "tcpdump on $name" grep -qs listening "$own/$name.tcpdump"; done
}

# A signal makes tcpdump abandon what it has not read. It polls only when there is nothing.
has_read_all() { [[ ! -e /proc/$1 || $(<"/proc/$1/wchan") = *poll* ]]; }

stop_capture() {
	local name dropped deadline=$((SECONDS + 20))
	for name in "${!capturers[@]}"; do
		until has_read_all "${capturers[$name]}" || [ $SECONDS -ge $deadline ]; do sleep 0.05; done
	done
	kill "${capturers[@]}"
	wait "${capturers[@]}" "${capture_writers[@]}"
	dropped=$(awk '/dropped by kernel/ { sum += $1 } END { print sum + 0 }' "$own"/*.tcpdump)
	[ "$dropped" -eq 0 ] || say "The capture lacks about $dropped frames, which came faster than they could be written"
}
