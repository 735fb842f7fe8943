global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [tripcoil.rules.yaml]
scrape_configs:
  - job_name: tripcoil
    # By DNS, so that every replica of a role is found.
    dns_sd_configs:
      - {names: [collector, processor, control], type: A, port: 4319}
