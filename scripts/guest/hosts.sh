# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154 # the variables come from the settings
# The hosts and what joins them. Needs lib.sh.
#
# Host N is the namespace hostN, with rxeN on eth0. Its addresses end in N + 1. The first is the
# initial namespace, and the second is also called "peer".

# Two hosts with nothing to do between them need only a cable, which is faster.
has_switch() { [[ $hosts -ne 2 || -n ${network[*]}$pcap ]]; }

has_ipv6() { [ "$mtu" -ge 1280 ]; }

mac_of() { printf '02:00:00:00:00:%02x' $(($1 + 1)); }

make_namespaces() {
	local host
	{
		echo netns attach host0 1
		! has_switch || echo netns add switch
		[ "$hosts" -eq 1 ] || echo netns add peer
		for host in "${numbers[@]:2}"; do echo netns add "host$host"; done
	} | ip -batch -
	[ "$hosts" -eq 1 ] || ln -s peer /run/netns/host1
}

# Only IPv4: a client would prefer an IPv6 address, on which most servers do not listen.
name_hosts() {
	local host others=("$HOSTNAME" peer)
	echo $'127.0.0.1 localhost\n::1 localhost'
	for host in "${numbers[@]}"; do echo "192.0.2.$((host + 1)) ${others[host]:-} host$host"; done
}

make_switch() {
	local host
	{
		echo link add switch type bridge mcast_snooping 0
		echo link set switch addrgenmode none
		echo link set switch up
		for host in "${numbers[@]}"; do
			echo link add "port$host" mtu "$mtu" type veth peer name eth0 netns "host$host"
			! has_ipv6 || echo link set "port$host" addrgenmode none
			echo link set "port$host" master switch up
		done
	} | ip -n switch -batch -
}

is_forwarding() { [ "$(bridge -n switch link show | grep -c 'state forwarding')" -eq "$hosts" ]; }

# With a seed, the same frames are lost only if the hosts send none of their own accord.
silence_ipv6() {
	local defaults=/proc/sys/net/ipv6/conf/default
	echo 1 >/proc/sys/net/core/devconf_inherit_init_net
	echo 0 >$defaults/accept_dad
	echo 0 >$defaults/router_solicitations
	echo 1 >$defaults/mldv2_unsolicited_report_interval
}

fixed_neighbours() {
	local host entry
	for host in "${numbers[@]}"; do
		entry="lladdr $(mac_of "$host") dev eth0 nud permanent"
		echo "neighbour add 192.0.2.$((host + 1)) $entry"
		! has_ipv6 || echo "neighbour add 2001:db8::$((host + 1)) $entry"
	done
}

set_up_host() {
	local there=(ip netns exec "host$1")
	# Or GID 0 could not be used for the command's first two seconds.
	! has_ipv6 || "${there[@]}" sh -c 'echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad'
	ip -n "host$1" -batch - <<-END
		link set lo up
		link set eth0 address $(mac_of "$1") mtu $mtu
		link set eth0 up
		address add 192.0.2.$(($1 + 1))/24 dev eth0
		$(! has_ipv6 || echo "address add 2001:db8::$(($1 + 1))/64 dev eth0 nodad")
		$neighbours
	END
	if [ ${#network[@]} -gt 0 ]; then
		"${there[@]}" ethtool -K eth0 tx off tso off gso off tx-udp-segmentation off >/dev/null
		# veth would reorder the frames that different CPUs take from netem.
		"${there[@]}" sh -c 'echo 1 >/sys/class/net/eth0/queues/rx-0/rps_cpus'
	fi
	"${there[@]}" rdma link add "rxe$1" type rust_rxe netdev eth0
}

is_active() { [[ $(<"/sys/class/infiniband/$1/ports/1/state") = *ACTIVE ]]; }

# A frame meets netem once, as it leaves the switch. With one seed, all ports would lose in step.
impair_ports() {
	local host index seed=1
	for index in "${!network[@]}"; do [ "${network[index]}" != seed ] || seed=${network[index + 1]}; done
	for host in "${numbers[@]}"; do
		printf 'qdisc add dev port%d root netem limit 100000 %s seed %u\n' "$host" "${network[*]}" $((10#$seed + host))
	done | tc -n switch -batch - || die "netem refused NETWORK='${network[*]}'"
}

make_hosts() {
	local host numbers=() neighbours=''
	for ((host = 0; host < hosts; host++)); do numbers+=("$host"); done
	load_module "$checkout/results/${VM_KERNEL:-stock}/rust_rxe.ko" rdma_ucm ib_umad veth -- "${module_parameters[@]}"
	[ ${#network[@]} -eq 0 ] || { silence_ipv6 && neighbours=$(fixed_neighbours); }
	make_namespaces
	name_hosts >/etc/hosts
	if has_switch; then make_switch; else ip link add eth0 type veth peer name eth0 netns peer; fi
	for host in "${numbers[@]}"; do set_up_host "$host"; done
	for host in "${numbers[@]}"; do wait_for "rxe$host to come up" is_active "rxe$host"; done
	! has_switch || wait_for "the switch" is_forwarding
	[ ${#network[@]} -eq 0 ] || impair_ports
}
