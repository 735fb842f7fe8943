apiVersion: 1
providers:
  - name: tripcoil
    folder: tripcoil
    type: file
    options:
      path: /etc/grafana/dashboards/tripcoil
