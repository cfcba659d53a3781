# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Reads a kernel's configuration, and says which kernels can load rust_rxe. Needs lib.sh.

readonly oldest_series=6.18

# Usage: option TREE NAME
option() { sed -n "s/^CONFIG_$2=\"\?\([^\"]*\)\"\?\$/\1/p" -- "$1/.config"; }

# Prints 7.3 for 7.3.8+deb13-amd64.
series_of() { [[ ! $1 =~ ^[0-9]+\.[0-9]+ ]] || echo "${BASH_REMATCH[0]}"; }

# Usage: at_least OLDEST VERSION
at_least() { printf '%s\n' "$@" | sort -VC; }

# Prints the folder of a tree's Rust metadata, or fails. Ubuntu has it in a package beside the
# headers, and the link to it dangles for an HWE kernel.
find_metadata() {
	local tree folder
	tree=$(realpath -m -- "$1")
	for folder in "$tree/rust" "${tree%/*}"/linux*-lib-rust-"${tree##*/linux-headers-}/rust"; do
		[ ! -f "$folder/libkernel.rmeta" ] || { echo "$folder" && return; }
	done
	return 1
}

# Usage: require_series RELEASE
require_series() {
	local series
	series=$(series_of "$1")
	[ -z "$series" ] || at_least $oldest_series "$series" ||
		die "rust_rxe needs Linux $oldest_series or later, not $1 ('make run' boots a kernel that can load it)"
}

# NAME is what the messages call the kernel. Usage: require_support TREE NAME
require_support() {
	local tree=$1 name=$2 needed
	require_series "$(sed -n 's/^# Linux\/[^ ]* \([^ ]*\) Kernel Configuration$/\1/p' -- "$tree/.config")"
	[ "$(option "$tree" RUST)" = y ] ||
		die "$name has no Rust support, and rust_rxe needs CONFIG_RUST=y ('make run' boots a kernel that has it)"
	[ -n "$(option "$tree" X86_64)$(option "$tree" ARM64)" ] ||
		die "$name is for neither x86-64 nor arm64, the architectures that rust_rxe supports"
	[ -z "$(option "$tree" PREEMPT_RT)" ] ||
		die "$name is a real-time kernel (CONFIG_PREEMPT_RT), which rust_rxe does not support"
	for needed in MODULES INFINIBAND{,_USER_ACCESS,_ON_DEMAND_PAGING,_VIRT_DMA} IPV6 NET_UDP_TUNNEL CRC32; do
		[ -n "$(option "$tree" "$needed")" ] || die "$name lacks CONFIG_$needed, which rust_rxe needs"
	done
}
