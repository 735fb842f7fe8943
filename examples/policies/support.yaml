# A support agent: a person is waiting, so turns are short and cheap.
version: support-1
workflows:
  support:
    budgets:
      steps: 6
      wall_clock: 12s
      tokens: {soft: 12000, hard: 24000}
      cost_usd: {soft: 0.05, hard: 0.15}
    tools:
      search_kb: {risk: R0, max_calls: 2, fallback: {cached: 10m}}
      create_ticket: {risk: R3, max_calls: {hard: 1, per: session}}
      issue_refund: {risk: R4, approval: required}
    degrade: {drop_tools: [search_kb]}
    fallback: escalate
tenants:
  "*": {daily_cost_usd: {soft: 150, hard: 200}}
services:
  helpdesk: {tools: [create_ticket]}
  payments: {tools: [issue_refund]}
