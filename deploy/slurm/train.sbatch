#!/usr/bin/env bash
# With lmkl-dask[slurm] on the PATH: sbatch train.sbatch job.toml
# A job that is requeued, or submitted again, continues its run.
#SBATCH --job-name=lmkl
#SBATCH --cpus-per-task=1
#SBATCH --mem=4G
#SBATCH --time=04:00:00
#SBATCH --requeue
exec lmkl train "${1:?Name a job file.}"
