# Only oracle_pack.manifest_path is required. Paths start at this file.
# Any key can be set for one build: bfcl build task_generation.tasks_per_category=20
oracle_pack:
  manifest_path: pack/manifest.yaml

# The benchmark is published in out/library/.
output_dir: out
expt_name: library

random_seed: 1

oracle_runtime:
  clock: "2027-01-04T10:00:00+00:00"  # What the backend sees as ctx.clock. It never advances.

task_generation:
  tasks_per_category: 10  # Shared by the templates of each category.
