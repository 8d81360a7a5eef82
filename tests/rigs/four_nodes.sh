# shellcheck shell=dash source=tests/rigs/checks.sh
# Four sockets of two cores, with a node each.
. ./checks.sh

check "after training, every thread and page is on its domain" verify
said "Plan: 4 domains, 8 threads" "domain 3: 2 threads on CPUs 6-7, node 3"
all_in_place 0 1 2 3

check "that check fails when binding is off" fails verify_interleaved --no-bind
said "Placement failed: [1-9][0-9]* of [0-9]+ threads and [1-9][0-9]* of [0-9]+ pages"

check "a cpuset of the odd sockets gives two domains there" in_cgroup cpuset.cpus=2-3,6-7 cpuset.mems=1,3 -- verify
said "domain 0: 2 threads on CPUs 2-3, node 1" "domain 1: 2 threads on CPUs 6-7, node 3"
all_in_place 0 1

check "a domain of two nodes stays on them" verify --domains 2
said "domain 1: 4 threads on CPUs 4-7, nodes 2-3"
all_in_place 0 1

check "one domain trains" losses one --domains 1 --threads 1
check "four domains train" losses four
check "their losses match" same_losses one four "$fp32_tolerance"
