#!/usr/bin/env bash
# A Ray cluster for the length of one sweep:  sbatch docker/slurm.sh FILE [--scale S] [--set ...]
# Submit it from a folder that all the nodes mount, with sweeper's environment active.
# At the time limit it checkpoints, and submitting it again goes on.
#SBATCH --job-name=sweeper
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=1
#SBATCH --time=4:00:00
#SBATCH --signal=B:TERM@60
set -euo pipefail

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token
head=$(hostname)  # Slurm runs this script on the first node
port=$((20000 + SLURM_JOB_ID % 10000))
node=(sweeper node --block "--num-cpus=$SLURM_CPUS_PER_TASK")

srun --nodes=1 --ntasks=1 --nodelist="$SLURMD_NODENAME" "${node[@]}" --head --port="$port" --include-dashboard=false &
if ((SLURM_JOB_NUM_NODES > 1)); then
    others=$((SLURM_JOB_NUM_NODES - 1))
    srun --nodes="$others" --ntasks="$others" --exclude="$SLURMD_NODENAME" "${node[@]}" --address="$head:$port" &
fi

python - "$head:$port" "$SLURM_JOB_NUM_NODES" <<'WAIT'
import sys, time, ray
for _ in range(60):
    try:
        ray.init(sys.argv[1], ignore_reinit_error=True)
        if len(ray.nodes()) >= int(sys.argv[2]):
            sys.exit()
    except ConnectionError:
        pass
    time.sleep(5)
sys.exit("The nodes did not all join.")
WAIT
exec sweeper run --address "$head:$port" "$@"
