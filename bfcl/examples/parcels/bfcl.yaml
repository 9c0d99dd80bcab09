# 150 English tasks over the customer desk of an invented courier.
expt_name: parcels_en
output_dir: out
random_seed: 2027

oracle_pack:
  manifest_path: pack/manifest.yaml

oracle_runtime:
  clock: "2027-03-01T09:00:00+01:00"

surface_generation:
  language: en  # The pack also speaks de.

surface_quality_validation:
  enabled: true

task_generation:
  tasks_per_category: 25  # Each category has room for more than 20,000.
