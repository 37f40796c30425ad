# Two instances behind Traefik, as its file provider reads them. The test fills in the addresses.

http:
  routers:
    app:
      rule: PathPrefix(`/`)
      service: app
  services:
    app:
      loadBalancer:
        healthCheck: { path: /readyz, interval: 500ms, timeout: 2s }
        servers:
          - url: http://INSTANCE_A
          - url: http://INSTANCE_B
