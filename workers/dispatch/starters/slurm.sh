#!/bin/bash
# An sbatch script and a Jinja template. perfci sets the job's name, its log and its token.
{% if gpus %}
#SBATCH --gres=gpu:{{ gpus }}
{% endif %}
#SBATCH --nodes=1

# Uncomment and edit these. Results compare only on one kind of node, with as many CPUs.
##SBATCH --partition=gpu
##SBATCH --constraint=h100
##SBATCH --cpus-per-task={{ 12 * (gpus or 1) }}
##SBATCH --mem={{ 96 * (gpus or 1) }}G
# A job that passes its time keeps its rounds, but the first must have time to install.
##SBATCH --time=4:00:00

# Environments are cached in PERFCI_HOME, by default the dispatcher's. It must support flock.
# export PERFCI_HOME=/scratch/$USER/perfci HF_HOME=/scratch/$USER/huggingface

exec perfci worker --once --gpus "${CUDA_VISIBLE_DEVICES:-none}"
