# For snakemake-executor-plugin-slurm. Add your slurm_account and slurm_partition to default-resources.
__use_yte__: true
__definitions__:
  - from subprocess import getstatusoutput
executor: slurm
# Where Slurm keeps no accounts, sacct fails, and Snakemake would wait for ever to hear of its jobs.
slurm-status-command: ?"sacct" if getstatusoutput("sacct")[0] == 0 else "squeue"
jobs: 100
latency-wait: 60
keep-going: true  # one damaged scan does not hold up the others
default-resources:
  mem_mb: 1000
  runtime: 10
set-resources:
  simulate:
    mem_mb: 2000
    runtime: 60
