# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # provision sets the variables, and sources this
#
# The kernels other than the stock one. Each has a folder in /opt/rust_rxe, with a tree in `build`.
#
#   VERSION-FLAVOUR             A kernel to boot, such as 6.18-amd64 or 7.3-arm64-16k. It is
#                               Debian's, or a small one where Debian has only the source
#   SERIES-minimal[-VARIANT]    A tree with the fewest options, to compile against

readonly opt=/opt/rust_rxe

# These indices also have sources and the other architecture, which the root's own must not.
kernel_index() {
	mkdir -p $opt/apt/lists/partial
	sed -n 'p; s/^deb /deb-src /p' /etc/apt/sources.list.d/backports.list >$opt/apt/sources.list
	cat >$opt/apt/config <<-END
		Dir::Etc::SourceList "$opt/apt/sources.list";
		Dir::Etc::SourceParts "-";
		Dir::State::Lists "$opt/apt/lists";
		Dir::State::Status "/dev/null";
		APT::Architectures { "amd64"; "arm64"; };
		APT::Sandbox::User "root";
	END
	indexed apt-get update -qq
}

indexed() { APT_CONFIG=$opt/apt/config "$@"; }

# Usage: unpack FOLDER PACKAGE...
unpack() {
	local work deb
	work=$(mktemp -d -p /var/tmp)
	(cd "$work" && indexed apt-get download -q -- "${@:2}")
	mkdir -p "$1"
	for deb in "$work"/*.deb; do dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C "$1"; done
	rm -r "$work"
}

not_offered() {
	[ -z "${folder:-}" ] || rm -r "$folder"
	printf "error: Debian's backports offer no Linux %s\n" "$1" >&2
	exit "$not_offered_status"
}

source_versions() { indexed apt-cache madison linux | awk '$NF == "Sources" { print $3 }' | sort -Vr; }

newest_source() { source_versions | awk -v prefix="$1." 'index($0, prefix) == 1 && !found++'; }

kernel_source() {
	local work=$opt/sources/unpacking
	rm -rf "$work" "$source"
	mkdir -p $work
	(cd $work && indexed apt-get source -q --only-source "linux=$version" >/dev/null)
	mv $work/linux-*/ "$source"
	rm -r $work
}

fetch_source() {
	source=$opt/sources/$version
	record=source-$version step kernel_source "Unpacking the source of Linux $version"
}

# What Ubuntu 26.04 builds its kernel with. Debian has no such package.
ubuntu_rustc() {
	python3 -m venv $opt/rattler
	$opt/rattler/bin/pip install -q -r "$checkout/scripts/packages/rattler"
	rm -rf $opt/rustc-1.93
	SSL_CERT_FILE=$PIP_CERT $opt/rattler/bin/python "$checkout/scripts/conda-install" $opt/rustc-1.93 \
		"rust 1.93.*" "rust-src 1.93.*" "rust-std-$(uname -m)-unknown-linux-gnu 1.93.*"
	ln -sf $opt/rustc-1.93/bin/rustc /usr/local/bin/rustc-1.93
}

# Its package would replace the compiler of the stock kernel, so it is only unpacked.
newest_rustc() {
	local folder=$opt/$rustc
	apt_install "$(indexed apt-cache depends "libstd-rust-${rustc#rustc-}" | grep -om1 'libllvm[0-9]*')"
	unpack "$folder" rustc rust-src libstd-rust-dev "libstd-rust-${rustc#rustc-}"
	printf '#!/bin/sh\nLD_LIBRARY_PATH=%s exec %s "$@"\n' "$folder/usr/lib/$(gcc -dumpmachine)" \
		"$folder/usr/bin/rustc" >"/usr/local/bin/$rustc"
	chmod +x "/usr/local/bin/$rustc"
}

# Debian's compiler has had a point release since it built the older kernels, and the version is
# part of each symbol's name. Claiming the old one is good enough for a virtual machine.
impersonate_rustc() {
	local wanted
	wanted=$(sed -n 's/^CONFIG_RUSTC_VERSION_TEXT="rustc \(.*\)"$/\1/p' "$1")
	rustc=rustc
	[ "$(rustc --version)" != "rustc $wanted" ] || return 0
	rustc=rustc-$(cut -d. -f1,2 <<<"$wanted")
	[[ $(rustc --version) = "${rustc/-/ }."* ]] || die "Linux $release needs rustc $wanted, and Debian 13 has $(rustc --version)"
	printf '#!/bin/bash\nexport RUSTC_FORCE_RUSTC_VERSION=%q RUSTC_OVERRIDE_VERSION_STRING=%q\nexec rustc "$@"\n' \
		"$wanted" "$wanted" >"/usr/local/bin/$rustc"
	chmod +x "/usr/local/bin/$rustc"
}

cross_compiler() { apt_install "gcc-$(tr _ - <<<"$(machine_of "$arch")")-linux-gnu" "libc6-dev-$arch-cross"; }

# Sets `toolchain` to the arguments with which Kbuild compiles for $arch.
choose_toolchain() {
	toolchain=(ARCH="${arch/amd64/x86_64}")
	[ "$arch" != "$(host_arch)" ] || return 0
	record=cross-$arch step cross_compiler "Installing the compiler for $arch"
	toolchain+=(CROSS_COMPILE="$(machine_of "$arch")-linux-gnu-")
}

# Sets `release`, `version` and `packages` to the newest kernel that has modules and source.
# Debian has split the image into a binary and its modules since 6.19, and keeps only the binary.
find_debian_kernel() {
	local sources
	sources=$(source_versions)
	for release in $(indexed apt-cache pkgnames linux-image- | sed 's/^linux-image-//' | sort -Vr); do
		[[ $release = "$kernel" || $release = "${kernel%%-*}".*+deb13-"${kernel#*-}" ]] || continue
		packages=("linux-image-$release:$arch")
		if [ -n "$(indexed offered_version "linux-binary-$release:$arch")" ]; then
			packages=(linux-{base,binary,modules,headers}-"$release:$arch")
		fi
		version=$(indexed offered_version "${packages[-1]}")
		[ -z "$version" ] || ! grep -qxF "$version" <<<"$sources" || return 0
	done
	return 1
}

debian_kernel() {
	local files=$folder/packages modules=/usr/lib/modules/$release headers
	unpack "$files" "${packages[@]}"
	mkdir -p "$folder/build" /usr/lib/modules
	mv "$(find "$files" -name 'vmlinuz*' -type f)" "$folder/vmlinuz-$release"
	ln -s "vmlinuz-$release" "$folder/vmlinuz"
	# The release may also be installed as a package, whose links must stay.
	rm -f "$files$modules"/{build,source}
	cp -alT --remove-destination "$files$modules" "$modules"
	depmod "$release"

	headers=$files/usr/src/linux-headers-$release
	if [ -d "$headers" ]; then
		cp "$headers"/{.config,Module.symvers} "$folder/build/"
	else
		cp "$files/boot/config-$release" "$folder/build/.config"
		if [ "$arch" = amd64 ]; then "$source/scripts/extract-vmlinux" "$folder/vmlinuz"; else zcat -f <"$folder/vmlinuz"; fi \
			>"$files/vmlinux"
		"$checkout/scripts/list-exports" "$files/vmlinux" "$modules" >"$folder/build/Module.symvers"
	fi
	rm -r "$files"
	impersonate_rustc "$folder/build/.config"
	make -s -j"$(nproc)" -C "$source" O="$folder/build" "${toolchain[@]}" RUSTC="$rustc" KERNELRELEASE="$release" \
		olddefconfig modules_prepare
}

wanted_options() {
	case $kernel in
	*-minimal-arm64-64k) cat "$checkout/scripts/minimal.config" - <<<CONFIG_ARM64_64K_PAGES=y ;;
	*-minimal*) cat "$checkout/scripts/minimal.config" ;;
	*) cat "$checkout"/scripts/{small,modversions}.config ;;
	esac
}

bootable_kernel() {
	local flavour=${kernel#*-}
	arch=${flavour%%-*}
	if find_debian_kernel; then
		fetch_source
		choose_toolchain
		say "Preparing Linux $release (a few minutes)"
		debian_kernel
		return
	fi
	version=$(newest_source "${kernel%%-*}")
	[[ -n $version && $flavour = amd64 && $(host_arch) = amd64 ]] || not_offered "${kernel%%-*} for $flavour"
	fetch_source
	step ubuntu_rustc "Installing rustc 1.93" "$lists/rattler"
	say "Building a small Linux $version, since Debian has no modules for it (about half an hour)"
	wanted_options >"$folder/options"
	"$checkout/scripts/build-kernel" "$source" "$folder/options" "$folder" RUSTC=rustc-1.93
}

tree_to_compile_for() {
	version=$(newest_source "${kernel%%-*}") arch=$(host_arch) rustc=rustc
	[ -n "$version" ] || not_offered "${kernel%%-*}"
	fetch_source
	wanted_options >"$folder/options"
	case $kernel in
	*-arm64-64k) arch=arm64 ;;
	*-newest-rustc)
		rustc=rustc-$(indexed offered_version rustc | cut -d. -f1,2)
		record=$rustc step newest_rustc "Installing $rustc"
		;;
	7.0-*)
		rustc='rustc-1.93'
		step ubuntu_rustc "Installing rustc 1.93" "$lists/rattler"
		;;
	esac
	choose_toolchain
	say "Preparing the tree $kernel (about two minutes)"
	"$checkout/scripts/configure-kernel" "$source" "$folder/options" "$folder/build" "${toolchain[@]}" RUSTC="$rustc"
	make -s -j"$(nproc)" -C "$folder/build" "${toolchain[@]}" RUSTC="$rustc" modules_prepare
}

is_ready() {
	[ "$(cat "$folder/ready" 2>/dev/null)" = "$(rustc --version)" ] &&
		{ [ ! -f "$folder/options" ] || wanted_options | cmp -s "$folder/options"; }
}

# A kernel that is ready is kept, whatever Debian offers by then.
other_kernel() {
	local kernel=$1 folder=$opt/$1 release version source arch rustc packages toolchain
	! is_ready || return 0
	step source_packages "Installing what unpacks Debian's sources" "$lists/sources"
	kernel_index
	# A build of our own that was interrupted goes on where it stopped.
	[[ ! -f $folder/ready && -f $folder/options ]] || rm -rf "$folder"
	mkdir -p "$folder"
	if [[ $kernel = *-minimal* ]]; then tree_to_compile_for; else bootable_kernel; fi
	rustc --version >"$folder/ready"
}

source_packages() { install_list sources; }
