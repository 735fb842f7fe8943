# A sales-operations agent: it may read and update the CRM freely, but a person approves every e-mail.
version: sales-operations-1
workflows:
  sales-operations:
    allowed_tools: ["crm_*", enrich_company, send_email]
    budgets:
      steps: 40
      writes: 10
      cost_usd: {soft: 1.00, hard: 3.00}
    shaping: {write_weight: 2}
    tools:
      crm_*: {risk: R0}
      crm_update*: {risk: R2}
      enrich_company: {risk: R1, cost_usd: 0.10, budget_usd: 1.00, timeout: 20s}
      # A second e-mail to one recipient within 15 minutes is a repeat, however it is worded.
      send_email: {risk: R3, approval: required, approval_ttl: 4h, duplicate_window: 15m, target: [to]}
    fallback: stage
users:
  "*": {daily_cost_usd: 25}
services:
  crm: {tools: ["crm_*"], failures: 5, window: 60s, cooldown: 30s}
