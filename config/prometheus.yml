# One Prometheus for any number of gpuwire boxes. A box listens on 127.0.0.1:9787 alone until its
# gpuwire.socket is given another address; see gpuwire-deploy(7).
global:
  scrape_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: gpuwire
    static_configs:
      - targets: ['127.0.0.1:9787']
      # - targets: ['box-1.example:9787', 'box-2.example:9787']
