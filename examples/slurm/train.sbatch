#!/usr/bin/env bash
# Trains on several hosts, and goes on from the newest snapshot whenever Slurm starts the job again.
#   sbatch --nodes 32 examples/slurm/train.sbatch configs/imagenet/resnet50_lars_solver.prototxt [FLAG...]
#
# One rank takes a whole host, and divides it into a domain for each NUMA node by itself.
#SBATCH --job-name=numagrad
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Five minutes before the time limit, SIGTERM makes the ranks save and exit.
#SBATCH --signal=TERM@300
set -euo pipefail

solver=${1:?name a solver file}
exec srun --mpi=pmix --cpu-bind=none --cpus-per-task="$SLURM_CPUS_ON_NODE" --kill-on-bad-exit \
  numagrad train --solver "$solver" --snapshot auto "${@:2}"
