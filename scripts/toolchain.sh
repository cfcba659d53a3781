# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Finds the tools that built a kernel. Needs lib.sh.
#
# Each find_ function takes the kernel's tree, and prints a command or fails.

# shellcheck source=scripts/kernel-config.sh
. "$(dirname "${BASH_SOURCE[0]}")/kernel-config.sh"

readonly oldest_bindgen=0.71

version_of() { "$1" --version 2>/dev/null | sed -n 1p; }

# Usage: first_with_version PATTERN COMMAND...
first_with_version() {
	local command
	for command in "${@:2}"; do
		# shellcheck disable=SC2053 # it is a pattern
		[[ $(version_of "$command") != $1 ]] || { echo "$command" && return; }
	done
	return 1
}

# Prints 1.85 for a tree whose RUSTC was 1.85.1. Usage: tool_series TREE RUSTC|BINDGEN
tool_series() { series_of "$(option "$1" "$2_VERSION_TEXT" | cut -d' ' -f2)"; }

# No other will do: rustc reads only its own metadata, and symbol names depend on its version.
find_rustc() {
	local series candidates command
	series=$(tool_series "$1" RUSTC)
	candidates=(rustc "rustc-$series" /usr/bin/rustc "/usr/lib/rust-$series/bin/rustc"
		"${RUSTUP_HOME:-${HOME:-}/.rustup}/toolchains/"*/bin/rustc)
	[ -z "${RUSTC:-}" ] || candidates=("$RUSTC")
	for command in "${candidates[@]}"; do
		[ "$(version_of "$command")" != "$(option "$1" RUSTC_VERSION_TEXT)" ] || { echo "$command" && return; }
	done
	return 1
}

# It need not be the kernel's own, which on Ubuntu 24.04 lacks options that the module uses.
find_bindgen() {
	local candidates command series
	candidates=(bindgen "bindgen-$(tool_series "$1" BINDGEN)" "bindgen-$oldest_bindgen" /usr/bin/bindgen{,-[0-9]*})
	[ -z "${BINDGEN:-}" ] || candidates=("$BINDGEN")
	for command in "${candidates[@]}"; do
		series=$(series_of "$(version_of "$command" | cut -d' ' -f2)") || continue
		! at_least $oldest_bindgen "${series:-0}" || { echo "$command" && return; }
	done
	return 1
}

# Prints the name that `uname -m` gives the tree's architecture.
tree_machine() { if [ "$(option "$1" ARM64)" = y ]; then echo aarch64; else echo x86_64; fi; }

cross_prefix() {
	if [ -n "${CROSS_COMPILE:-}" ]; then
		echo "$CROSS_COMPILE"
	elif [ "$(tree_machine "$1")" != "$(uname -m)" ]; then
		echo "$(tree_machine "$1")-linux-gnu-"
	fi
}

gcc_series() { echo $((10#0$(option "$1" GCC_VERSION | tr -cd 0-9) / 10000)); }

# A kernel that names gcc-NN was not built by the system's default, which may lack its options.
find_gcc() {
	local prefix series named candidates
	prefix=$(cross_prefix "$1") series=$(gcc_series "$1")
	named=$(option "$1" CC_VERSION_TEXT | cut -d' ' -f1)
	candidates=("${prefix}gcc" "${prefix}gcc-$series")
	# Kbuild warns unless the name is the same too.
	[[ -n ${CROSS_COMPILE:-} || ! $named =~ ^$(tree_machine "$1")-linux-gnu-gcc(-[0-9]+)?$ ]] ||
		candidates=("$named" "${candidates[@]}")
	first_with_version "*) $series.*" "${candidates[@]}" ||
		{ [[ $named != *gcc-[0-9]* || -n ${CROSS_COMPILE:-} ]] && first_with_version '?*' "${prefix}gcc"; }
}

# Kbuild hands these to make and the shell unquoted.
require_plain() {
	local word
	for word; do
		[[ $word =~ ^[[:alnum:]/._+@~-]*$ ]] ||
			die "Kbuild cannot work in '$word': move it to a path without spaces, quotes or other special characters"
	done
}

# Sets the array `tools` to the arguments that make Kbuild use them. Usage: choose_tools TREE NAME
choose_tools() {
	local tree=$1 name=$2 arch rustc bindgen prefix gcc found
	case $(tree_machine "$tree"):${ARCH:-} in
	x86_64: | x86_64:x86 | x86_64:x86_64 | x86_64:amd64) arch=x86 ;;
	aarch64: | aarch64:arm64 | aarch64:aarch64) arch=arm64 ;;
	*) die "ARCH is '$ARCH', but $name is for $(tree_machine "$tree")" ;;
	esac
	if ! rustc=$(find_rustc "$tree"); then
		found=$(version_of "${RUSTC:-rustc}") || found=missing
		die "$name was built by another rustc, '$(option "$tree" RUSTC_VERSION_TEXT)', and '${RUSTC:-rustc}' is '$found'. Put that compiler on PATH, or name it with RUSTC="
	fi
	bindgen=$(find_bindgen "$tree") ||
		die "rust_rxe needs bindgen $oldest_bindgen or later. Put it on PATH, or name it with BINDGEN="
	prefix=$(cross_prefix "$tree")
	require_plain "$rustc" "$bindgen" "$prefix"
	tools=(ARCH="$arch" RUSTC="$rustc" HOSTRUSTC="$rustc" BINDGEN="$bindgen")
	if [ "$(option "$tree" CC_IS_CLANG)" = y ]; then
		tools+=(LLVM=1)
	else
		gcc=$(find_gcc "$tree") ||
			die "$name needs ${prefix}gcc-$(gcc_series "$tree"), which is missing. Put it on PATH, or name its prefix with CROSS_COMPILE="
		tools+=(CROSS_COMPILE="$prefix" CC="$gcc")
	fi
}
