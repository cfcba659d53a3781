# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What the scripts share.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${RUST_RXE_CACHE:-/var/cache/rust_rxe}
# shellcheck disable=SC2034 # used by the scripts that source this file
root=$cache/root

# shellcheck disable=SC2034
readonly stock_series=7.3 not_offered_status=69

say() { if [ -t 2 ]; then printf '\033[1m==> %s\033[0m\n' "$*"; else printf '==> %s\n' "$*"; fi >&2; }

die() {
	printf 'error: %s\n' "$*" >&2
	exit 1
}

# Runs the calling script again as root, after saying why.
become_root() {
	local reason=$1
	shift
	[ "$(id -u)" -ne 0 ] || return 0
	command -v sudo >/dev/null || die "root is needed to $reason, and sudo is not installed"
	sudo -n true 2>/dev/null || say "sudo is needed to $reason"
	exec sudo --preserve-env=http_proxy,https_proxy,no_proxy,TERM \
		env RUST_RXE_CACHE="$cache" RUST_RXE_USER="$(id -u):$(id -g)" \
		KERNEL="${KERNEL:-}" VM_ARCH="${VM_ARCH:-}" MIRROR="${MIRROR:-}" "$checkout/scripts/${0##*/}" "$@"
}

# Usage: wait_for WHAT COMMAND...
wait_for() {
	local deadline=$((SECONDS + 30))
	until "${@:2}"; do
		[ $SECONDS -lt $deadline ] || die "waited 30 s for $1"
		sleep 0.05
	done
}

# In a guest. Usage: load_module FILE [OTHER_MODULE...] [-- PARAMETER...]
load_module() {
	local file=$1 needed
	grep -q virtme_hostname= /proc/cmdline || die "this loads a kernel module, so it runs only in the virtual machine"
	IFS=, read -ra needed < <(modinfo -F depends "$file")
	while shift && [ "${1:---}" != -- ]; do needed+=("$1"); done
	modprobe -a "${needed[@]}"
	insmod "$file" "${@:2}" && return
	dmesg --notime | grep rust_rxe | grep -v taint >&2 || true
	die "the module did not load${2:+ with ${*:2}}"
}

# An architecture goes by Debian's name, amd64 or arm64.
host_arch() { uname -m | sed 's/^x86_64$/amd64/; s/^aarch64$/arm64/'; }

machine_of() { sed 's/^amd64$/x86_64/; s/^arm64$/aarch64/' <<<"$1"; }

arch_of_kernel() { grep -oE 'amd64|arm64' <<<"$1" || host_arch; }

# Where a guest's files are in the build root: nowhere special, if its architecture is the host's.
guest_root() { [ "$1" = "$(host_arch)" ] || echo "/opt/rust_rxe/guest-$1"; }
