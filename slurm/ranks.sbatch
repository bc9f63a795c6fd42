#!/bin/bash
#SBATCH --job-name=chartfuse
#SBATCH --ntasks-per-node=1
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
# One rank on each GPU of each node, or one CPU rank on each node if the job has no GPUs. By hand:
#   sbatch --nodes=2 --gpus-per-node=4 --cpus-per-task=16 --time=4:00:00 ranks.sbatch train RECIPE [KEY=VALUE...]

export CHARTFUSE_PYTHON=${CHARTFUSE_PYTHON:-python}
gpus=${SLURM_GPUS_PER_NODE:-${SLURM_GPUS_ON_NODE:-0}}
gpus=${gpus##*:}
ranks=$((gpus > 0 ? gpus : 1))
cpus=${SLURM_CPUS_PER_TASK:-1}
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-$((cpus > ranks ? cpus / ranks : 1))}
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=600  # the launcher would give the ranks only 30 s to save
((gpus > 0)) || export CUDA_VISIBLE_DEVICES=

# This script runs on the first node, so a port that is free here is free for the job.
first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
port=$("$CHARTFUSE_PYTHON" -c 'import socket; print(socket.create_server(("", 0)).getsockname()[1])') || exit

# On most clusters a signal reaches the launcher and not its ranks, so they watch for this file. Being a file, it also
# waits for ranks that are still loading.
export CHARTFUSE_STOP_FILE=${CHARTFUSE_JOB_FOLDER:-$PWD}/.stop-$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}
trap 'ending=yes; touch "$CHARTFUSE_STOP_FILE"' USR1
trap 'touch "$CHARTFUSE_STOP_FILE"' TERM  # on pre-emption

# SLURM_NODEID must be read inside each task. USR1 would kill the launcher, and orphan its ranks.
srun --kill-on-bad-exit=1 --cpus-per-task="$cpus" bash -c '
  trap "" USR1
  exec "$CHARTFUSE_PYTHON" -m accelerate.commands.launch --machine_rank "$SLURM_NODEID" "$@"' chartfuse \
  --use_deepspeed --deepspeed_multinode_launcher standard --rdzv_backend static --dynamo_backend no \
  --num_machines "$SLURM_JOB_NUM_NODES" --num_processes $((SLURM_JOB_NUM_NODES * ranks)) \
  --main_process_ip "$first" --main_process_port "$port" --mixed_precision no -m chartfuse "$@" &
step=$!
job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}  # one task has its array's own id

while kill -0 "$step" 2>/dev/null; do
  sleep 1
done
wait "$step"
status=$?
rm -f "$CHARTFUSE_STOP_FILE"

if [ -n "${ending:-}" ] && ((status != 0)); then
  echo "The time limit is near: requeueing job $SLURM_JOB_ID."
  scontrol requeue "$job"
fi
exit "$status"
