#!/bin/bash
#SBATCH --job-name=chartfuse-features
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --requeue
#SBATCH --open-mode=append
# One process without a GPU, for the work that GPUs should not wait for. By hand:
#   sbatch --cpus-per-task=16 --time=2:00:00 features.sbatch featurize RECIPE [KEY=VALUE...]

exec "${CHARTFUSE_PYTHON:-python}" -m chartfuse "$@"
