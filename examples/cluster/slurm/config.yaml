# For snakemake-executor-plugin-slurm. Add your slurm_account and slurm_partition to default-resources.
executor: slurm
jobs: 100
latency-wait: 60
default-resources:
  mem_mb: 1000
  runtime: 10
set-resources:
  simulate:
    mem_mb: 2000
    runtime: 60
