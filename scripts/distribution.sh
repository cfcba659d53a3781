# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Names the packages that a build for an installed kernel lacks. Installs nothing. Needs lib.sh.

# shellcheck source=scripts/toolchain.sh
. "$(dirname "${BASH_SOURCE[0]}")/toolchain.sh"

headers_of() { echo "/lib/modules/$1/build"; }

system_is() { grep -qsE "^ID(_LIKE)?=(.*[\"' ])?$1([\"' ]|\$)" /etc/os-release; }

# Prints who packaged a kernel: debian, ubuntu or arch. One that the user built has no packages.
packager_of() {
	if [[ $1 = *+deb* ]]; then
		echo debian
	elif system_is ubuntu && [[ $1 =~ ^[0-9.]+-[0-9]+-[a-z] ]]; then
		echo ubuntu
	elif system_is arch && [ -f "/lib/modules/$1/pkgbase" ]; then
		echo arch
	fi
}

# Usage: needs_source RELEASE TREE
needs_source() { [ "$(packager_of "$1")" = debian ] && ! find_metadata "$2" >/dev/null; }

# Ends unless the kernel's headers are there and describe one that can load rust_rxe.
require_headers() {
	local release=$1 headers
	headers=$(headers_of "$release")
	require_series "$release"
	if [ ! -f "$headers/.config" ]; then
		case $(packager_of "$release") in
		debian | ubuntu) die "the headers of Linux $release are missing. Run: apt install linux-headers-$release" ;;
		arch) die "the headers of Linux $release are missing. Run: pacman -S $(<"/lib/modules/$release/pkgbase")-headers" ;;
		esac
		! system_is arch || [ -d "/lib/modules/$release" ] ||
			die "Linux $release is no longer installed: reboot into the kernel that replaced it"
		die "Linux $release has no headers in $headers. Name its tree with KDIR=, or let 'make run' boot a kernel that can load rust_rxe"
	fi
	require_support "$headers" "Linux $release"
}

# During an upgrade, DKMS runs while packages are unpacked but not yet configured.
installed_version() {
	dpkg-query -Wf '${db:Status-Status} ${Version}\n' -- "$1" 2>/dev/null |
		sed -nE 's/^(installed|unpacked|half-configured|triggers-[a-z]+) //p' | sed -n 1p || true
}

offered_versions() { apt-cache madison "$1" 2>/dev/null | awk '$NF == "Packages" { print $3 }' || true; }

# Adds those to `missing` that are not installed. Usage: want PACKAGE[=VERSION]...
want() {
	local package
	for package; do [ -n "$(installed_version "${package%%=*}")" ] || missing+=("$package"); done
}

# No package mends a tool that the user has named.
lacks_rustc() { [ -z "${RUSTC:-}" ] && ! find_rustc "$1" >/dev/null; }
lacks_bindgen() { [ -z "${BINDGEN:-}" ] && ! find_bindgen "$1" >/dev/null; }

# Debian has one rustc at a time, and its backports may hold a newer one than built the kernel.
debian_packages() {
	local release=$1 tree=$2 wanted rustc version='' source elfutils
	wanted=$(option "$tree" RUSTC_VERSION_TEXT | cut -d' ' -f2)
	if rustc=$(find_rustc "$tree"); then
		[ "$("$rustc" --print sysroot)" != /usr ] || version=$(installed_version rustc)
	elif [ -z "${RUSTC:-}" ]; then
		version=$(offered_versions rustc | awk -v prefix="$wanted+" 'index($0, prefix) == 1 && !found++')
		[ -n "$version" ] ||
			die "Linux $release was built by rustc $wanted, which apt does not offer: install a newer kernel, or name Debian's build of that compiler with RUSTC="
		missing+=("rustc=$version" "libstd-rust-dev=$version")
	fi
	find_gcc "$tree" >/dev/null || want "gcc-$(gcc_series "$tree")"
	! lacks_bindgen "$tree" || want bindgen
	want libclang-dev make
	needs_source "$release" "$tree" || return 0

	[ -z "$version" ] || [[ $(installed_version rust-src) = "${version%%+*}+"* ]] || missing+=("rust-src=$version")
	source=linux-source-$(series_of "$release") version=$(installed_version "linux-headers-$release")
	[ "$(installed_version "$source")" = "$version" ] || missing+=("$source=$version")
	want gcc flex bison bc libssl-dev pahole python3 xz-utils
	# A kernel from backports can bring its own libelf, which only headers of that version suit.
	elfutils=$(installed_version libelf1t64)
	want {libelf-dev,libdw-dev}"${elfutils:+=$elfutils}"
}

# Prints the first package if apt knows it, or else the second.
offered_or() { if [ -n "$(offered_versions "$1")" ]; then echo "$1"; else echo "$2"; fi; }

ubuntu_packages() {
	local release=$1 tree=$2 linked
	if ! find_metadata "$tree" >/dev/null; then
		# The link is named after the kernel's source package, and for some flavours the package is too.
		linked=$(readlink -- "$tree/rust" | grep -o '[^/]*-lib-rust-[^/]*') || linked=linux-lib-rust-$release
		linked=$(offered_or "$linked" "linux-lib-rust-$release")
		[ "$(tree_machine "$tree")" = x86_64 ] || [ -n "$(offered_versions "$linked")" ] ||
			die "Ubuntu has no package of Rust metadata for Linux $release on arm64: prepare a tree from that kernel's source, and name it with KDIR="
		want "$linked"
	fi
	! lacks_rustc "$tree" || want "rustc-$(tool_series "$tree" RUSTC)"
	find_gcc "$tree" >/dev/null || want "gcc-$(gcc_series "$tree")"
	! lacks_bindgen "$tree" || want "$(offered_or "bindgen-$oldest_bindgen" bindgen)"
	want libclang-dev make
}

# Arch offers only its newest rustc, and a kernel is not rebuilt when that moves on.
arch_packages() {
	local release=$1 tree=$2 version
	version=$(option "$tree" RUSTC_VERSION_TEXT | sed -n 's/.*(Arch Linux rust \(.*\))$/\1/p')
	if [ -n "$version" ] && lacks_rustc "$tree"; then
		[ "$(LC_ALL=C pacman -Si rust 2>/dev/null | awk '$1 == "Version" && !found++ { print $3 }')" = "$version" ] ||
			die "Linux $release was built by rust $version, which pacman does not offer; its cache or the Arch Linux Archive has the file. Run: pacman -U /var/cache/pacman/pkg/rust-$version-$(uname -m).pkg.tar.zst"
		missing+=(rust)
	fi
	find_gcc "$tree" >/dev/null || missing+=(gcc)
	! lacks_bindgen "$tree" || missing+=(rust-bindgen)
}

# Ends with the install line, unless all is there to build against TREE, or to prepare Debian's.
# Usage: require_packages RELEASE TREE
require_packages() {
	local missing=() installer='apt install'
	case $(packager_of "$1") in
	debian) debian_packages "$@" ;;
	ubuntu) ubuntu_packages "$@" ;;
	arch)
		installer='pacman -S'
		arch_packages "$@"
		;;
	esac
	[ ${#missing[@]} -eq 0 ] || die "packages are missing. Run: $installer ${missing[*]}"
	needs_source "$@" || find_metadata "$2" >/dev/null ||
		die "the headers of Linux $1 lack its Rust metadata (rust/libkernel.rmeta): name a tree that has it with KDIR="
}
