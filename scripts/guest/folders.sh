# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # the variables come from the settings
# Moves the user's folders from under /run/host to where the command expects them. Needs lib.sh.

# Most of the root is read-only, so its last folder on the way may first need a writable layer.
make_mount_point() {
	local parent=$1 layer
	! mkdir -p "$1" 2>/dev/null || return 0
	until [ -d "$parent" ]; do parent=${parent%/*}; done
	layer=$(mktemp -d -p "$own")
	mkdir "$layer"/{upper,work}
	env -C "$parent" mount -t overlay -o "lowerdir=.,upperdir=$layer/upper,workdir=$layer/work" overlay "$parent"
	mkdir -p "$1"
}

# A folder under /work needs a mount point there, which must not be made in DIR. So /work is then a
# union of those mount points and DIR, with writes going to the folders that DIR has.
unite_at_work() {
	local path
	mkdir "$own/dir"
	mount --rbind "/run/host$dir" "$own/dir"
	for path in "${!places[@]}"; do [[ $path != /work/* ]] || mkdir -p "$own$path"; done
	# It would log to the console.
	busybox syslogd -O "$own/syslog"
	mergerfs -o category.create=epff,minfreespace=0,cache.files=auto-full,inodecalc=path-hash,noforget,allow_other \
		"$own/work=RO:$own/dir=RW" /work
}

mount_folders() {
	local path
	case $work in
	bind) mount --rbind "/run/host$dir" /work ;;
	union) unite_at_work ;;
	esac
	# A new layer hides the mounts below it, so all layers come first.
	for path in "${!places[@]}"; do [ -d "$path" ] || make_mount_point "$path"; done
	for path in "${!places[@]}"; do mount --rbind "/run/host${places[$path]}" "$path"; done
}
