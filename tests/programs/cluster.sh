#!/bin/sh
# Runs sshd, or a Slurm cluster of one node (slurm) or two (nodes), until its input ends.
# It must be the first process of new network, name,
# mount and process namespaces, so that nothing else reaches the servers and none is left. Usage: cluster.sh KIND FOLDER
set -eu
[ $$ = 1 ]
PATH=/usr/sbin:/usr/bin:/sbin:/bin
d=$2
ip link set lo up
hostname localhost

if [ "$1" = ssh ]; then
    mkdir -p /run/sshd
    for key in host user; do ssh-keygen -q -t ed25519 -N '' -f "$d/$key"; done
    echo "127.0.0.1 $(cat "$d/host.pub")" >"$d/known"
    echo 'Authorised use only.' >"$d/banner"
    printf '%s\n' 'HostName 127.0.0.1' "IdentityFile $d/user" 'IdentitiesOnly yes' 'BatchMode yes' \
        "UserKnownHostsFile $d/known" >"$d/ssh_config"
    # As on many clusters, the login writes to standard output too.
    printf '%s\n' 'ListenAddress 127.0.0.1' "HostKey $d/host" "AuthorizedKeysFile $d/user.pub" 'StrictModes no' \
        'PasswordAuthentication no' 'PidFile none' "Banner $d/banner" \
        "ForceCommand printf 'Welcome <to> gpu1'; PATH=/usr/bin:/bin XDG_CACHE_HOME=$d sh -c \"\$SSH_ORIGINAL_COMMAND\"" \
        >"$d/sshd_config"
    /usr/sbin/sshd -D -e -f "$d/sshd_config" &
    until ssh -F "$d/ssh_config" gpu1 true; do sleep 0.1; done
else
    # Without a second address, Slurm's name look-ups fail.
    ip addr add 127.0.0.2/8 dev lo
    nodes='NodeName=localhost NodeAddr=127.0.0.1 CPUs=8'
    controller='localhost(127.0.0.1)'
    if [ "$1" = nodes ]; then
        # Each node has a network and a name of its own, and reaches only the controller.
        hostname login
        nodes='NodeName=node[1-2] CPUs=2'
        controller=login
        printf '%s\n' '127.0.0.1 localhost' '10.9.1.1 login' '10.9.1.2 node1' '10.9.2.2 node2' >"$d/hosts"
        mount --bind "$d/hosts" /etc/hosts
        mkdir -p /run/netns
        mount -t tmpfs none /run/netns
        for n in 1 2; do
            ip netns add node$n
            ip link add to$n type veth peer name eth0 netns node$n
            ip addr add 10.9.$n.1/24 dev to$n
            ip link set to$n up
            printf '%s\n' 'link set lo up' "addr add 10.9.$n.2/24 dev eth0" 'link set eth0 up' \
                "route add default via 10.9.$n.1" | ip -n node$n -batch -
        done
    fi
    export SLURM_CONF="$d/slurm.conf"
    chmod 755 "$d"
    mkdir "$d/state" "$d/spool"
    mungekey -c -k "$d/munge.key"
    printf '%s\n' ClusterName=test "SlurmctldHost=$controller" SlurmUser=root AuthType=auth/munge \
        "AuthInfo=socket=$d/munge.sock" ProctrackType=proctrack/linuxproc TaskPlugin=task/none MpiDefault=none \
        "StateSaveLocation=$d/state" "SlurmdSpoolDir=$d/spool/%n" "SlurmctldPidFile=$d/ctld.pid" "SlurmdPidFile=$d/%n.pid" \
        SlurmdParameters=config_overrides SelectType=select/cons_tres SelectTypeParameters=CR_CPU \
        "$nodes" 'PartitionName=p Nodes=ALL Default=YES State=UP' >"$SLURM_CONF"
    munged -F --key-file="$d/munge.key" --socket="$d/munge.sock" --pid-file="$d/munge.pid" --seed-file="$d/munge.seed" &
    until munge -n --socket="$d/munge.sock" >/dev/null; do sleep 0.1; done
    slurmctld -D &
    if [ "$1" = nodes ]; then
        for n in 1 2; do nsenter --net=/run/netns/node$n unshare --uts sh -c "hostname node$n; exec slurmd -D" & done
    else
        slurmd -D &
    fi
    until [ "$(sinfo -h -o %t)" = idle ]; do sleep 0.1; done
fi
echo 'the cluster is up'
cat
