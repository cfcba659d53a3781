# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # provision sets the variables, and sources this
#
# The files of a guest whose architecture is not the host's. Its programs cannot run here, so its
# packages are unpacked and never configured.

emulator_and_mmdebstrap() { apt_install mmdebstrap "$(emulator_package "$guest_arch")"; }

# The little of the packages' own set-up that programs cannot do without.
configure_guest() {
	local guest=$1 link
	cp "$guest/usr/share/base-passwd/passwd.master" "$guest/etc/passwd"
	cp "$guest/usr/share/base-passwd/group.master" "$guest/etc/group"
	echo tcpdump:x:101:65534::/nonexistent:/usr/sbin/nologin >>"$guest/etc/passwd"
	mkdir -p "$guest"/{src,work,opt,mnt,srv,home,usr/local,usr/lib/modules}
	rm -rf "$guest/var/run"
	ln -s /run "$guest/var/run"
	for link in awk=mawk which=which.debianutils cc=gcc c++=g++ mpirun=mpirun.openmpi; do
		[[ ! -L $guest/usr/bin/${link#*=} && ! -f $guest/usr/bin/${link#*=} ]] ||
			ln -sf "${link#*=}" "$guest/usr/bin/${link%=*}"
	done
	# Bytecode is the same everywhere, and an emulated CPU would compile it again at each boot.
	find "$guest/usr/lib" -maxdepth 1 -name 'python3*' -exec python3 -m compileall -qq -j0 -s "$guest" -p / {} + || true

	# The guest boots on the build root like any other, and this is its first process.
	cat >"$guest/enter" <<-END
		#!$2/usr/bin/busybox sh
		busybox=$2/usr/bin/busybox
		\$busybox mount --bind $2 $2
		for folder in /src /opt /usr/lib/modules; do \$busybox mount --bind \$folder $2\$folder; done
		cd $2 && \$busybox mount --move . / && exec ./usr/bin/busybox chroot . /src/scripts/vm-init
	END
	chmod +x "$guest/enter"
}

# Usage: guest_packages NAME...
guest_packages() {
	local guest names recipe
	guest=$(guest_root "$guest_arch")
	names=$({ cat "$guest/packages" 2>/dev/null || true; printf '%s\n' "$@"; } | sort -u)
	recipe=$({ declare -f configure_guest && echo "$names"; } | sha256sum)
	[ "$recipe" != "$(cat "$guest/ready" 2>/dev/null)" ] || return 0
	record=emulator-$guest_arch step emulator_and_mmdebstrap "Installing the emulator for $guest_arch"
	say "Unpacking the programs of the $guest_arch guest"
	rm -rf "$guest.new"
	mmdebstrap --quiet --variant=extract --mode=root --architectures="$guest_arch" \
		--include="?and(?essential,?architecture($guest_arch))" --include="mawk,netbase,${names//$'\n'/,}" \
		trixie "$guest.new" /etc/apt/sources.list
	configure_guest "$guest.new" "$guest"
	echo "$names" >"$guest.new/packages"
	echo "$recipe" >"$guest.new/ready"
	rm -rf "$guest"
	mv "$guest.new" "$guest"
}
