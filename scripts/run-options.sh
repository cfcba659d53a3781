# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034 # run and the guest use the variables
# Reads the options of scripts/run, and refuses what is wrong on its face. Needs lib.sh.

# What run-vm and the guest are told.
readonly settings=(
	line terminal dir cwd work places variables cpus memory hosts mtu network parameters strict card
	faults faults_in_file limit artifacts pcap provider
)
line=${CMD:-} terminal='' prepare='' dir='' cwd=/src work='' cpus=2 memory=4G hosts=2 mtu=1500
strict='' card='' faults='' faults_in_file='' limit='' artifacts='' pcap='' provider=stock
variables=() network=() parameters=()
# For each path in the guest, the host's folder that is there.
declare -A places=()

# Names the option in hand both ways, as make and as this script take it.
refuse() {
	local variable=${option#--}
	variable=${variable^^}
	die "${variable//-/_} ($option) $*"
}

# Usage: split ARRAY TEXT
split() { read -rd '' -a "$1" <<<"$2" || true; }

# Usage: number VARIABLE LEAST MOST WHAT
number() {
	[[ $value =~ ^[1-9][0-9]{0,8}$ && $value -ge $2 && $value -le $3 ]] || refuse "is $4 from $2 to $3, not '$value'"
	printf -v "$1" %s "$value"
}

read_memory() {
	local mebibytes most
	most=$(awk '$1 == "MemTotal:" { print int($2 / 1024) }' /proc/meminfo)
	[[ ${value^^} =~ ^([1-9][0-9]{0,8})([MG])(I?B)?$ ]] || refuse "is a size such as 512M or 8G, not '$value'"
	mebibytes=${BASH_REMATCH[1]}
	[ "${BASH_REMATCH[2]}" = M ] || mebibytes=$((mebibytes * 1024))
	# The default is allowed anywhere, since a guest takes only the memory that it touches.
	[[ $mebibytes -ge 512 && ($mebibytes -le $most || $mebibytes -le 4096) ]] ||
		refuse "is from 512M to this machine's ${most}M, not '$value'"
	memory=${mebibytes}M
}

# Takes the values as this script got them, before it set variables of its own.
read_variables() {
	local names name entries entry
	split names "$value"
	mapfile -td '' entries </proc/$$/environ
	for name in "${names[@]}"; do
		[[ $name =~ ^[A-Za-z_][A-Za-z0-9_]*$ ]] || refuse "takes the names of variables, not '$name'"
		for entry in "${entries[@]}"; do
			[[ $entry != "$name="* ]] || { variables+=("$entry") && continue 2; }
		done
		refuse "names '$name', which is not in the environment"
	done
}

# The guest needs its own copy of these.
is_system_folder() {
	[[ $1 =~ ^/(bin|dev|etc|lib|lib64|run|sbin|var|usr(/(bin|lib|lib64|libexec|sbin|share|lib/[^/]*-linux-gnu))?)?$ ]] ||
		[[ $1/ =~ ^/(proc|sys|run/(host|netns|rust_rxe))/ ]]
}

# A build may have recorded the path with its symbolic links, or without.
place() {
	local real named
	real=$(realpath -- "$1") named=$(realpath --no-symlinks -- "$1")
	! is_system_folder "$real" || return 1
	places[$real]=$real
	[[ ! $named -ef $real ]] || is_system_folder "$named" || places[$named]=$real
}

read_shares() {
	local folders=("$value") folder
	[ -d "$value" ] || split folders "$value"
	for folder in "${folders[@]}"; do
		[ -d "$folder" ] || refuse "names '$folder', which is not a folder"
		place "$folder" || refuse "names '$folder', which would hide the guest's own system"
	done
}

# Drops each place that another contains, and decides how DIR is also shown at /work.
arrange_places() {
	local path outer
	for path in "${!places[@]}"; do
		for outer in "${!places[@]}"; do
			[[ $path != "$outer"/* ]] || unset 'places[$path]'
		done
	done
	[[ -n $dir && -z ${places[/work]:-} ]] || return 0
	work=bind
	for path in "${!places[@]}"; do [[ $path != /work/* ]] || work=union; done
}

read_dir() {
	[ -d "$DIR" ] || die "DIR is not a folder: $DIR"
	dir=$(realpath -- "$DIR")
	if place "$DIR"; then cwd=$dir; else cwd=/work; fi
}

# Sets a variable to the full path of something that is, or can be made, a writable file or folder.
# Usage: output VARIABLE -f|-d WHAT
output() {
	local kind=$2 path existing
	path=$(realpath -m -- "$value") existing=$path
	until [ -e "$existing" ]; do existing=$(dirname -- "$existing"); done
	[ "$existing" = "$path" ] || kind=-d
	test "$kind" "$existing" -a -w "$existing" || refuse "names '$value', which cannot be written as a $3"
	printf -v "$1" %s "$path"
}

# An empty value leaves the default.
read_value() {
	case $option in
	--share) read_shares ;;
	--env) read_variables ;;
	--cpus) number cpus 1 64 "a count" ;;
	--memory) read_memory ;;
	--hosts) number hosts 1 16 "a count" ;;
	--mtu) number mtu 352 65535 "a number of bytes" ;;
	--network) split network "$value" ;;
	--params) split parameters "$value" ;;
	--strict)
		[[ $value = [01] ]] || refuse "is 1 or 0, not '$value'"
		strict=${value#0}
		;;
	--card) card=$value ;;
	--provider)
		[[ $value =~ ^(stock|rust_rxe)$ ]] || refuse "is stock or rust_rxe, not '$value'"
		provider=$value
		;;
	--faults) faults=$value ;;
	--faults-file)
		[[ -r $value && ! -d $value ]] || refuse "names '$value', which is not a file that can be read"
		faults_in_file=$(<"$value")
		;;
	--timeout) number limit 1 1000000 "a number of seconds" ;;
	--artifacts) output artifacts -d folder ;;
	--pcap) output pcap -f file ;;
	esac
}

read_options() {
	local option value
	while [ $# -gt 0 ]; do
		option=${1%%=*}
		case $option in
		--help) sed -n '4,/^set /s/^# \?//p' "$0" && exit ;;
		--terminal) terminal=1 ;;
		--prepare) prepare=1 ;;
		--share | --env | --cpus | --memory | --hosts | --mtu | --network | --params | --strict | --card | \
			--faults | --faults-file | --timeout | --artifacts | --pcap | --provider)
			[[ $1 = *=* || $# -gt 1 ]] || refuse "needs a value"
			if [[ $1 = *=* ]]; then value=${1#*=}; else value=$2 && shift; fi
			[ -z "$value" ] || read_value
			;;
		*) die "no such option: '$1'; see scripts/run --help" ;;
		esac
		shift
	done
	if [ -n "$terminal" ]; then
		[ -t 0 ] || die "'make shell' needs a terminal; 'make run CMD=...' does not"
	elif [ -z "$line$prepare" ]; then
		die "name a command: make run CMD='ibv_devinfo' [DIR=folder] [PACKAGES='name...']"
	fi
	[ -z "${DIR:-}" ] || read_dir
	arrange_places
}
