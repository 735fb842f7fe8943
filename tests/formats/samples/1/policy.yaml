format: 1
version: sample-1
loops: {embeddings: null}
retention: {idle_sessions: 1d, history: 14d}
workflows:
  "*":
    budgets: {steps: 50, wall_clock: 10m, tokens: {soft: 12000, hard: 24000}}
    tools:
      refund: {risk: R4}
      mail: {risk: R3, approval: required}
    fallback: escalate
tenants: {"*": {daily_cost_usd: 5}}
services: {bank: {tools: [charge], failures: 2, window: 60s, cooldown: 30s}}
